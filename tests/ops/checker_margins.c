/* The checker's model of tensor cores, held against real ones. With MXJIT_LOG set, each case prints
 * how near it came to the limits. The simulator runs only the first shape. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mxjit_operands.h"
#include "tests/ops/product.h"

static const struct {
    const char *name;
    mxjit_problem problem;
} paths[] = {
    {"exact", {.weights = MXJIT_MXFP4}},
    {"exact, mxfp8 weights", {.weights = MXJIT_MXFP8_E4M3}},
    {"mxfp4 x", {.weights = MXJIT_MXFP4, .acts = MXJIT_MXFP4}},
    {"fp8, mxfp8 x",
     {.weights = MXJIT_MXFP4, .acts = MXJIT_MXFP8_E4M3, .flags = MXJIT_PROBLEM_FP8}},
    {"fp8, mxfp8 weights", {.weights = MXJIT_MXFP8_E4M3, .flags = MXJIT_PROBLEM_FP8}},
    {"fp8, nvfp4 weights", {.weights = MXJIT_NVFP4, .flags = MXJIT_PROBLEM_FP8}},
};

/* On one compute unit no tile is divided along K, which is the worst case for the accumulators. */
static const struct {
    mxjit_op op;
    int groups, top_k;
    int64_t m, n, k;
    int compute_units;
} shapes[] = {
    {MXJIT_GEMM, 1, 0, 2, 128, 256, 1},    {MXJIT_GEMM, 1, 0, 16, 256, 4096, 1},
    {MXJIT_GEMM, 1, 0, 16, 256, 28672, 1}, {MXJIT_GEMM, 1, 0, 16, 256, 131072, 1},
    {MXJIT_GEMM, 1, 0, 4, 256, 131072, 0}, {MXJIT_MOE, 2, 2, 8, 2048, 7168, 1},
    {MXJIT_MOE, 16, 10, 8, 128, 4096, 1},
};

typedef struct {
    mxjit_device *device;
    mxjit_plan *plan;
    mxjit_problem problem;
    mxjit_operand host[MXJIT_MAX_OPERANDS];
} call;

static mxjit_operand *find(mxjit_operand *list, const char *name) {
    while (list->name && strcmp(list->name, name) != 0)
        list++;
    return list;
}

static void launch(call *c, int64_t m) {
    mxjit_operand copies[MXJIT_MAX_OPERANDS];
    memcpy(copies, c->host, sizeof copies);
    for (int i = 0; copies[i].name; i++) {
        ASSERT_OK(mxjit_alloc(c->device, copies[i].bytes, &copies[i].data));
        ASSERT_OK(mxjit_upload(c->device, copies[i].data, c->host[i].data, copies[i].bytes));
    }
    mxjit_launch_args args = {.size = sizeof args,
                              .workspace_bytes = mxjit_workspace_bytes(c->plan, m)};
    void *packed;
    size_t packed_bytes = mxjit_packed_bytes(c->plan);
    ASSERT_OK(mxjit_alloc(c->device, packed_bytes, &packed));
    ASSERT_OK(mxjit_alloc(c->device, args.workspace_bytes, &args.workspace));
    ASSERT_OK(mxjit_repack_operands(c->plan, copies, NULL, packed, packed_bytes, &args.weights));
    ASSERT_OK(mxjit_launch(c->plan, copies, &args));
    mxjit_operand *y = find(c->host, "y");
    ASSERT_OK(mxjit_download(c->device, y->data, find(copies, "y")->data, y->bytes));
    for (int i = 0; copies[i].name; i++)
        mxjit_free(c->device, copies[i].data);
    mxjit_free(c->device, packed);
    mxjit_free(c->device, args.workspace);
}

static double worst_of(const call *c, const char *name, const char *data) {
    mxjit_check_report report = {.size = sizeof report};
    mxjit_status status = mxjit_host_check_operands(&c->problem, c->host, NULL, &report);
    ck_assert(status == MXJIT_OK || status == MXJIT_WRONG_RESULT);
    if (getenv("MXJIT_LOG"))
        (void)fprintf(stderr, "margin: %s, %s: worst %.2f, rms %.2f, slope %.2f\n", name, data,
                      report.worst, report.rms, report.slope);
    return report.worst;
}

static void clear_bits(const mxjit_operand *operand, uint16_t mask) {
    for (size_t i = 0; i < operand->bytes / 2; i++)
        ((uint16_t *)operand->data)[i] &= ~mask;
}

LOOP_TEST(right_results_pass_and_slightly_wrong_ones_fail, MX_COUNT(paths) * MX_COUNT(shapes)) {
    int path = _i % MX_COUNT(paths), shape = _i / MX_COUNT(paths);
    if (test_options.backend == MXJIT_BACKEND_SIM && shape > 0)
        test_skip("needs a GPU");
    call c = {shared_device(shapes[shape].compute_units), .problem = paths[path].problem};
    mxjit_problem *p = &c.problem;
    int64_t m = p->min_m = p->max_m = shapes[shape].m;
    p->size = sizeof *p, p->y = MXJIT_F32, p->op = shapes[shape].op;
    p->groups = shapes[shape].groups, p->top_k = shapes[shape].top_k;
    p->n = shapes[shape].n, p->k = shapes[shape].k;
    if (p->weights == MXJIT_NVFP4)
        p->global_scale = MXJIT_GLOBAL_SCALE_TENSOR;
    if (p->flags && mxjit_supported(c.device, p) == MXJIT_UNSUPPORTED)
        test_skip("the target has no FP8 path");
    ASSERT_OK(mxjit_plan_create(c.device, p, NULL, &c.plan));
    ASSERT_OK(mxjit_problem_operands(p, m, c.host));
    for (mxjit_operand *it = c.host; it->name; it++)
        it->data = calloc(it->bytes, 1);
    ASSERT_OK(mxjit_host_random(p, c.host, test_seed()));
    const char *name = test_format("%s, M %d, N %d, K %d, top %d", paths[path].name, (int)m,
                                   (int)p->n, (int)p->k, p->top_k);
    launch(&c, m);
    double gaussian = worst_of(&c, name, "Gaussian");

    const mxjit_operand *y = find(c.host, "y");
    for (size_t i = 0; i < y->bytes / sizeof(float); i++)
        ((float *)y->data)[i] *= 1.02F;
    double too_large = worst_of(&c, name, "times 1.02");

    clear_bits(find(c.host, "x"), 0x8000);
    clear_bits(find(c.host, "codes"), mxjit_type_bits(p->weights) == 4 ? 0x8888 : 0x8080);
    launch(&c, m);
    ck_assert_double_le(worst_of(&c, name, "one sign"), 1);
    ck_assert_double_le(gaussian, 1);
    ck_assert_double_gt(too_large, 1);
    for (mxjit_operand *it = c.host; it->name; it++)
        free(it->data);
    mxjit_plan_destroy(c.plan);
}
