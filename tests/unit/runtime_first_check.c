/* The first check of unproven kernels. The simulator stands for a GPU, behind a driver that counts
 * launches and can spoil them. */
#include <stdlib.h>
#include <string.h>

#include "mxjit_quantize.h"
#include "runtime/launch/plan.h"
#include "simulator/simulator.h"
#include "tests/support/harness.h"

static int launches;
static int first_spoilt;
static const char *spoilt_loop;
static void *spoilt_functions[MX_MAX_KERNELS];
static int spoilt_count;
static int64_t last_blocks;

static mxjit_status load(void *self, const mx_kernel *kernel, void **function) {
    mxjit_status status = mx_simulator_driver.load(self, kernel, function);
    for (int i = 0; i < spoilt_count; i++) /* an unloaded kernel's address may come again */
        spoilt_functions[i] = spoilt_functions[i] == *function ? NULL : spoilt_functions[i];
    /* A layer's first product must run, since later kernels count on its wait for the sort. */
    if (spoilt_loop && strstr(kernel->schedule, spoilt_loop) && !strstr(kernel->name, "w13"))
        spoilt_functions[spoilt_count++] = *function;
    return status;
}

/* A spoilt launch lacks its last block, or else all of them. */
static mxjit_status launch(void *self, const mx_launch *wanted) {
    mx_launch changed = *wanted;
    changed.blocks -= ++launches >= first_spoilt;
    for (int i = 0; i < spoilt_count; i++)
        changed.blocks = wanted->function == spoilt_functions[i] ? 0 : changed.blocks;
    last_blocks = wanted->blocks;
    return changed.blocks ? mx_simulator_driver.launch(self, &changed) : MXJIT_OK;
}

static mxjit_device *open_gpu(const char *target, uint32_t flags) {
    static mx_driver driver;
    driver = mx_simulator_driver;
    driver.launch = launch;
    driver.load = load;
    launches = spoilt_count = 0;
    spoilt_loop = NULL;
    first_spoilt = INT32_MAX;
    mxjit_device_options options = {.size = sizeof options,
                                    .backend = MXJIT_BACKEND_SIM,
                                    .target = target,
                                    .cache_dir = test_scratch_path("cache"),
                                    .flags = flags};
    mxjit_device *device;
    ASSERT_OK(mxjit_device_open(&options, &device));
    device->driver = &driver;
    if (device->first_checks.policy == MX_CHECK_NONE)
        device->first_checks.policy = MX_CHECK_UNPROVEN;
    return device;
}

static mxjit_status plan_and_drop(mxjit_device *device, mxjit_problem problem) {
    mxjit_plan *plan;
    problem.size = sizeof problem;
    mxjit_status status = mxjit_plan_create(device, &problem, NULL, &plan);
    ck_assert((status == MXJIT_OK) == (plan != NULL));
    mxjit_plan_destroy(plan);
    return status;
}

#define SMALL_GEMM .weights = MXJIT_MXFP4, .n = 200, .k = 64
#define SMALL_CAST .op = MXJIT_QUANTIZE, .x = MXJIT_BF16, .acts = MXJIT_MXFP4

TEST(each_unproven_kernel_is_checked_once) {
    mxjit_device *device = open_gpu("gfx942", 0);
    ASSERT_OK(plan_and_drop(device, (mxjit_problem){SMALL_GEMM, .max_m = 16}));
    ck_assert_int_eq(launches, 2); /* the repack, and the product */
    ASSERT_OK(plan_and_drop(device, (mxjit_problem){SMALL_GEMM, .max_m = 9}));
    ck_assert_int_eq(launches, 2);
    ASSERT_OK(plan_and_drop(device, (mxjit_problem){SMALL_GEMM, .max_m = 32}));
    ck_assert_int_eq(launches, 4);
    mxjit_device_close(device);
}

TEST(a_proven_target_is_checked_only_on_request) {
    for (int asked = 0; asked < 2; asked++) {
        mxjit_device *device = open_gpu("sm_90a", asked ? MXJIT_DEVICE_CHECK_KERNELS : 0);
        ASSERT_OK(plan_and_drop(device, (mxjit_problem){SMALL_GEMM, .max_m = 8}));
        ck_assert_int_eq(launches, asked ? 2 : 0);
        mxjit_device_close(device);
    }
}

static const struct {
    mxjit_problem problem;
    int launch;
} spoilt[] = {
    {{SMALL_GEMM, .max_m = 8}, 2},
    {{SMALL_GEMM, .min_m = 1 << 20, .max_m = 1 << 21}, 2},
    {{SMALL_GEMM, .op = MXJIT_BMM, .groups = 2, .max_m = 8}, 2},
    {{.op = MXJIT_QUANTIZE,
      .x = MXJIT_BF16,
      .acts = MXJIT_MXFP4,
      .rounding = MXJIT_ROUND_STOCHASTIC,
      .quantize_flags = MXJIT_QUANTIZE_COLUMNWISE | MXJIT_QUANTIZE_HADAMARD},
     1},
    {{.op = MXJIT_DEQUANTIZE, .x = MXJIT_NVFP4, .y = MXJIT_F32}, 1},
    {{SMALL_CAST, .flags = MXJIT_PROBLEM_GATHER}, 1},
    {{SMALL_CAST, .activation = MXJIT_ACTIVATION_SILU}, 1},
    {{SMALL_CAST, .activation = MXJIT_ACTIVATION_RELU2, .flags = MXJIT_PROBLEM_BACKWARD}, 1},
};

