/* The method of timing: a graph of many calls, each on its own copy of the weights, is replayed. */
#ifndef MX_RUNTIME_WORKLOAD_GRAPH_H
#define MX_RUNTIME_WORKLOAD_GRAPH_H

#include "mxjit_workload.h"
#include "runtime/device/device.h"

enum { MX_POISON = 0xFF /* all ones is a NaN */ };

typedef struct {
    char *data; /* for mxjit_free */
    size_t stride;
    int count;
} mx_copies;

static inline void *mx_copy_for(const mx_copies *copies, int call) {
    return copies->data + (size_t)(call % copies->count) * copies->stride;
}

typedef struct {
    mxjit_device *device;
    void *stream;
    int calls;
    void *context;
    mxjit_status (*launch)(void *context, int call);
    /* One overwrites what the last call writes, and the other judges it. Without a check, neither
     * runs. */
    mxjit_status (*poison)(void *context);
    mxjit_status (*check)(void *context);
} mx_graph;

/* How many copies keep the `bytes` that a call touches out of L2. A check alone takes two. */
int mx_cold_copies(size_t bytes, bool is_timed);

/* Waits for the copies, so that kernels may take them for constant. */
mxjit_status mx_copies_make(mxjit_device *device, void *stream, const void *original, size_t bytes,
                            int count, mx_copies *copies);

/* The calls in a graph, each of so many floating-point operations. */
int mx_graph_calls(double flops, int copies, bool is_timed);

/* Captures the graph, times it if `microseconds` is given, and checks one more replay. */
mxjit_status mx_graph_run(const mx_graph *graph, const mxjit_workload_method *method,
                          double *microseconds);

/* Checks a caller's method, which may be NULL. */
mxjit_status mx_method_read(const mxjit_workload_method *given, mxjit_workload_method *method);

#endif
