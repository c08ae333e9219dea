/* Weight-only products in Blackwell's loops with producers, whatever the runner's target is. */
#include <stdlib.h>
#include <string.h>

#include "tests/ops/product.h"

#define GEFORCE "sm_120a"
#define B200 "sm_100a"

static const struct {
    const char *target;
    int m;
    const char *config;
} shapes[] = {
    {GEFORCE, 170, "loop='streamed', tile_m=128, tile_n=256, warps=8, stages=3"},
    {GEFORCE, 50,
     "loop='streamed', tile_m=24, tile_n=64, tile_k=128, warps=4, stages=2, split_k=3"},
    {GEFORCE, 75, "loop='streamed', tile_m=72, tile_n=128, warps=4, stages=2, loader='threads'"},
    {B200, 270, "loop='tensor', tile_m=256, tile_n=128, warps=8, stages=3, loader='threads'"},
    {B200, 150, "loop='tensor', tile_m=144, tile_n=128, warps=8, stages=4, split_k=3, swizzle=32"},
    {B200, 70, "loop='tensor', tile_m=48, tile_n=128, tile_k=128, warps=4, stages=2, lookahead=1"},
};

/* Blocks go round their rings, and take several tiles, some of them shared. K is ragged against a
 * chunk and a step, and one strip takes the exact path if the format has one. */
LOOP_TEST(both_loops_take_any_shape_and_op, MX_COUNT(shapes) * (test_options.full ? 24 : 2)) {
    static const mxjit_op ops[] = {MXJIT_GEMM, MXJIT_MOE, MXJIT_BMM};
    int shape = _i % MX_COUNT(shapes);
    int turn = _i / MX_COUNT(shapes);
    dice d = {test_seed()};
    product_spec spec = {.problem = {.op = ops[turn % MX_COUNT(ops)], .n = 160, .k = 288},
                         .m = shapes[shape].m,
                         .config = test_format("{{%s}}", shapes[shape].config),
                         .exact_sizes = true};
    mxjit_problem *problem = &spec.problem;
    problem->weights = weight_formats[(shape + turn) % MX_COUNT(weight_formats)];
    problem->x = x_types[(shape + turn / MX_COUNT(weight_formats)) % MX_COUNT(x_types)];
    problem->y = problem->bias = MXJIT_F32;
    problem->groups = problem->op == MXJIT_GEMM ? 0 : 2;
    problem->top_k = problem->op == MXJIT_MOE;
    if (dice_one_in(&d, 4)) {
        problem->flags = MXJIT_PROBLEM_UNALIGNED;
        spec.x_offset = 1;
    }
    product p = product_open_on(device_for(shapes[shape].target), spec);
    *buffer_at(&p.scales, 40, 1) = 1;
    uint64_t digest = product_run(&p, spec.m);
    product_launch(&p, spec.m);
    ck_assert(product_verify(&p, spec.m) == digest);
    product_close(&p);
}

LOOP_TEST(the_built_in_schedule_takes_them, 5) {
    static const struct {
        const char *target;
        int m;
        uint32_t flags;
        mxjit_op op;
        const char *choice;
    } cases[] = {
        {GEFORCE, 40, 0, MXJIT_GEMM, "loop=\"streamed\""},
        {B200, 20, 0, MXJIT_GEMM, "loop=\"streamed\""},
        {B200, 40, 0, MXJIT_GEMM, "loop=\"tensor\""},
        {B200, 40, MXJIT_PROBLEM_BATCH_INVARIANT, MXJIT_GEMM, "loop=\"streamed\""},
        {B200, 80, 0, MXJIT_MOE, "loader=\"threads\""},
    };
    product_spec spec = {.problem = {.op = cases[_i].op, .weights = MXJIT_MXFP4, .n = 64, .k = 128},
                         .m = cases[_i].m,
                         .exact_sizes = true};
    spec.problem.flags = cases[_i].flags;
    if (spec.problem.op == MXJIT_MOE)
        spec.problem.groups = 2, spec.problem.top_k = 1;
    product p = product_open_on(device_for(cases[_i].target), spec);
    ASSERT_CONTAINS(product_describe(&p), cases[_i].choice);
    product_run(&p, spec.m);
    product_close(&p);
}

