/* A pack of format 1, from the first release. If these fail, mend the runtime and not the pack. */
#include <string.h>

#include "mxjit_pack.h"
#include "mxjit_workload.h"
#include "tests/ops/product.h"

static const mxjit_problem gemm = {.size = sizeof gemm,
                                   .weights = MXJIT_NVFP4,
                                   .bias = MXJIT_BF16,
                                   .global_scale = MXJIT_GLOBAL_SCALE_TENSOR,
                                   .n = 80,
                                   .k = 256};

static const mxjit_problem moe = {.size = sizeof moe,
                                  .op = MXJIT_MOE,
                                  .weights = MXJIT_MXFP4,
                                  .groups = 3,
                                  .top_k = 2,
                                  .n = 64,
                                  .k = 64,
                                  .max_m = 8};

static mxjit_device *open_with_pack(int compute_units) {
    mxjit_device_info usual = {.size = sizeof usual};
    ASSERT_OK(mxjit_device_describe(shared_device(0), &usual));
    if (strcmp(usual.target, "sm_90a") != 0)
        test_skip("the pack is for sm_90a");
    mxjit_device_options options = {.size = sizeof options,
                                    .backend = test_options.backend,
                                    .flags = MXJIT_DEVICE_NO_JIT,
                                    .compute_units = compute_units,
                                    .pack = test_program_path("version_1.pack")};
    mxjit_device *device;
    ASSERT_OK(mxjit_device_open(&options, &device));
    return device;
}

TEST(every_entry_can_be_followed) {
    mxjit_pack *pack;
    ASSERT_OK(mxjit_pack_open(test_program_path("version_1.pack"), &pack));
    ck_assert_uint_eq(mxjit_pack_count(pack), 4);
    ASSERT_OK(mxjit_pack_verify(pack));
    mxjit_pack_close(pack);
}

static void check(mxjit_device *device, const mxjit_problem *problem, int64_t most) {
    mxjit_plan *plan;
    mxjit_workload *workload;
    ASSERT_OK(mxjit_plan_create(device, problem, NULL, &plan));
    ASSERT_OK(mxjit_workload_create(plan, most, &workload));
    ASSERT_OK(mxjit_workload_check(workload, plan, 1, NULL));
    ASSERT_OK(mxjit_workload_check(workload, plan, most, NULL));
    mxjit_workload_destroy(workload);
    mxjit_plan_destroy(plan);
}

LOOP_TEST(it_runs_on_any_number_of_compute_units, 2) {
    mxjit_device *device = open_with_pack(_i ? 3 : 0);
    check(device, &gemm, 70);
    check(device, &moe, 8);
    mxjit_device_close(device);
}

/* They admit their successor before they wait, which the simulator faults in an early launch. */
TEST(its_kernels_never_start_before_the_previous_one_has_ended) {
    mxjit_device *device = open_with_pack(0);
    product_spec spec = {.problem = gemm, .launch_flags = MXJIT_LAUNCH_CONSTANT_WEIGHTS};
    for (spec.m = 7; spec.m <= 70; spec.m *= 10) {
        product p = product_open_on(device, spec);
        product_run(&p, spec.m);
        product_close(&p);
    }
    check(device, &moe, 8); /* whose kernels were compiled to take the weights for constant */
    mxjit_device_close(device);
}

TEST(its_weights_are_never_misread_by_fresh_kernels) {
    mxjit_device *device = open_with_pack(0);
    product_spec spec = {.problem = gemm, .m = 5};
    product old = product_open_on(device, spec);
    product_run(&old, spec.m);
    product fresh = product_open(spec);
    product_upload(&fresh);
    fresh.weights = old.weights;
    mxjit_gemm_args args = product_gemm_args(&fresh, spec.m);
    ASSERT_REFUSED(mxjit_gemm(fresh.plan, &args), MXJIT_INVALID_ARGUMENT, "another build");
    product_close(&fresh);
    product_close(&old);
    mxjit_device_close(device);
}
