#include "tests/mock_cuda/mock_cuda.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DECLARE(name, suffix, parameters) MXJIT_API mx_cu_result name##suffix parameters;
MX_CUDA_FUNCTIONS(DECLARE)

enum {
    INVALID_VALUE = 1,
    NO_DEVICE = 100,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    INVALID_PTX = 218
};

MXJIT_API mock_cuda mock = {
    .push = cuCtxPushCurrent_v2,
    .pop = cuCtxPopCurrent_v2,
    .current = cuCtxGetCurrent,
};

static _Thread_local CUcontext contexts[8]; /* a stack, with NULL at the bottom */
static _Thread_local int depth;
static _Thread_local unsigned capture_mode;

/* Its only kernel is the library itself. */
struct CUlib_st {
    mock_cubin cubin;
    char name[128];
    int shared_bytes, carveout;
    bool loaded;
};

struct CUlinkState_st {
    char *log;
    size_t log_bytes;
    mock_cubin cubin;
};

enum { ANYWHERE = 0, IN_CONTEXT = 1, SLOW = 2 };

static mx_cu_result admit(const char *function, int traits) {
    if (mock.failing && strcmp(mock.failing, function) == 0)
        return mock.failure;
    if ((traits & IN_CONTEXT) && !contexts[depth])
        return INVALID_CONTEXT;
    if (traits & SLOW) {
        mock.slow_calls++;
        if (mock.capturing && capture_mode != MX_CU_STREAM_CAPTURE_MODE_RELAXED)
            mock.capture_spoilt = true;
    }
    return MX_CU_SUCCESS;
}

/* The whole of a function: if the call is admitted, the effects happen and it succeeds. */
#define CALL(traits, ...)                                                                          \
    mx_cu_result result = admit(__func__, traits);                                                 \
    if (result != MX_CU_SUCCESS)                                                                   \
        return result;                                                                             \
    __VA_ARGS__;                                                                                   \
    return MX_CU_SUCCESS

#define REQUIRE(condition)                                                                         \
    if (!(condition))                                                                              \
    return INVALID_VALUE

static void *create(size_t bytes) {
    mock.live_objects++;
    return calloc(1, bytes);
}

static void destroy(void *object) {
    mock.live_objects--;
    free(object);
}

static void *on_host(CUdeviceptr address) {
    return (void *)(uintptr_t)address;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* ---- Devices and contexts ---- */

mx_cu_result cuInit(unsigned flags) {
    return mock.present ? MX_CU_SUCCESS : NO_DEVICE;
}

mx_cu_result cuDriverGetVersion(int *version) {
    CALL(ANYWHERE, *version = mock.version);
}

mx_cu_result cuGetErrorString(mx_cu_result error, const char **text) {
    CALL(ANYWHERE, *text = "mock failure");
}

mx_cu_result cuDeviceGetCount(int *count) {
    CALL(ANYWHERE, *count = MOCK_GPUS);
}

mx_cu_result cuDeviceGet(CUdevice *device, int ordinal) {
    CALL(ANYWHERE, *device = ordinal);
}

mx_cu_result cuDeviceGetName(char *name, int bytes, CUdevice device) {
    CALL(ANYWHERE, (void)snprintf(name, (size_t)bytes, "Mock GPU"));
}

mx_cu_result cuDeviceGetAttribute(int *value, unsigned attribute, CUdevice device) {
    switch (attribute) {
    case MX_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = mock.major; break;
    case MX_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = mock.minor; break;
    case MX_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 132; break;
    case MX_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        *value = MOCK_SHARED_BYTES;
        break;
    default: return INVALID_VALUE;
    }
    return admit(__func__, ANYWHERE);
}

mx_cu_result cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    mock.primaries[device].device = device;
    CALL(ANYWHERE, *context = &mock.primaries[device], mock.live_objects++);
}

mx_cu_result cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    CALL(ANYWHERE, mock.live_objects--);
}

mx_cu_result cuCtxGetCurrent(CUcontext *context) {
    CALL(ANYWHERE, *context = contexts[depth]);
}

mx_cu_result cuCtxGetDevice(CUdevice *device) {
    CALL(IN_CONTEXT, *device = contexts[depth]->device);
}

mx_cu_result cuCtxPushCurrent_v2(CUcontext context) {
    REQUIRE(depth < 7);
    CALL(ANYWHERE, contexts[++depth] = context);
}

mx_cu_result cuCtxPopCurrent_v2(CUcontext *context) {
    CALL(IN_CONTEXT, *context = contexts[depth--]);
}

