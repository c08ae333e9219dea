/* Assembling, loading and launching kernels through CUDA.
 *
 * A kernel is loaded as a library, which belongs to no context, so it can run in any. */
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/drivers/cuda_gpu.h"

typedef struct {
    CUlibrary library;
    CUkernel kernel;
} loaded_kernel;

static mxjit_status refuse_assembly(const mx_gpu *gpu, mx_cu_result result, const char *log) {
    if (result == MX_CU_ERROR_UNSUPPORTED_PTX_VERSION)
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "the NVIDIA driver, for CUDA %d.%d, is too old for this kernel's PTX: %s",
                       gpu->api.version / 1000, gpu->api.version % 1000 / 10, log);
    return MX_FAIL(MXJIT_COMPILE_FAILED,
                   "the NVIDIA driver cannot assemble the kernel: %s (CUDA error %u): %s",
                   mx_cuda_explain(&gpu->api, result), result, log);
}

static mxjit_status link_cubin(const mx_gpu *gpu, CUlinkState linker, const char *assembly,
                               const char *log, mx_bytes *binary) {
    void *cubin = NULL; /* the linker's, and gone with it */
    size_t size = 0;
    mx_cu_result result = gpu->api.cuLinkAddData(linker, MX_CU_JIT_INPUT_PTX, (void *)assembly,
                                                 strlen(assembly) + 1, "mxjit.ptx", 0, NULL, NULL);
    if (result == MX_CU_SUCCESS)
        result = gpu->api.cuLinkComplete(linker, &cubin, &size);
    if (result != MX_CU_SUCCESS)
        return refuse_assembly(gpu, result, log);
    return mx_bytes_copy(cubin, size, binary);
}

static mxjit_status assemble(const mx_gpu *gpu, const char *assembly, mx_bytes *binary) {
    /* The driver writes to the log and to the values for as long as the linker lives. */
    char log[MX_MESSAGE_BYTES] = "";
    unsigned options[] = {MX_CU_JIT_ERROR_LOG_BUFFER, MX_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                          MX_CU_JIT_TARGET};
    void *values[] = {log, (void *)(sizeof log - 1), (void *)(uintptr_t)gpu->jit_target};
    CUlinkState linker;
    MX_TRY(MX_CUDA(gpu, cuLinkCreate, MX_COUNT(options), options, values, &linker));
    mxjit_status status = link_cubin(gpu, linker, assembly, log, binary);
    (void)gpu->api.cuLinkDestroy(linker);
    return status;
}

mxjit_status mx_cuda_assemble(void *self, const char *assembly, mx_bytes *binary) {
    /* The linker is the driver's only way to a cubin, but it compiles relocatable code, in which
     * setmaxnreg is dropped and the warps that count on it spill. Such a kernel stays PTX, which
     * the loader compiles as a whole program and keeps in the driver's own cache. */
    if (strstr(assembly, "setmaxnreg"))
        return mx_bytes_copy(assembly, strlen(assembly) + 1, binary);
    MX_VISIT(visit);
    MX_TRY(mx_gpu_enter(self, &visit));
    unsigned mode = mx_gpu_relax_capture(self);
    mxjit_status status = assemble(self, assembly, binary);
    mx_gpu_restore_capture(self, mode);
    return status;
}

static bool contains(mx_bytes binary, const char *text) {
    return memmem(binary.data, binary.size, text, strlen(text));
}

/* All op tests have run with CUDA 13.0 alone, so docs/targets.md names no other. A cubin of that
 * release notes the tools that made it. One that was linked, as by nvJitLink, is relocatable code,
 * which is compiled differently. */
bool mx_cuda_has_tested_assembler(void *self, mx_bytes binary) {
    const mx_gpu *gpu = self;
    bool is_ptx = strnlen(binary.data, binary.size) + 1 == binary.size;
    if (is_ptx)
        return gpu->api.version == 13000;
    return contains(binary, "Cuda compilation tools, release 13.0,") &&
           !contains(binary, "nvJIT API");
}

static mxjit_status load(const mx_gpu *gpu, const mx_kernel *kernel, loaded_kernel *loaded) {
    CUlibrary library;
    MX_TRY(MX_CUDA(gpu, cuLibraryLoadData, &library, kernel->binary.data, NULL, NULL, 0, NULL, NULL,
                   0));
    loaded->library = library;
    MX_TRY(MX_CUDA(gpu, cuLibraryGetKernel, &loaded->kernel, library, kernel->name));
    MX_TRY(MX_CUDA(gpu, cuKernelSetAttribute, MX_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                   kernel->recipe.shared_bytes, loaded->kernel, gpu->device));
    /* Kernels share a multiprocessor only if they agree on how to divide its memory. */
    MX_TRY(MX_CUDA(gpu, cuKernelSetAttribute, MX_CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                   MX_CU_SHAREDMEM_CARVEOUT_MAX_SHARED, loaded->kernel, gpu->device));
    /* The driver is lazy. Asking for the function loads it now, and not in the first launch. */
    CUfunction function;
    return MX_CUDA(gpu, cuKernelGetFunction, &function, loaded->kernel);
}

