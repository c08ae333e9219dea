/* The method of timing: a graph replays a burst of calls, each on its own copy of the weights.
 * The benchmark shares this. */
#ifndef MX_RUNTIME_WORKLOAD_BURST_H
#define MX_RUNTIME_WORKLOAD_BURST_H

#include "runtime/device/device.h"

enum { MX_MAX_COPIES = 1024, MX_COPY_ALIGNMENT = 1024, MX_MAX_REPLAYS = 1000 };

/* So many copies of the weights that none is still in L2 when its turn comes again. */
int mx_burst_copies(size_t bytes);

/* The calls in a burst, each of so many floating-point operations. */
int mx_burst_calls(double flops, int copies);

typedef struct {
    mxjit_device *device;
    void *stream;
    void *graph;
    int calls;
} mx_burst;

/* The median time of one call. If `hopeless` is not 0, a replay slower than that is the last. */
mxjit_status mx_burst_time(const mx_burst *burst, int replays, double hopeless,
                           double *microseconds);

/* Sorts the values. */
double mx_median(double *values, int count);

/* The host's monotonic clock. */
double mx_seconds(void);

#endif
