/* The first check of unproven kernels. The simulator stands for a GPU, behind a driver that counts
 * launches and can spoil them. */
#include <stdlib.h>

#include "mxjit_quantize.h"
#include "runtime/launch/plan.h"
#include "simulator/simulator.h"
#include "tests/support/harness.h"

static int launches;
static int first_spoilt;

/* A spoilt launch lacks its last block, or else all of them. */
static mxjit_status launch(void *self, const mx_launch *wanted) {
    mx_launch changed = *wanted;
    changed.blocks -= ++launches >= first_spoilt;
    return changed.blocks ? mx_simulator_driver.launch(self, &changed) : MXJIT_OK;
}

static mxjit_device *open_gpu(const char *target, uint32_t flags) {
    static mx_driver driver;
    driver = mx_simulator_driver;
    driver.launch = launch;
    launches = 0;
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