/* The usual cause is code that is newer than the driver. */
static mxjit_status explain_refusal(const mx_gpu *gpu, const mx_kernel *kernel,
                                    mxjit_status status) {
    static const char directive[] = "\n.version ";
    const char *found =
        memmem(kernel->binary.data, kernel->binary.size, directive, strlen(directive));
    const char *version = found ? found + strlen(directive) : "";
    return MX_FAIL(
        status, "cannot load %s: %s; the driver is for CUDA %d.%d, and the kernel is %s%.*s",
        kernel->name, mxjit_last_error(), gpu->api.version / 1000, gpu->api.version % 1000 / 10,
        found ? "PTX " : "a cubin, which may need a newer one", (int)strspn(version, "0123456789."),
        version);
}

mxjit_status mx_cuda_load(void *self, const mx_kernel *kernel, void **function) {
    MX_VISIT(visit);
    MX_TRY(mx_gpu_enter(self, &visit));
    loaded_kernel *loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        return MX_OUT_OF_MEMORY();
    unsigned mode = mx_gpu_relax_capture(self);
    mxjit_status status = load(self, kernel, loaded);
    mx_gpu_restore_capture(self, mode);
    if (status != MXJIT_OK) {
        mx_cuda_unload(self, loaded);
        return explain_refusal(self, kernel, status);
    }
    *function = loaded;
    return MXJIT_OK;
}

void mx_cuda_unload(void *self, void *function) {
    const mx_gpu *gpu = self;
    loaded_kernel *loaded = function;
    unsigned mode = mx_gpu_relax_capture(gpu);
    if (loaded->library)
        (void)gpu->api.cuLibraryUnload(loaded->library);
    mx_gpu_restore_capture(gpu, mode);
    free(loaded);
}

/* TMA only moves the elements, so any type of their size will do. */
static unsigned data_type_of(const mx_tensor_map *map) {
    if (map->stored_bits)
        return map->stored_bits == 4 ? MX_CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B
                                     : MX_CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B;
    switch (map->element_bytes) {
    case 1: return MX_CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return MX_CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return MX_CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: return MX_CU_TENSOR_MAP_DATA_TYPE_UINT64;
    }
}

static unsigned swizzle_of(const mx_tensor_map *map) {
    switch (map->swizzle_bytes) {
    case 32: return MX_CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return MX_CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return MX_CU_TENSOR_MAP_SWIZZLE_128B;
    default: return MX_CU_TENSOR_MAP_SWIZZLE_NONE;
    }
}

static mxjit_status encode(const mx_gpu *gpu, const mx_tensor_map *map, CUtensorMap *encoded) {
    static const uint32_t every_element[] = {1, 1, 1, 1, 1};
    _Static_assert(MX_MAX_TENSOR_RANK <= MX_COUNT(every_element), "CUDA's highest rank");
    return MX_CUDA(gpu, cuTensorMapEncodeTiled, encoded, data_type_of(map), (uint32_t)map->rank,
                   (void *)(uintptr_t)map->address, map->extent, &map->stride[1], map->box,
                   every_element, MX_CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(map),
                   MX_CU_TENSOR_MAP_L2_PROMOTION_L2_128B, MX_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

mxjit_status mx_cuda_launch(void *self, const mx_launch *launch) {
    const mx_gpu *gpu = self;
    MX_VISIT(visit);
    MX_TRY(mx_gpu_enter(gpu, &visit));
    /* The caller's stream and pointers most likely belong to that other GPU too. */
    if (visit.from_other_gpu)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "this thread's current CUDA context is on another GPU than the plan's, "
                       "which is GPU %d",
                       gpu->device);

    CUtensorMap maps[MX_MAX_TENSOR_MAPS];
    void *arguments[MX_MAX_TENSOR_MAPS + MX_MAX_PARAMETERS];
    for (int i = 0; i < launch->tensor_map_count; i++) {
        MX_TRY(encode(gpu, &launch->tensor_maps[i], &maps[i]));
        arguments[i] = &maps[i];
    }
    for (int i = 0; i < launch->parameter_count; i++)
        arguments[launch->tensor_map_count + i] = (void *)&launch->parameters[i];

    mx_cu_launch_attribute overlap = {
        .id = MX_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
        .value.enabled = 1,
    };
    CUlaunchConfig config = {
        .grid = {(unsigned)launch->blocks, 1, 1},
        .block = {(unsigned)launch->threads, 1, 1},
        .shared_bytes = (unsigned)launch->shared_bytes,
        .stream = launch->stream,
        .attributes = launch->overlap ? &overlap : NULL,
        .attribute_count = launch->overlap ? 1 : 0,
    };
    const loaded_kernel *loaded = launch->function;
    return MX_CUDA(gpu, cuLaunchKernelEx, &config, (CUfunction)loaded->kernel, arguments, NULL);
}