/* tcgen05.mma may round otherwise than mma.sync does. */
TEST(a_batch_invariant_problem_keeps_to_one_instruction) {
    product_spec spec = usual_spec(test_format("{{%s}}", shapes[5].config), 7);
    spec.problem.flags = MXJIT_PROBLEM_BATCH_INVARIANT;
    mxjit_plan *plan;
    ASSERT_REFUSED(plan_spec(device_for(B200), spec, &plan), MXJIT_BAD_SCHEDULE,
                   "rules out the tensor loop");
}

/* Puts a script in the place of the toolkit's assembler, which gets its output as $4. */
static void use_ptxas(const char *script) {
    ck_assert_int_eq(test_shell(NULL,
                                "cd '%s' && mkdir -p bin && printf '#!/bin/sh\\n%s' >bin/ptxas && "
                                "chmod +x bin/ptxas",
                                test_scratch_path(""), script),
                     0);
    ck_assert_int_eq(setenv("CUDA_HOME", test_scratch_path(""), 1), 0);
}

static void restore_toolkit(const char *home) {
    ck_assert_int_eq(home ? setenv("CUDA_HOME", home, 1) : unsetenv("CUDA_HOME"), 0);
}

static const char *toolkit(void) {
    const char *home = getenv("CUDA_HOME");
    return home ? test_format("%s", home) : NULL;
}

static mxjit_device *open_uncached(mxjit_backend backend, const char *target) {
    mxjit_device_options options = {.size = sizeof options,
                                    .backend = backend,
                                    .target = target,
                                    .flags = MXJIT_DEVICE_NO_CACHE};
    mxjit_device *device;
    ASSERT_OK(mxjit_device_open(&options, &device));
    return device;
}

static const char *emit(mxjit_device *device, const mxjit_problem *problem, mxjit_code kind) {
    void *code;
    size_t bytes;
    ASSERT_OK(mxjit_emit(device, problem, NULL, 40, kind, &code, &bytes));
    const char *text = test_format("%.*s", (int)bytes, (const char *)code);
    free(code);
    return text;
}

/* The last rows' scales lie at the ends of the window and beyond them. */
LOOP_TEST(the_assembler_chooses_the_conversion_and_changes_no_bit, 4) {
    static const uint8_t extremes[] = {1, 2, 126, 127, 150, 151, 254};
    const char *home = toolkit();
    product_spec spec = {.problem = {.weights = _i % 2 ? MXJIT_NVFP4 : MXJIT_MXFP4,
                                     .y = MXJIT_F32,
                                     .n = 160,
                                     .k = 288},
                         .m = 40};
    uint64_t digests[2];
    for (int is_recent = 0; is_recent < 2; is_recent++) {
        use_ptxas(is_recent ? "echo cubin >$4" : "exit 1");
        mxjit_device *device = open_uncached(MXJIT_BACKEND_SIM, _i / 2 ? B200 : GEFORCE);
        product p = product_open_on(device, spec);
        const char *ptx = emit(device, &p.spec.problem, MXJIT_CODE_ASSEMBLY);
        ck_assert_int_eq(!!strstr(ptx, "bf16x2.e2m1x2"), is_recent);
        ck_assert_int_eq(!!strstr(ptx, ".version 9.2\n"), is_recent);
        for (int i = 0; i < MX_COUNT(extremes) && _i % 2 == 0; i++)
            memset(buffer_at(&p.scales, 48 + 16 * i, 0), extremes[i], spec.problem.k / 32);
        digests[is_recent] = product_run(&p, spec.m);
        product_close(&p);
        mxjit_device_close(device);
    }
    ck_assert(digests[0] == digests[1]);
    restore_toolkit(home);
}

TEST(a_kernel_that_fails_as_ptx_92_is_made_without_it) {
    const char *home = toolkit();
    use_ptxas("grep -q bf16x2.e2m1x2 && exit 1; echo cubin >$4");
    mxjit_device *device = open_uncached(MXJIT_BACKEND_OFFLINE, B200);
    mxjit_problem problem = {.size = sizeof problem, .weights = MXJIT_MXFP4, .n = 64, .k = 128};
    ASSERT_CONTAINS(emit(device, &problem, MXJIT_CODE_ASSEMBLY), "bf16x2.e2m1x2");
    ck_assert_str_eq(emit(device, &problem, MXJIT_CODE_BINARY), "cubin\n");
    mxjit_device_close(device);
    restore_toolkit(home);
}