mx_cu_result cuCtxSynchronize(void) {
    mock.capture_spoilt |= mock.capturing; /* in any mode */
    CALL(IN_CONTEXT | SLOW, mock.upload_in_flight = false);
}

/* ---- Kernels ---- */

mx_cu_result cuLinkCreate_v2(unsigned count, unsigned *options, void **values,
                             CUlinkState *linker) {
    struct CUlinkState_st state = {0};
    for (unsigned i = 0; i < count; i++) {
        if (options[i] == MX_CU_JIT_ERROR_LOG_BUFFER)
            state.log = values[i];
        if (options[i] == MX_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            state.log_bytes = (uintptr_t)values[i];
        if (options[i] == MX_CU_JIT_TARGET)
            mock.jit_target = (unsigned)(uintptr_t)values[i];
    }
    CALL(IN_CONTEXT | SLOW, *linker = create(sizeof state), **linker = state);
}

/* Its assembly language has one statement, ".entry". */
mx_cu_result cuLinkAddData_v2(CUlinkState linker, unsigned kind, void *data, size_t bytes,
                              const char *name, unsigned count, unsigned *options, void **values) {
    REQUIRE(kind == MX_CU_JIT_INPUT_PTX && bytes == strlen(data) + 1);
    if (!strstr(data, ".entry")) {
        (void)snprintf(linker->log, linker->log_bytes, "line 1: cannot parse %s", (char *)data);
        return INVALID_PTX;
    }
    CALL(IN_CONTEXT | SLOW, linker->cubin.parameters = 1);
}

mx_cu_result cuLinkComplete(CUlinkState linker, void **cubin, size_t *bytes) {
    CALL(IN_CONTEXT | SLOW, *cubin = &linker->cubin, *bytes = sizeof linker->cubin);
}

mx_cu_result cuLinkDestroy(CUlinkState linker) {
    CALL(ANYWHERE, destroy(linker));
}

mx_cu_result cuLibraryLoadData(CUlibrary *library, const void *code, unsigned *jit_options,
                               void **jit_values, unsigned jit_count, unsigned *options,
                               void **values, unsigned count) {
    if (mock.refused_images > 0) {
        mock.refused_images--;
        return INVALID_IMAGE;
    }
    CALL(SLOW, *library = create(sizeof **library),
         **library =
             (struct CUlib_st){.cubin = *(const mock_cubin *)code, .shared_bytes = 48 << 10});
}

mx_cu_result cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
    (void)snprintf(library->name, sizeof library->name, "%s", name);
    CALL(ANYWHERE, *kernel = (CUkernel)library);
}

mx_cu_result cuLibraryUnload(CUlibrary library) {
    CALL(SLOW, destroy(library));
}

mx_cu_result cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    CALL(IN_CONTEXT | SLOW, ((CUlibrary)kernel)->loaded = true, *function = NULL);
}

mx_cu_result cuKernelSetAttribute(unsigned attribute, int value, CUkernel kernel, CUdevice device) {
    CUlibrary library = (CUlibrary)kernel;
    bool shared = attribute == MX_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    REQUIRE(shared || attribute == MX_CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
    REQUIRE(value <= MOCK_SHARED_BYTES);
    CALL(SLOW, *(shared ? &library->shared_bytes : &library->carveout) = value);
}

mx_cu_result cuTensorMapEncodeTiled(CUtensorMap *encoded, unsigned type, uint32_t rank,
                                    void *address, const uint64_t *extent, const uint64_t *stride,
                                    const uint32_t *box, const uint32_t *steps, unsigned interleave,
                                    unsigned swizzle, unsigned promotion, unsigned fill) {
    REQUIRE((uintptr_t)encoded % 64 == 0 && (uintptr_t)address % 16 == 0 && rank <= 3);
    mock_tensor_map map = {address, {0},        {0},     {0},       type,
                           rank,    interleave, swizzle, promotion, fill};
    for (uint32_t i = 0; i < rank; i++) {
        REQUIRE(extent[i] > 0 && steps[i] == 1);
        map.extent[i] = extent[i];
        map.box[i] = box[i];
    }
    for (uint32_t i = 0; i + 1 < rank; i++) {
        REQUIRE(stride[i] % 16 == 0 && stride[i] >> 40 == 0);
        map.stride[i] = stride[i];
    }
    CALL(IN_CONTEXT, memcpy(encoded, &map, sizeof map));
}

static void record(const CUlaunchConfig *config, CUlibrary kernel, void **arguments) {
    mock.slow_calls += !kernel->loaded;
    int index = mock.launch_count++;
    if (index >= MOCK_LAUNCHES)
        return;
    mock_launch *launch = &mock.launches[index];
    *launch = (mock_launch){.context = contexts[depth], .config = *config};
    memcpy(launch->name, kernel->name, sizeof launch->name);
    launch->carveout = kernel->carveout;
    for (unsigned i = 0; i < config->attribute_count; i++)
        if (config->attributes[i].id == MX_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            launch->overlap = config->attributes[i].value.enabled;
    for (int i = 0; i < kernel->cubin.tensor_maps; i++)
        memcpy(&launch->tensor_map, *arguments++, sizeof launch->tensor_map);
    for (int i = 0; i < kernel->cubin.parameters; i++)
        memcpy(&launch->parameters[i], *arguments++, sizeof launch->parameters[i]);
}

mx_cu_result cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                              void **extra) {
    CUlibrary kernel = (CUlibrary)function;
    REQUIRE(config->grid[0] > 0 && config->shared_bytes <= (unsigned)kernel->shared_bytes);
    CALL(IN_CONTEXT, record(config, kernel, arguments));
}

/* ---- Memory ---- */

mx_cu_result cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    REQUIRE(bytes > 0);
    CALL(IN_CONTEXT | SLOW, *address = (uintptr_t)create(bytes));
}

