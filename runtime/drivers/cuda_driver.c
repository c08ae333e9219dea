/* The CUDA driver's table, with its entries for memory, streams and graphs. */
#include <string.h>

#include "runtime/base/status.h"
#include "runtime/drivers/cuda_gpu.h"

/* Opens an entry: `gpu` is its GPU, and a context of that GPU is current until it returns. */
#define ENTER(self)                                                                                \
    const mx_gpu *gpu = (self);                                                                    \
    MX_VISIT(visit);                                                                               \
    MX_TRY(mx_gpu_enter(gpu, &visit))

static CUdeviceptr on_device(const void *pointer) {
    return (uintptr_t)pointer;
}

static mxjit_status allocate(void *self, size_t bytes, void **memory) {
    ENTER(self);
    CUdeviceptr address;
    mxjit_status status = MX_CUDA(gpu, cuMemAlloc, &address, bytes);
    if (status != MXJIT_OK)
        return MX_FAIL(status, "cannot allocate %zu bytes: %s", bytes, mxjit_last_error());
    *memory = (void *)(uintptr_t)address;
    return MXJIT_OK;
}

static void release(void *self, void *memory) {
    const mx_gpu *gpu = self;
    MX_VISIT(visit);
    if (mx_gpu_enter(gpu, &visit) == MXJIT_OK)
        (void)gpu->api.cuMemFree(on_device(memory));
}

/* Waiting for the context, or copying on the default stream, would spoil a capture. So in private
 * work, copies take this stream. */
static _Thread_local struct {
    CUstream stream;
    mx_visit visit;
    unsigned capture_mode;
} private_work;

static void end_private_work(void *self) {
    const mx_gpu *gpu = self;
    if (private_work.stream)
        (void)gpu->api.cuStreamDestroy(private_work.stream);
    private_work.stream = NULL;
    mx_gpu_restore_capture(gpu, private_work.capture_mode);
    mx_gpu_leave(&private_work.visit);
}

static mxjit_status begin_private_work(void *self) {
    const mx_gpu *gpu = self;
    MX_TRY(mx_gpu_enter(gpu, &private_work.visit));
    private_work.capture_mode = mx_gpu_relax_capture(gpu);
    mxjit_status status =
        MX_CUDA(gpu, cuStreamCreate, &private_work.stream, MX_CU_STREAM_NON_BLOCKING);
    if (status != MXJIT_OK)
        end_private_work(self);
    return status;
}

/* CUDA's own copies are not ordered with non-blocking streams, hence the waits. */
static mxjit_status upload(void *self, void *to, const void *from, size_t bytes) {
    ENTER(self);
    if (private_work.stream) {
        MX_TRY(MX_CUDA(gpu, cuMemcpyHtoDAsync, on_device(to), from, bytes, private_work.stream));
        return MX_CUDA(gpu, cuStreamSynchronize, private_work.stream);
    }
    MX_TRY(MX_CUDA(gpu, cuCtxSynchronize));
    MX_TRY(MX_CUDA(gpu, cuMemcpyHtoD, on_device(to), from, bytes));
    return MX_CUDA(gpu, cuCtxSynchronize); /* so far the data may only have been staged */
}

static mxjit_status download(void *self, void *to, const void *from, size_t bytes) {
    ENTER(self);
    if (private_work.stream) {
        MX_TRY(MX_CUDA(gpu, cuMemcpyDtoHAsync, to, on_device(from), bytes, private_work.stream));
        return MX_CUDA(gpu, cuStreamSynchronize, private_work.stream);
    }
    MX_TRY(MX_CUDA(gpu, cuCtxSynchronize));
    return MX_CUDA(gpu, cuMemcpyDtoH, to, on_device(from), bytes);
}

static mxjit_status copy(void *self, void *stream, void *to, const void *from, size_t bytes) {
    ENTER(self);
    return MX_CUDA(gpu, cuMemcpyDtoDAsync, on_device(to), on_device(from), bytes, stream);
}

static mxjit_status fill(void *self, void *stream, void *to, uint8_t byte, size_t bytes) {
    ENTER(self);
    return MX_CUDA(gpu, cuMemsetD8Async, on_device(to), byte, bytes, stream);
}

static mxjit_status synchronize(void *self, void *stream) {
    ENTER(self);
    return MX_CUDA(gpu, cuStreamSynchronize, stream);
}

static mxjit_status create_stream(void *self, void **stream) {
    ENTER(self);
    CUstream created;
    MX_TRY(MX_CUDA(gpu, cuStreamCreate, &created, MX_CU_STREAM_NON_BLOCKING));
    *stream = created;
    return MXJIT_OK;
}

static void destroy_stream(void *self, void *stream) {
    const mx_gpu *gpu = self;
    MX_VISIT(visit);
    if (stream && mx_gpu_enter(gpu, &visit) == MXJIT_OK)
        (void)gpu->api.cuStreamDestroy(stream);
}

