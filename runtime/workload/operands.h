/* The random operands of any problem. Those that it lacks stay NULL. */
#ifndef MX_RUNTIME_WORKLOAD_OPERANDS_H
#define MX_RUNTIME_WORKLOAD_OPERANDS_H

#include "runtime/problem/groups.h"

/* The same bytes on both sides. */
typedef struct {
    void *host;
    void *device;
    size_t bytes;
} mx_twin;

/* Successive calls start this many tokens further into the routing at most, and so meet other
 * experts than those whose weights the last call left in L2. */
enum { MX_SPARE_TOKENS = 1024 };

/* Values are independent, so the start of x is a dense x for any smaller M. */
typedef struct {
    mx_twin x, x_scales, y, y_scale, y_before;
    mx_twin counts; /* their values depend on M */
    mx_twin topk_ids, topk_weights;
    struct mx_drawn_product {
        mx_twin codes, scales, global_scale, bias, x_global_scale;
    } products[MX_MAX_PRODUCTS];
} mx_drawn;

/* `drawn` starts as zeros. Free it even after a failure. */
mxjit_status mx_draw_operands(mxjit_device *device, const mxjit_problem *problem, int64_t max_m,
                              mx_drawn *drawn);
void mx_free_operands(mxjit_device *device, mx_drawn *drawn);

/* Fills the top-k ids, if the op has them. `skew` is that of mxjit_workload_method. */
mxjit_status mx_draw_experts(mxjit_device *device, const mxjit_problem *problem, double skew,
                             const mx_drawn *drawn);

/* Deals M rows to the groups, if the op counts them. */
mxjit_status mx_draw_counts(mxjit_device *device, const mxjit_problem *problem, int64_t m,
                            const mx_drawn *drawn);

size_t mx_y_bytes(const mxjit_problem *problem, int64_t m);

static inline size_t mx_bytes_of(mxjit_type type, int64_t count) {
    return (size_t)count * (size_t)mxjit_type_bits(type) / 8;
}

#endif
