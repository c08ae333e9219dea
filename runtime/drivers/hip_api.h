/* The part of the HIP runtime that we use, declared here so that building needs no ROCm. All of it
 * is the same in ROCm 6 and 7. */
#ifndef MX_RUNTIME_DRIVERS_HIP_API_H
#define MX_RUNTIME_DRIVERS_HIP_API_H

#include "mxjit.h"

enum {
    MX_HIP_SUCCESS = 0,
    MX_HIP_ERROR_OUT_OF_MEMORY = 2,
    MX_HIP_ERROR_STREAM_CAPTURE_IMPLICIT = 906,
    MX_HIP_ATTRIBUTE_MULTIPROCESSOR_COUNT = 63,
    MX_HIP_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK = 74,
    MX_HIP_HOST_TO_DEVICE = 1,
    MX_HIP_DEVICE_TO_HOST = 2,
    MX_HIP_DEVICE_TO_DEVICE = 3,
    MX_HIP_STREAM_NON_BLOCKING = 1,
    MX_HIP_CAPTURE_THREAD_LOCAL = 1,
    MX_HIP_CAPTURE_RELAXED = 2,
};

/* hipDeviceProp_tR0600 */
typedef struct {
    _Alignas(8) char name[256];
    char before_architecture[904];
    char architecture[256]; /* "gfx942:sramecc+:xnack-" */
    char after_architecture[56];
} mx_hip_properties;

_Static_assert(offsetof(mx_hip_properties, architecture) == 1160 &&
                   sizeof(mx_hip_properties) == 1472,
               "HIP's layout");

/* X(name, parameters). Handles are `void *`, and enumerations and results are `unsigned`. */
// clang-format off
#define MX_HIP_FUNCTIONS(X)                                                                        \
    X(hipInit, (unsigned))                                                                         \
    X(hipGetLastError, (void)) \
    X(hipGetDeviceCount, (int *))                                                                  \
    X(hipGetDevice, (int *))                                                                       \
    X(hipSetDevice, (int))                                                                         \
    X(hipGetDevicePropertiesR0600, (mx_hip_properties *, int))                                     \
    X(hipDeviceGetAttribute, (int *, unsigned, int))                                               \
    X(hipDeviceSynchronize, (void))                                                                \
    X(hipModuleLoadData, (void **, const void *))                                                  \
    X(hipModuleGetFunction, (void **, void *, const char *))                                       \
    X(hipModuleUnload, (void *))                                                                   \
    X(hipModuleLaunchKernel, (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,  \
                              unsigned, void *, void **, void **))                                 \
    X(hipMalloc, (void **, size_t))                                                                \
    X(hipFree, (void *))                                                                           \
    X(hipMemcpy, (void *, const void *, size_t, unsigned))                                         \
    X(hipMemcpyAsync, (void *, const void *, size_t, unsigned, void *))                            \
    X(hipMemsetAsync, (void *, int, size_t, void *))                                               \
    X(hipStreamCreateWithFlags, (void **, unsigned))                                               \
    X(hipStreamDestroy, (void *))                                                                  \
    X(hipStreamSynchronize, (void *))                                                              \
    X(hipStreamBeginCapture, (void *, unsigned))                                                   \
    X(hipStreamEndCapture, (void *, void **))                                                      \
    X(hipStreamIsCapturing, (void *, unsigned *))                                                  \
    X(hipThreadExchangeStreamCaptureMode, (unsigned *))                                            \
    X(hipGraphInstantiateWithFlags, (void **, void *, unsigned long long))                         \
    X(hipGraphLaunch, (void *, void *))                                                            \
    X(hipGraphDestroy, (void *))                                                                   \
    X(hipGraphExecDestroy, (void *))                                                               \
    X(hipEventCreate, (void **))                                                                   \
    X(hipEventDestroy, (void *))                                                                   \
    X(hipEventRecord, (void *, void *))                                                            \
    X(hipEventSynchronize, (void *))                                                               \
    X(hipEventElapsedTime, (float *, void *, void *))
// clang-format on

typedef struct {
    const char *(*hipGetErrorString)(unsigned);
// NOLINTNEXTLINE(bugprone-macro-parentheses): a list of parameters
#define MX_MEMBER(name, parameters) __typeof__(unsigned parameters) *(name);
    MX_HIP_FUNCTIONS(MX_MEMBER)
#undef MX_MEMBER
} mx_hip_api;

/* Loads the runtime, for good, and starts it. Every failure is MXJIT_NO_DEVICE. */
mxjit_status mx_hip_api_load(mx_hip_api *api);

/* Returns the result of one of our calls. HIP keeps a failure until someone asks for it, and
 * PyTorch would report ours as its own, so this asks. */
unsigned mx_hip_claim(const mx_hip_api *api, unsigned result);

/* Claims the result of HIP's `function`, and turns it into a status and a sentence. */
mxjit_status mx_hip_check(const mx_hip_api *api, const char *function, unsigned result);

#endif
