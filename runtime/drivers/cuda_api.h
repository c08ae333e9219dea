/* The little of the CUDA Driver API that we use, declared here so that building needs no toolkit.
 * A test includes cuda.h first, and compares every prototype, layout and constant with it. */
#ifndef MX_RUNTIME_DRIVERS_CUDA_API_H
#define MX_RUNTIME_DRIVERS_CUDA_API_H

#include "mxjit.h"

/* X(name without its CU_, value) */
#define MX_CUDA_CONSTANTS(X)                                                                       \
    X(DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                   \
    X(DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                               \
    X(DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                               \
    X(DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                                      \
    X(FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                             \
    X(FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 9)                                          \
    X(SHAREDMEM_CARVEOUT_MAX_SHARED, 100)                                                          \
    X(JIT_ERROR_LOG_BUFFER, 5)                                                                     \
    X(JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                                                          \
    X(JIT_TARGET, 9)                                                                               \
    X(COMPUTE_ACCELERATED_TARGET_BASE, 0x10000)                                                    \
    X(JIT_INPUT_PTX, 1)                                                                            \
    X(LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)                                       \
    X(STREAM_NON_BLOCKING, 1)                                                                      \
    X(STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                                                         \
    X(STREAM_CAPTURE_MODE_RELAXED, 2)                                                              \
    X(EVENT_DEFAULT, 0)                                                                            \
    X(TENSOR_MAP_DATA_TYPE_UINT8, 0)                                                               \
    X(TENSOR_MAP_DATA_TYPE_UINT16, 1)                                                              \
    X(TENSOR_MAP_DATA_TYPE_UINT32, 2)                                                              \
    X(TENSOR_MAP_DATA_TYPE_UINT64, 4)                                                              \
    X(TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B, 14)                                                      \
    X(TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B, 15)                                                      \
    X(TENSOR_MAP_INTERLEAVE_NONE, 0)                                                               \
    X(TENSOR_MAP_SWIZZLE_NONE, 0)                                                                  \
    X(TENSOR_MAP_SWIZZLE_32B, 1)                                                                   \
    X(TENSOR_MAP_SWIZZLE_64B, 2)                                                                   \
    X(TENSOR_MAP_SWIZZLE_128B, 3)                                                                  \
    X(TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                                                          \
    X(TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

/* X(name without its CUDA_, value) */
#define MX_CUDA_RESULTS(X)                                                                         \
    X(SUCCESS, 0)                                                                                  \
    X(ERROR_OUT_OF_MEMORY, 2)                                                                      \
    X(ERROR_STREAM_CAPTURE_IMPLICIT, 906)                                                          \
    X(ERROR_UNSUPPORTED_PTX_VERSION, 222)

#define MX_ENUMERATOR(name, value) MX_CU_##name = (value),
enum { MX_CUDA_CONSTANTS(MX_ENUMERATOR) MX_CUDA_RESULTS(MX_ENUMERATOR) };
#undef MX_ENUMERATOR

typedef struct {
    unsigned id;
    union {
        int enabled;
        uint64_t storage[8];
    } value;
} mx_cu_launch_attribute;

typedef struct {
    unsigned grid[3];
    unsigned block[3];
    unsigned shared_bytes;
    struct CUstream_st *stream;
    mx_cu_launch_attribute *attributes;
    unsigned attribute_count;
} mx_cu_launch_config;

typedef struct {
    _Alignas(128) uint64_t opaque[16];
} mx_cu_tensor_map;

#ifndef CUDA_VERSION
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUevent_st *CUevent;
typedef struct CUfunc_st *CUfunction;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct CUkern_st *CUkernel;
typedef struct CUlib_st *CUlibrary;
typedef struct CUlinkState_st *CUlinkState;
typedef struct CUstream_st *CUstream;
typedef mx_cu_launch_config CUlaunchConfig;
typedef mx_cu_tensor_map CUtensorMap;
#endif

/* Enumerations are `unsigned` here, as they are to the C compiler. */
typedef unsigned mx_cu_result;

/* X(name, the suffix of its symbol, parameters). All of them exist in CUDA 12.0. */
// clang-format off
#define MX_CUDA_FUNCTIONS(X)                                                                       \
    X(cuInit, , (unsigned))                                                                        \
    X(cuDriverGetVersion, , (int *))                                                               \
    X(cuGetErrorString, , (mx_cu_result, const char **))                                           \
    X(cuDeviceGetCount, , (int *))                                                                 \
    X(cuDeviceGet, , (CUdevice *, int))                                                            \
    X(cuDeviceGetName, , (char *, int, CUdevice))                                                  \
    X(cuDeviceGetAttribute, , (int *, unsigned, CUdevice))                                         \
    X(cuDevicePrimaryCtxRetain, , (CUcontext *, CUdevice))                                         \
    X(cuDevicePrimaryCtxRelease, _v2, (CUdevice))                                                  \
    X(cuCtxGetCurrent, , (CUcontext *))                                                            \
    X(cuCtxGetDevice, , (CUdevice *))                                                              \
    X(cuCtxPushCurrent, _v2, (CUcontext))                                                          \
    X(cuCtxPopCurrent, _v2, (CUcontext *))                                                         \
    X(cuCtxSynchronize, , (void))                                                                  \
    X(cuLinkCreate, _v2, (unsigned, unsigned *, void **, CUlinkState *))                           \
    X(cuLinkAddData, _v2,                                                                          \
      (CUlinkState, unsigned, void *, size_t, const char *, unsigned, unsigned *, void **))        \
    X(cuLinkComplete, , (CUlinkState, void **, size_t *))                                          \
    X(cuLinkDestroy, , (CUlinkState))                                                              \
    X(cuLibraryLoadData, ,                                                                         \
      (CUlibrary *, const void *, unsigned *, void **, unsigned, unsigned *, void **, unsigned))   \
    X(cuLibraryGetKernel, , (CUkernel *, CUlibrary, const char *))                                 \
    X(cuLibraryUnload, , (CUlibrary))                                                              \
    X(cuKernelGetFunction, , (CUfunction *, CUkernel))                                             \
    X(cuKernelSetAttribute, , (unsigned, int, CUkernel, CUdevice))                                 \
    X(cuTensorMapEncodeTiled, ,                                                                    \
      (CUtensorMap *, unsigned, uint32_t, void *, const uint64_t *, const uint64_t *,              \
       const uint32_t *, const uint32_t *, unsigned, unsigned, unsigned, unsigned))                \
    X(cuLaunchKernelEx, , (const CUlaunchConfig *, CUfunction, void **, void **))                  \
    X(cuMemAlloc, _v2, (CUdeviceptr *, size_t))                                                    \
    X(cuMemFree, _v2, (CUdeviceptr))                                                               \
    X(cuMemcpyHtoD, _v2, (CUdeviceptr, const void *, size_t))                                      \
    X(cuMemcpyDtoH, _v2, (void *, CUdeviceptr, size_t))                                            \
    X(cuMemcpyHtoDAsync, _v2, (CUdeviceptr, const void *, size_t, CUstream))                       \
    X(cuMemcpyDtoHAsync, _v2, (void *, CUdeviceptr, size_t, CUstream))                             \
    X(cuMemcpyDtoDAsync, _v2, (CUdeviceptr, CUdeviceptr, size_t, CUstream))                        \
    X(cuMemsetD8Async, , (CUdeviceptr, unsigned char, size_t, CUstream))                           \
    X(cuStreamCreate, , (CUstream *, unsigned))                                                    \
    X(cuStreamDestroy, _v2, (CUstream))                                                            \
    X(cuStreamSynchronize, , (CUstream))                                                           \
    X(cuStreamBeginCapture, _v2, (CUstream, unsigned))                                             \
    X(cuStreamEndCapture, , (CUstream, CUgraph *))                                                 \
    X(cuStreamIsCapturing, , (CUstream, unsigned *)) \
    X(cuThreadExchangeStreamCaptureMode, , (unsigned *))                                           \
    X(cuGraphInstantiateWithFlags, , (CUgraphExec *, CUgraph, unsigned long long))                 \
    X(cuGraphLaunch, , (CUgraphExec, CUstream))                                                    \
    X(cuGraphDestroy, , (CUgraph))                                                                 \
    X(cuGraphExecDestroy, , (CUgraphExec))                                                         \
    X(cuEventCreate, , (CUevent *, unsigned))                                                      \
    X(cuEventDestroy, _v2, (CUevent))                                                              \
    X(cuEventRecord, , (CUevent, CUstream))                                                        \
    X(cuEventSynchronize, , (CUevent))                                                             \
    X(cuEventElapsedTime, , (float *, CUevent, CUevent))
// clang-format on

typedef struct {
    int version; /* 12040 is CUDA 12.4 */
#define MX_MEMBER(name, suffix, parameters) __typeof__(mx_cu_result parameters) *(name);
    MX_CUDA_FUNCTIONS(MX_MEMBER)
#undef MX_MEMBER
} mx_cuda_api;

/* Loads libcuda.so.1, for good, and starts it. Every failure is MXJIT_NO_DEVICE. */
mxjit_status mx_cuda_api_load(mx_cuda_api *api);

/* The driver's words for a result. */
const char *mx_cuda_explain(const mx_cuda_api *api, mx_cu_result result);

#endif