static mxjit_status begin_capture(void *self, void *stream) {
    ENTER(self);
    return MX_CUDA(gpu, cuStreamBeginCapture, stream, MX_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

static mxjit_status end_capture(void *self, void *stream, void **graph) {
    ENTER(self);
    CUgraph captured;
    MX_TRY(MX_CUDA(gpu, cuStreamEndCapture, stream, &captured));
    CUgraphExec executable = NULL;
    mxjit_status status = MX_CUDA(gpu, cuGraphInstantiateWithFlags, &executable, captured, 0);
    (void)gpu->api.cuGraphDestroy(captured);
    *graph = executable;
    return status;
}

/* For the default stream, an error is how CUDA says that another one's capture would suffer. */
static bool is_capturing(void *self, void *stream) {
    const mx_gpu *gpu = self;
    MX_VISIT(visit);
    unsigned state = 0;
    return mx_gpu_enter(gpu, &visit) == MXJIT_OK &&
           (gpu->api.cuStreamIsCapturing(stream, &state) == MX_CU_ERROR_STREAM_CAPTURE_IMPLICIT ||
            state != 0);
}

static void destroy_graph(void *self, void *graph) {
    const mx_gpu *gpu = self;
    MX_VISIT(visit);
    if (graph && mx_gpu_enter(gpu, &visit) == MXJIT_OK)
        (void)gpu->api.cuGraphExecDestroy(graph);
}

typedef struct {
    CUevent start;
    CUevent stop;
} stopwatch;

static mxjit_status time_replay(const mx_gpu *gpu, CUstream stream, CUgraphExec graph,
                                stopwatch *watch, double *microseconds) {
    MX_TRY(MX_CUDA(gpu, cuEventCreate, &watch->start, MX_CU_EVENT_DEFAULT));
    MX_TRY(MX_CUDA(gpu, cuEventCreate, &watch->stop, MX_CU_EVENT_DEFAULT));
    MX_TRY(MX_CUDA(gpu, cuEventRecord, watch->start, stream));
    MX_TRY(MX_CUDA(gpu, cuGraphLaunch, graph, stream));
    MX_TRY(MX_CUDA(gpu, cuEventRecord, watch->stop, stream));
    MX_TRY(MX_CUDA(gpu, cuEventSynchronize, watch->stop));
    float milliseconds;
    MX_TRY(MX_CUDA(gpu, cuEventElapsedTime, &milliseconds, watch->start, watch->stop));
    *microseconds = 1000.0 * milliseconds;
    return MXJIT_OK;
}

static mxjit_status replay(void *self, void *stream, void *graph, double *microseconds) {
    ENTER(self);
    if (!microseconds)
        return MX_CUDA(gpu, cuGraphLaunch, graph, stream);
    stopwatch watch = {0};
    mxjit_status status = time_replay(gpu, stream, graph, &watch, microseconds);
    if (watch.start)
        (void)gpu->api.cuEventDestroy(watch.start);
    if (watch.stop)
        (void)gpu->api.cuEventDestroy(watch.stop);
    return status;
}

#define COMMON_ENTRIES                                                                             \
    .backend = MXJIT_BACKEND_CUDA, .open = mx_cuda_open, .close = mx_cuda_close,                   \
    .load = mx_cuda_load, .unload = mx_cuda_unload, .launch = mx_cuda_launch,                      \
    .allocate = allocate, .release = release, .upload = upload, .download = download,              \
    .copy = copy, .fill = fill, .synchronize = synchronize, .create_stream = create_stream,        \
    .destroy_stream = destroy_stream, .begin_capture = begin_capture, .end_capture = end_capture,  \
    .is_capturing = is_capturing, .destroy_graph = destroy_graph, .replay = replay,                \
    .has_tested_assembler = mx_cuda_has_tested_assembler,                                          \
    .begin_private_work = begin_private_work, .end_private_work = end_private_work,                \
    .watch = mx_cuda_watch

/* Ampere's PTX has nothing that later GPUs lack. It is stored as PTX, apart from Ampere's
 * cubins. */
static const mx_driver *for_older_target(void *self, const char *target) {
    static const mx_driver from_ptx = {COMMON_ENTRIES, .loads = MX_LOADS_ASSEMBLY};
    const mx_gpu *gpu = self;
    return strcmp(target, "sm_80") == 0 && gpu->capability >= 80 ? &from_ptx : NULL;
}

static const char *fallback_target(void *self) {
    return ((const mx_gpu *)self)->is_unknown ? "sm_80" : NULL;
}

const mx_driver mx_cuda_driver = {
    COMMON_ENTRIES,
    .loads = MX_LOADS_NATIVE,
    .fallback_target = fallback_target,
    .for_older_target = for_older_target,
    .assemble = mx_cuda_assemble,
};
