/* A stand-in for libcuda.so.1. It runs nothing, but keeps the driver's rules and a record. */
#ifndef MX_MOCK_CUDA_H
#define MX_MOCK_CUDA_H

#include <stdbool.h>

#include "runtime/drivers/cuda_api.h"

enum { MOCK_GPUS = 2, MOCK_LAUNCHES = 8, MOCK_ARGUMENTS = 32, MOCK_SHARED_BYTES = 232448 };

struct CUctx_st {
    CUdevice device;
};

/* What it takes for a cubin: the kernel's signature, and the note that its tools left. */
typedef struct {
    uint8_t tensor_maps;
    uint8_t parameters;
    char tools[64];
} mock_cubin;

/* What it makes of a tensor map: the arguments of the encoding. */
typedef struct {
    void *address;
    uint64_t extent[3];
    uint64_t stride[2];
    uint32_t box[3];
    unsigned type, rank, interleave, swizzle, promotion, fill;
} mock_tensor_map;

typedef struct {
    char name[128];
    CUcontext context;
    CUlaunchConfig config; /* its attributes are gone */
    bool overlap;
    int carveout;
    mock_tensor_map tensor_map; /* the last one */
    int64_t parameters[MOCK_ARGUMENTS];
} mock_launch;

typedef struct {
    /* Set by tests. */
    bool present; /* if not, it does not start */
    int version, major, minor;
    const char *failing; /* the function that returns `failure` */
    mx_cu_result failure;
    int refused_images; /* how many of the next loads fail */
    bool capturing;
    mx_cu_result (*push)(CUcontext context); /* filled in when it is loaded, as are these */
    mx_cu_result (*pop)(CUcontext *context);
    mx_cu_result (*current)(CUcontext *context);

    /* Its record. */
    struct CUctx_st primaries[MOCK_GPUS];
    _Atomic int live_objects; /* contexts retained, libraries, memory, events and so on */
    _Atomic int slow_calls;   /* those that load, allocate or wait */
    _Atomic bool capture_spoilt;
    _Atomic bool upload_in_flight;
    _Atomic unsigned jit_target;
    _Atomic int launch_count;
    mock_launch launches[MOCK_LAUNCHES]; /* the first ones */
} mock_cuda;

#endif
