/* What the runtime needs from CUDA, HIP or the simulator. */
#ifndef MX_RUNTIME_DRIVERS_DRIVER_H
#define MX_RUNTIME_DRIVERS_DRIVER_H

#include "mxjit.h"
#include "runtime/program/program.h"

/* What a device is, as far as planning cares. */
typedef struct {
    char name[128];
    char target[16]; /* "sm_90a" */
    int compute_units;
    int shared_bytes; /* for one block */
    bool host_memory; /* its kernels may be given host pointers */
} mx_device_facts;

/* An mx_tensor_map_rule with its terms evaluated. */
typedef struct {
    int rank;
    int element_bytes;
    int stored_bits;
    int swizzle_bytes;
    uint64_t address;
    uint64_t extent[MX_MAX_TENSOR_RANK];
    uint64_t stride[MX_MAX_TENSOR_RANK]; /* in bytes; stride[0] is unused */
    uint32_t box[MX_MAX_TENSOR_RANK];
} mx_tensor_map;

typedef struct {
    void *function;
    void *stream;
    int64_t blocks;
    int threads;
    int shared_bytes;
    bool overlap; /* programmatic dependent launch */
    int tensor_map_count;
    mx_tensor_map tensor_maps[MX_MAX_TENSOR_MAPS];
    int parameter_count;
    int64_t parameters[MX_MAX_PARAMETERS];
} mx_launch;

/* What a driver loads. */
typedef enum {
    MX_LOADS_NATIVE,   /* a cubin or a code object */
    MX_LOADS_IR,       /* the LLVM bitcode that the GPU back end would be given */
    MX_LOADS_ASSEMBLY, /* text with its final zero, which the driver compiles */
} mx_binary_kind;

/* `self` is whatever `open` made. Every entry may be called from many threads at once. */
typedef struct mx_driver mx_driver;
struct mx_driver {
    mxjit_backend backend;
    mx_binary_kind loads;

    /* `facts` arrives zeroed for a GPU, which fills it in; the simulator is told what to be. */
    mxjit_status (*open)(int ordinal, mx_device_facts *facts, void **self);
    void (*close)(void *self);
    /* Optional: the older target to take by default, if the GPU has none of its own; or NULL. */
    const char *(*fallback_target)(void *self);
    /* Optional: the table that runs an older target's kernels on this GPU, or NULL if none can. */
    const mx_driver *(*for_older_target)(void *self, const char *target);

    /* Assembly text to what `load` takes: a native binary, or the text again if only the loader
     * can compile it well. NULL where the driver has no assembler. */
    mxjit_status (*assemble)(void *self, const char *assembly, mx_bytes *binary);

    /* Optional: whether the release that assembled this binary, or will, has run our tests. */
    bool (*has_tested_assembler)(void *self, mx_bytes binary);

    /* After `load`, a launch has nothing left to prepare. */
    mxjit_status (*load)(void *self, const mx_kernel *kernel, void **function);
    void (*unload)(void *self, void *function);
    mxjit_status (*launch)(void *self, const mx_launch *launch);

    mxjit_status (*allocate)(void *self, size_t bytes, void **memory);
    void (*release)(void *self, void *memory);
    mxjit_status (*upload)(void *self, void *to, const void *from, size_t bytes);
    mxjit_status (*download)(void *self, void *to, const void *from, size_t bytes);
    mxjit_status (*copy)(void *self, void *stream, void *to, const void *from, size_t bytes);
    mxjit_status (*fill)(void *self, void *stream, void *to, uint8_t byte, size_t bytes);
    mxjit_status (*synchronize)(void *self, void *stream);

    /* Optional. Between these two, the calling thread works on this GPU and leaves any capture
     * valid. It must use only streams of its own, and wait for them before it copies. */
    mxjit_status (*begin_private_work)(void *self);
    void (*end_private_work)(void *self);

    /* Streams and graphs, for timing and for tests. Users bring their own. */
    mxjit_status (*create_stream)(void *self, void **stream);
    void (*destroy_stream)(void *self, void *stream);
    mxjit_status (*begin_capture)(void *self, void *stream);
    mxjit_status (*end_capture)(void *self, void *stream, void **graph);
    bool (*is_capturing)(void *self, void *stream); /* may be NULL */
    void (*destroy_graph)(void *self, void *graph);
    /* If `microseconds` is given, waits for the replay and times it on the device. */
    mxjit_status (*replay)(void *self, void *stream, void *graph, double *microseconds);
    /* Optional, and not for a device that another thread is using. Runs the action with the GPU's
     * context current, as it is in a framework. Unless `repeats` is 0, each kernel that it launches
     * goes to the vendor's entry that many times, and `seconds` gets the time spent in there. */
    mxjit_status (*watch)(void *self, mxjit_status (*action)(void *context), void *context,
                          int repeats, double *seconds);
};

extern const mx_driver mx_cuda_driver;
extern const mx_driver mx_hip_driver;

#endif