mx_cu_result cuMemFree_v2(CUdeviceptr address) {
    CALL(IN_CONTEXT | SLOW, destroy(on_host(address)));
}

mx_cu_result cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes) {
    CALL(IN_CONTEXT | SLOW, memcpy(on_host(to), from, bytes), mock.upload_in_flight = true);
}

mx_cu_result cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) {
    CALL(IN_CONTEXT | SLOW, memcpy(to, on_host(from), bytes));
}

mx_cu_result cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    REQUIRE(stream);
    CALL(IN_CONTEXT | SLOW, memcpy(on_host(to), from, bytes));
}

mx_cu_result cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    REQUIRE(stream);
    CALL(IN_CONTEXT | SLOW, memcpy(to, on_host(from), bytes));
}

mx_cu_result cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    CALL(IN_CONTEXT, memcpy(on_host(to), on_host(from), bytes));
}

mx_cu_result cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
    CALL(IN_CONTEXT, memset(on_host(to), byte, bytes));
}

/* ---- Streams, graphs and events. Its clock counts graph launches, a millisecond each. ---- */

struct CUevent_st {
    int time;
};

mx_cu_result cuStreamCreate(CUstream *stream, unsigned flags) {
    CALL(IN_CONTEXT, *stream = create(1));
}

mx_cu_result cuStreamDestroy_v2(CUstream stream) {
    CALL(ANYWHERE, destroy(stream));
}

mx_cu_result cuStreamSynchronize(CUstream stream) {
    CALL(IN_CONTEXT | SLOW, (void)0);
}

mx_cu_result cuStreamBeginCapture_v2(CUstream stream, unsigned mode) {
    REQUIRE(stream);
    CALL(IN_CONTEXT, mock.capturing = true);
}

mx_cu_result cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    mock.capturing = false;
    REQUIRE(!mock.capture_spoilt);
    CALL(IN_CONTEXT, *graph = create(1));
}

mx_cu_result cuStreamIsCapturing(CUstream stream, unsigned *state) {
    CALL(IN_CONTEXT, *state = stream && mock.capturing);
}

mx_cu_result cuThreadExchangeStreamCaptureMode(unsigned *mode) {
    unsigned previous = capture_mode;
    CALL(ANYWHERE, capture_mode = *mode, *mode = previous);
}

mx_cu_result cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                         unsigned long long flags) {
    CALL(IN_CONTEXT, *executable = create(1));
}

mx_cu_result cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    CALL(IN_CONTEXT, mock.launch_count++);
}

mx_cu_result cuGraphDestroy(CUgraph graph) {
    CALL(ANYWHERE, destroy(graph));
}

mx_cu_result cuGraphExecDestroy(CUgraphExec executable) {
    CALL(ANYWHERE, destroy(executable));
}

mx_cu_result cuEventCreate(CUevent *event, unsigned flags) {
    CALL(IN_CONTEXT, *event = create(sizeof **event));
}

mx_cu_result cuEventDestroy_v2(CUevent event) {
    CALL(ANYWHERE, destroy(event));
}

mx_cu_result cuEventRecord(CUevent event, CUstream stream) {
    CALL(IN_CONTEXT, event->time = mock.launch_count);
}

mx_cu_result cuEventSynchronize(CUevent event) {
    CALL(SLOW, (void)0);
}

mx_cu_result cuEventElapsedTime(float *milliseconds, CUevent start, CUevent stop) {
    CALL(ANYWHERE, *milliseconds = (float)(stop->time - start->time));
}
