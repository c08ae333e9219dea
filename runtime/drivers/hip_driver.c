/* The HIP driver's table. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/status.h"
#include "runtime/drivers/driver.h"
#include "runtime/drivers/hip_api.h"

typedef struct {
    mx_hip_api api;
    int ordinal;
} hip_gpu;

#define HIP(function, ...) mx_hip_check(&gpu->api, #function, gpu->api.function(__VA_ARGS__))

/* For a call whose failure is not reported. */
#define QUIETLY(self, function, ...)                                                               \
    mx_hip_claim(&((const hip_gpu *)(self))->api,                                                  \
                 ((const hip_gpu *)(self))->api.function(__VA_ARGS__))

/* A stretch of calls during which the GPU is the thread's current one. */
typedef struct {
    const hip_gpu *gpu;
    int previous;
} visit;

static mxjit_status enter(const visit *v) {
    const hip_gpu *gpu = v->gpu;
    return v->previous == gpu->ordinal ? MXJIT_OK : HIP(hipSetDevice, gpu->ordinal);
}

static void leave(const visit *v) {
    if (v->previous != v->gpu->ordinal)
        (void)QUIETLY(v->gpu, hipSetDevice, v->previous);
}

/* Opens an entry: `gpu` is its GPU, and is current until it returns. */
#define ENTER(self)                                                                                \
    const hip_gpu *gpu = (self);                                                                   \
    __attribute__((cleanup(leave))) visit stay = {gpu, gpu->ordinal};                              \
    MX_TRY(HIP(hipGetDevice, &stay.previous));                                                     \
    MX_TRY(enter(&stay))

/* Clean-up: it reports nothing, and handles know their own GPU. */
#define DISCARD(self, function, handle) ((handle) ? (void)QUIETLY(self, function, handle) : (void)0)

/* ---- The GPU -------------------------------------------------------------------------------- */

static mxjit_status start(hip_gpu *gpu, mx_device_facts *facts) {
    MX_TRY(mx_hip_api_load(&gpu->api));
    int count = 0;
    if (QUIETLY(gpu, hipGetDeviceCount, &count) != MX_HIP_SUCCESS || gpu->ordinal >= count)
        return MX_FAIL(MXJIT_NO_DEVICE, "there is no GPU %d: the HIP runtime sees %d", gpu->ordinal,
                       count);
    mx_hip_properties properties = {0};
    MX_TRY(HIP(hipGetDevicePropertiesR0600, &properties, gpu->ordinal));
    (void)snprintf(facts->name, sizeof facts->name, "%.127s", properties.name);
    /* Our code objects suit any setting of the features that follow the name. */
    properties.architecture[strcspn(properties.architecture, ":")] = '\0';
    (void)snprintf(facts->target, sizeof facts->target, "%.15s", properties.architecture);
    MX_TRY(HIP(hipDeviceGetAttribute, &facts->compute_units, MX_HIP_ATTRIBUTE_MULTIPROCESSOR_COUNT,
               gpu->ordinal));
    return HIP(hipDeviceGetAttribute, &facts->shared_bytes,
               MX_HIP_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, gpu->ordinal);
}

static mxjit_status open_gpu(int ordinal, mx_device_facts *facts, void **self) {
    hip_gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return MX_OUT_OF_MEMORY();
    gpu->ordinal = ordinal;
    mxjit_status status = start(gpu, facts);
    if (status == MXJIT_OK)
        *self = gpu;
    else
        free(gpu);
    return status;
}

/* ---- Kernels -------------------------------------------------------------------------------- */

typedef struct {
    void *module;
    void *function;
} loaded_kernel;

/* Lets a stream capture, which would otherwise be spoilt, go on around a load or an unload. */
static unsigned exchange_capture_mode(const hip_gpu *gpu, unsigned mode) {
    (void)QUIETLY(gpu, hipThreadExchangeStreamCaptureMode, &mode);
    return mode;
}

static void unload(void *self, void *function) {
    loaded_kernel *loaded = function;
    unsigned mode = exchange_capture_mode(self, MX_HIP_CAPTURE_RELAXED);
    DISCARD(self, hipModuleUnload, loaded->module);
    exchange_capture_mode(self, mode);
    free(loaded);
}

static mxjit_status load_module(void *self, const mx_kernel *kernel, loaded_kernel *loaded) {
    ENTER(self);
    void *module = NULL;
    MX_TRY(HIP(hipModuleLoadData, &module, kernel->binary.data));
    loaded->module = module;
    return HIP(hipModuleGetFunction, &loaded->function, module, kernel->name);
}

static mxjit_status load(void *self, const mx_kernel *kernel, void **function) {
    loaded_kernel *loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        return MX_OUT_OF_MEMORY();
    unsigned mode = exchange_capture_mode(self, MX_HIP_CAPTURE_RELAXED);
    mxjit_status status = load_module(self, kernel, loaded);
    exchange_capture_mode(self, mode);
    if (status != MXJIT_OK) {
        unload(self, loaded);
        return MX_FAIL(status, "cannot load %s: %s", kernel->name, mxjit_last_error());
    }
    *function = loaded;
    return MXJIT_OK;
}

/* Every thread has a current GPU, so one that is not ours says nothing of the caller's stream. */
static mxjit_status launch_kernel(void *self, const mx_launch *launch) {
    if (launch->blocks * launch->threads > UINT32_MAX)
        return MX_FAIL(MXJIT_UNSUPPORTED, "HIP cannot run %" PRId64 " blocks of %d threads",
                       launch->blocks, launch->threads);
    ENTER(self);
    void *arguments[MX_MAX_PARAMETERS];
    for (int i = 0; i < launch->parameter_count; i++)
        arguments[i] = (void *)&launch->parameters[i];
    const loaded_kernel *loaded = launch->function;
    return HIP(hipModuleLaunchKernel, loaded->function, (unsigned)launch->blocks, 1, 1,
               (unsigned)launch->threads, 1, 1, (unsigned)launch->shared_bytes, launch->stream,
               arguments, NULL);
}