/* The second device has only stored kernels, and must learn from them that they are unproven. */
LOOP_TEST(a_wrong_kernel_gives_no_plan, sizeof spoilt / sizeof *spoilt) {
    mxjit_device *device = open_gpu("sm_120a", 0);
    ASSERT_OK(plan_and_drop(device, spoilt[_i].problem));
    mxjit_device_close(device);

    device = open_gpu("sm_120a", MXJIT_DEVICE_NO_JIT);
    for (int attempt = 0; attempt < 2; attempt++) {
        first_spoilt = launches + spoilt[_i].launch;
        ASSERT_REFUSED(plan_and_drop(device, spoilt[_i].problem), MXJIT_WRONG_RESULT,
                       "did not pass its first check");
    }
    mxjit_device_close(device);
}

static const char *loop_at(const mxjit_plan *plan, int index) {
    mxjit_kernel_info info = {.size = sizeof info};
    ASSERT_OK(mxjit_plan_kernel(plan, index, &info));
    return info.schedule;
}

/* The built-in schedule has only the specialized loop for so many tokens. */
LOOP_TEST(a_wrong_loop_gives_way_to_another, 2) {
    mxjit_device *device = open_gpu("sm_90a", MXJIT_DEVICE_CHECK_KERNELS);
    mxjit_problem problem = {.size = sizeof problem, SMALL_GEMM, .min_m = 300, .max_m = 300};
    if (_i)
        problem.op = MXJIT_MOE, problem.groups = 2, problem.top_k = 1, problem.n = 64;
    spoilt_loop = "specialized";
    mxjit_plan *plan;
    ASSERT_OK(mxjit_plan_create(device, &problem, NULL, &plan));
    ASSERT_CONTAINS(loop_at(plan, 0), "pipelined");
    mxjit_plan_destroy(plan);

    spoilt_loop = NULL; /* the cache has not kept the replacement in the usual program's place */
    ASSERT_OK(mxjit_plan_create(device, &problem, NULL, &plan));
    ASSERT_CONTAINS(loop_at(plan, 0), "specialized");
    mxjit_plan_destroy(plan);
    mxjit_device_close(device);
}

LOOP_TEST(blackwells_loops_give_way_in_their_order, 2) {
    static const char *const loops[] = {"tensor", "streamed", "pipelined"};
    mxjit_device *device = open_gpu(_i ? "sm_120a" : "sm_100a", 0);
    mxjit_problem problem = {.size = sizeof problem, SMALL_GEMM, .min_m = 40, .max_m = 40};
    spoilt_loop = loops[_i];
    mxjit_plan *plan;
    ASSERT_OK(mxjit_plan_create(device, &problem, NULL, &plan));
    ck_assert_int_gt(spoilt_count, 0);
    ASSERT_CONTAINS(loop_at(plan, 0), loops[_i + 1]);
    mxjit_plan_destroy(plan);
    mxjit_device_close(device);
}

TEST(a_schedule_of_the_callers_gives_way_only_to_its_own_candidates) {
    mxjit_device *device = open_gpu("sm_90a", MXJIT_DEVICE_CHECK_KERNELS);
    mxjit_problem problem = {.size = sizeof problem, SMALL_GEMM, .max_m = 16};
    mxjit_plan_options options = {
        .size = sizeof options,
        .schedule =
            "local function of(loop, stages)\n"
            "  return {loop=loop, tile_m=16, tile_n=64, warps=4, stages=stages} end\n"
            "return function(problem)\n"
            "  if problem.m <= 8 then return of('direct', 2) end\n"
            "  return {of('specialized', 2), of('specialized', 3), of('pipelined', 2)} end"};
    mxjit_plan *plan;
    spoilt_loop = "direct";
    ASSERT_REFUSED(mxjit_plan_create(device, &problem, &options, &plan), MXJIT_WRONG_RESULT,
                   "did not pass its first check");
    mxjit_device_close(device);

    device = open_gpu("sm_90a", MXJIT_DEVICE_CHECK_KERNELS);
    spoilt_loop = "specialized";
    ASSERT_OK(mxjit_plan_create(device, &problem, &options, &plan));
    ASSERT_CONTAINS(loop_at(plan, 0), "direct");
    ASSERT_CONTAINS(loop_at(plan, 1), "pipelined");
    mxjit_plan_destroy(plan);
    mxjit_device_close(device);
}

TEST(blocks_take_many_tiles_in_the_check_of_a_large_m) {
    mxjit_device *device = open_gpu("sm_90a", MXJIT_DEVICE_CHECK_KERNELS);
    mxjit_problem problem = {.size = sizeof problem, SMALL_GEMM, .min_m = 4096, .max_m = 4096};
    mxjit_plan_options options = {
        .size = sizeof options,
        .schedule = "return function() return {loop='specialized', tile_m=32, tile_n=64, warps=4, "
                    "stages=2} end"};
    mxjit_plan *plan;
    ASSERT_OK(mxjit_plan_create(device, &problem, &options, &plan));
    ck_assert_int_lt(last_blocks, 10); /* for 20 tiles */
    mxjit_plan_destroy(plan);
    mxjit_device_close(device);
}
