/* An open CUDA GPU, and the rules for calling into the driver on its behalf. */
#ifndef MX_RUNTIME_DRIVERS_CUDA_GPU_H
#define MX_RUNTIME_DRIVERS_CUDA_GPU_H

#include "runtime/drivers/cuda_api.h"
#include "runtime/drivers/driver.h"

typedef struct {
    mx_cuda_api api;
    CUdevice device;
    CUcontext primary;
    int capability;      /* 90 for 9.0 */
    bool is_unknown;     /* newer than Ampere, and of no target of ours */
    unsigned jit_target; /* the target, as the assembler names it */
} mx_gpu;

/* Turns the result of the driver's `function` into a status and a sentence. */
mxjit_status mx_gpu_check(const mx_gpu *gpu, const char *function, mx_cu_result result);

/* `MX_TRY(MX_CUDA(gpu, cuStreamSynchronize, stream));` */
#define MX_CUDA(gpu, function, ...) mx_gpu_check(gpu, #function, (gpu)->api.function(__VA_ARGS__))

/* A stretch of calls in a context of the GPU: the thread's own if it has one, else the primary. */
typedef struct {
    const mx_gpu *gpu;
    bool pushed;
    bool from_other_gpu; /* the thread's context belongs to another one */
} mx_visit;

/* Both leave the last error alone when they succeed, so clean-up can follow a failure. */
mxjit_status mx_gpu_enter(const mx_gpu *gpu, mx_visit *visit);
void mx_gpu_leave(const mx_visit *visit);

/* Declares a visit that ends with its scope. */
#define MX_VISIT(name) __attribute__((cleanup(mx_gpu_leave))) mx_visit name = {0}

/* Lets this thread make calls that a stream capture would otherwise forbid, and be spoilt by.
 * Gives the mode that mx_gpu_restore_capture puts back. */
unsigned mx_gpu_relax_capture(const mx_gpu *gpu);
void mx_gpu_restore_capture(const mx_gpu *gpu, unsigned mode);

/* Entries of mx_cuda_driver: the GPU's life, and then its kernels (cuda_kernels.c). */
mxjit_status mx_cuda_open(int ordinal, mx_device_facts *facts, void **self);
void mx_cuda_close(void *self);
mxjit_status mx_cuda_assemble(void *self, const char *assembly, mx_bytes *binary);
bool mx_cuda_has_tested_assembler(void *self, mx_bytes binary);
mxjit_status mx_cuda_load(void *self, const mx_kernel *kernel, void **function);
void mx_cuda_unload(void *self, void *function);
mxjit_status mx_cuda_launch(void *self, const mx_launch *launch);
mxjit_status mx_cuda_watch(void *self, mxjit_status (*action)(void *context), void *context,
                           int repeats, double *seconds);

#endif
