/* Workloads: any problem on seeded random data, to check its kernels and to time them.
 *
 * A workload owns its buffers and its stream, and serves one thread at a time. Its calls allocate
 * and wait for the device, so none may be made while a graph is being captured. */
#ifndef MXJIT_WORKLOAD_H
#define MXJIT_WORKLOAD_H

#include "mxjit_host.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mxjit_workload mxjit_workload;

enum {
    MXJIT_MAX_REPLAYS = 1000,
    MXJIT_LEAST_COLD_BYTES = 300000, /* of weights; smaller ones may stay in the device's caches */
};

/* Draws operands for every M up to `max_m`, and repacks the weights. From then on it takes any plan
 * of that device and problem, whatever its schedule and its range of M. */
MXJIT_API mxjit_status mxjit_workload_create(const mxjit_plan *plan, int64_t max_m,
                                             mxjit_workload **workload);
MXJIT_API void mxjit_workload_destroy(mxjit_workload *workload);

typedef struct mxjit_workload_method {
    size_t size;
    int32_t no_overlap; /* launch with MXJIT_LAUNCH_NO_OVERLAP */
    int32_t replays;    /* default: 9 */
    double hopeless;    /* a replay of more microseconds than this is the last; default: no limit */
    int64_t budget;     /* of a check; default: two billion products */
    double skew;        /* expert e is picked in proportion to (e + 1)^-skew; default: uniform */
} mxjit_workload_method;

/* Sets how the calls below check and time. */
MXJIT_API mxjit_status mxjit_workload_configure(mxjit_workload *workload,
                                                const mxjit_workload_method *method);

/* Launches into poisoned memory, and judges as mxjit_host_check does: every element, or samples if
 * that would take more than the budget. `report` may be NULL. */
MXJIT_API mxjit_status mxjit_workload_check(mxjit_workload *workload, const mxjit_plan *plan,
                                            int64_t m, mxjit_check_report *report);

/* The median time of one call among many in a graph, with constant weights that miss the device's
 * caches. The graph is then replayed once more, and its last call is judged as above. With NULL for
 * `microseconds` a graph of two calls is only checked, which is all that the simulator can do. */
MXJIT_API mxjit_status mxjit_workload_time(mxjit_workload *workload, const mxjit_plan *plan,
                                           int64_t m, double *microseconds);

/* Anything else to time by the same method, such as another library's product. A status that one of
 * its functions gives ends the timing, and is passed on. */
typedef struct mxjit_subject {
    size_t size;
    void *context;
    /* Enqueues one call, which works on this copy of the operands. */
    mxjit_status (*launch)(void *context, void *stream, void *operands);
    /* Judges the graph's last call, which had a fresh copy. The stream is idle. */
    mxjit_status (*check)(void *context, void *operands);
    void *operands; /* on the device: what a call should not find in the caches */
    size_t bytes;
    size_t touched_bytes; /* those that one call reads or writes; default: all */
    void *output;         /* optional: what all calls write, to be poisoned before the check */
    size_t output_bytes;
    double flops; /* of one call; a graph has fewer calls if they are heavy */
} mxjit_subject;

/* As mxjit_workload_time. Of the method, which may be NULL, only `replays` and `hopeless` count. */
MXJIT_API mxjit_status mxjit_subject_time(mxjit_device *device, const mxjit_subject *subject,
                                          const mxjit_workload_method *method,
                                          double *microseconds);

/* The host's mean time for one of so many calls of `launch` in a row, and what the CUDA driver
 * alone takes for the same launches of mxjit's kernels; NaN without CUDA. Nothing is copied or
 * checked. No other thread may use the device meanwhile. */
MXJIT_API mxjit_status mxjit_subject_host_time(mxjit_device *device, const mxjit_subject *subject,
                                               int32_t calls, double *microseconds,
                                               double *driver_microseconds);

#ifdef __cplusplus
}
#endif
#endif