/* ---- Memory --------------------------------------------------------------------------------- */

static mxjit_status allocate(void *self, size_t bytes, void **memory) {
    ENTER(self);
    mxjit_status status = HIP(hipMalloc, memory, bytes);
    if (status != MXJIT_OK)
        return MX_FAIL(status, "cannot allocate %zu bytes: %s", bytes, mxjit_last_error());
    return MXJIT_OK;
}

static void release(void *self, void *memory) {
    DISCARD(self, hipFree, memory);
}

/* HIP's own copies are not ordered with non-blocking streams, hence the waits. */
static mxjit_status transfer(void *self, void *to, const void *from, size_t bytes, unsigned kind) {
    ENTER(self);
    MX_TRY(HIP(hipDeviceSynchronize));
    MX_TRY(HIP(hipMemcpy, to, from, bytes, kind));
    return HIP(hipDeviceSynchronize);
}

static mxjit_status upload(void *self, void *to, const void *from, size_t bytes) {
    return transfer(self, to, from, bytes, MX_HIP_HOST_TO_DEVICE);
}

static mxjit_status download(void *self, void *to, const void *from, size_t bytes) {
    return transfer(self, to, from, bytes, MX_HIP_DEVICE_TO_HOST);
}

static mxjit_status copy(void *self, void *stream, void *to, const void *from, size_t bytes) {
    ENTER(self);
    return HIP(hipMemcpyAsync, to, from, bytes, MX_HIP_DEVICE_TO_DEVICE, stream);
}

static mxjit_status fill(void *self, void *stream, void *to, uint8_t byte, size_t bytes) {
    ENTER(self);
    return HIP(hipMemsetAsync, to, byte, bytes, stream);
}

/* ---- Streams and graphs --------------------------------------------------------------------- */

static mxjit_status synchronize(void *self, void *stream) {
    ENTER(self);
    return HIP(hipStreamSynchronize, stream);
}

static mxjit_status create_stream(void *self, void **stream) {
    ENTER(self);
    return HIP(hipStreamCreateWithFlags, stream, MX_HIP_STREAM_NON_BLOCKING);
}

static void destroy_stream(void *self, void *stream) {
    DISCARD(self, hipStreamDestroy, stream);
}

static mxjit_status begin_capture(void *self, void *stream) {
    ENTER(self);
    return HIP(hipStreamBeginCapture, stream, MX_HIP_CAPTURE_THREAD_LOCAL);
}

static mxjit_status end_capture(void *self, void *stream, void **graph) {
    ENTER(self);
    void *captured = NULL;
    MX_TRY(HIP(hipStreamEndCapture, stream, &captured));
    *graph = NULL;
    mxjit_status status = HIP(hipGraphInstantiateWithFlags, graph, captured, 0);
    DISCARD(self, hipGraphDestroy, captured);
    return status;
}

static mxjit_status ask_if_capturing(void *self, void *stream, bool *answer) {
    ENTER(self);
    unsigned state = 0;
    unsigned result = QUIETLY(gpu, hipStreamIsCapturing, stream, &state);
    *answer = result == MX_HIP_ERROR_STREAM_CAPTURE_IMPLICIT || state != 0;
    return MXJIT_OK;
}

static bool is_capturing(void *self, void *stream) {
    bool answer = false;
    return ask_if_capturing(self, stream, &answer) == MXJIT_OK && answer;
}

static void destroy_graph(void *self, void *graph) {
    DISCARD(self, hipGraphExecDestroy, graph);
}

static mxjit_status time_replay(const hip_gpu *gpu, void *stream, void *graph, void *events[2],
                                double *microseconds) {
    MX_TRY(HIP(hipEventCreate, &events[0]));
    MX_TRY(HIP(hipEventCreate, &events[1]));
    MX_TRY(HIP(hipEventRecord, events[0], stream));
    MX_TRY(HIP(hipGraphLaunch, graph, stream));
    MX_TRY(HIP(hipEventRecord, events[1], stream));
    MX_TRY(HIP(hipEventSynchronize, events[1]));
    float milliseconds = 0;
    MX_TRY(HIP(hipEventElapsedTime, &milliseconds, events[0], events[1]));
    *microseconds = 1000.0 * milliseconds;
    return MXJIT_OK;
}

static mxjit_status replay(void *self, void *stream, void *graph, double *microseconds) {
    ENTER(self);
    if (!microseconds)
        return HIP(hipGraphLaunch, graph, stream);
    void *events[2] = {NULL, NULL};
    mxjit_status status = time_replay(gpu, stream, graph, events, microseconds);
    DISCARD(self, hipEventDestroy, events[0]);
    DISCARD(self, hipEventDestroy, events[1]);
    return status;
}

const mx_driver mx_hip_driver = {
    .backend = MXJIT_BACKEND_HIP,
    .loads = MX_LOADS_NATIVE,
    .open = open_gpu,
    .close = free,
    .load = load,
    .unload = unload,
    .launch = launch_kernel,
    .allocate = allocate,
    .release = release,
    .upload = upload,
    .download = download,
    .copy = copy,
    .fill = fill,
    .synchronize = synchronize,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .is_capturing = is_capturing,
    .destroy_graph = destroy_graph,
    .replay = replay,
};
