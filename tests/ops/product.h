/* The fixture of every op that multiplies: a plan, its buffers, and a check of its result. */
#ifndef MX_TEST_PRODUCT_H
#define MX_TEST_PRODUCT_H

#include "mxjit_bmm.h"
#include "mxjit_host.h"
#include "mxjit_moe.h"
#include "runtime/base/arithmetic.h"
#include "runtime/problem/groups.h"
#include "tests/ops/buffer.h"
#include "tests/support/dice.h"

/* Zero is a default everywhere, but for the weights' format, M, N and K. */
typedef struct {
    mxjit_problem problem; /* without a range of M, the plan serves `m` alone */
    int64_t m;             /* the rows that x and y have */
    const char *config;    /* a Lua table that serves every M; default: the built-in schedule */
    int compute_units;
    uint64_t launch_flags;
    int x_gap, y_gap, codes_gap, scales_gap; /* elements between rows */
    int x_offset, y_offset;                  /* elements before the first row */
    /* No poison follows the buffers, so that a sanitizer sees any overrun. The simulator is one,
     * and there this is always so. */
    bool exact_sizes;
} product_spec;

/* Each has a buffer of its name, which is empty if the problem has no such operand. */
// clang-format off
#define PRODUCT_OPERANDS(X)                                                                        \
    X(x) X(y) X(y_scale) X(counts) X(topk_ids) X(topk_weights) X(expert_map)                       \
    X(codes) X(scales) X(global_scale) X(bias) X(x_global_scale)                                   \
    X(w2_codes) X(w2_scales) X(w2_global_scale) X(w2_bias) X(w2_x_global_scale)
// clang-format on
#define PRODUCT_BUFFER(name) buffer name;

typedef struct {
    product_spec spec; /* with the defaults filled in */
    mxjit_device *device;
    mxjit_plan *plan;
    dice dice;
    PRODUCT_OPERANDS(PRODUCT_BUFFER)
    buffer packed, workspace;
    bool token_major; /* a batch's x and y are [M, B, ...] */
    mxjit_weights weights;
    void *stream;
} product;

extern const mxjit_type weight_formats[6];
extern const mxjit_type x_types[2];

/* Small configurations that between them take every path through the kernels. The first
 * LOOP_COUNT are one for each main loop. */
enum {
    DIRECT,
    SPLIT,
    THREAD_LOADED,
    CLUSTER_K,
    CLUSTER_N,
    CONFIG_COUNT,
    LOOP_COUNT = THREAD_LOADED
};
extern const char *const configs[CONFIG_COUNT];

/* The problem of tests that need no special one, so that they share their kernels: square, ragged
 * against every tile, and planned for every M. */
product_spec usual_spec(const char *config, int64_t m);

/* The runner's device, opened once for each count of compute units (0: all) and never closed. */
mxjit_device *shared_device(int compute_units);

/* For the kernels of one target, whatever the runner's is: its GPU if that has this target, and
 * else the simulator. It has few compute units, so that each block takes several tiles. */
mxjit_device *device_for(const char *target);

int64_t kernels_compiled(const mxjit_device *device);

/* Whether the runner's target has it. */
bool has_specialized_loop(void);

/* A schedule that answers with this table, or with its nearest kin where the target has no
 * specialized loop or has larger matrix instructions. */
const char *schedule_of(const char *config);

product_spec with_defaults(product_spec spec);
mxjit_status plan_spec(mxjit_device *device, product_spec spec, mxjit_plan **plan);

/* Plans, allocates, and draws random inputs into the host's copies. Counts start as zeros. */
product product_open(product_spec spec);
product product_open_on(mxjit_device *device, product_spec spec);
void product_close(product *p);

/* Everything needed to repeat a failure. */
const char *product_describe(const product *p);

/* These change the host's copies alone. Weights are around 2^exponent. */
void draw_weights(dice *d, const mxjit_problem *problem, int exponent, const buffer *codes,
                  const buffer *scales);
void product_draw_x(product *p);
void product_draw_weights(product *p);
void product_draw_routing(product *p);
void product_set_expert_map(product *p, const int32_t *map, int count);
void product_set_x(product *p, int64_t row, int64_t k, float value);
void product_set_code(product *p, int64_t row, int64_t k, unsigned code);
float product_y(const product *p, int64_t row, int64_t column);

/* Uploads the inputs, and poisons y and the workspace. */
void product_upload(product *p);

mxjit_repack_args product_repack_args(const product *p);
mxjit_gemm_args product_gemm_args(const product *p, int64_t m);
mxjit_bmm_args product_bmm_args(const product *p, int64_t m);
mxjit_moe_args product_moe_args(const product *p, int64_t m);
mxjit_grouped_args product_grouped_args(const product *p, int64_t m);
mxjit_check_args product_check_args(const product *p, int64_t m);

/* These two only queue work on the product's stream. */
void product_repack(product *p);
void product_launch(const product *p, int64_t m);

/* Asserts that the first `m` rows of the host's y agree with the reference. */
void product_check(const product *p, int64_t m);

/* Waits, downloads y, checks it, and asserts that nothing else in or around y or the workspace was
 * written. Returns the digest of y. */
uint64_t product_verify(product *p, int64_t m);

/* Uploads, repacks, launches and verifies. */
uint64_t product_run(product *p, int64_t m);

#endif
