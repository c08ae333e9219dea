/* This program is linked to libmxjit_rt alone, and is told so wherever it needs the compiler. */
#include "mxjit_host.h"
#include "runtime/device/device.h"
#include "tests/support/harness.h"

LOOP_TEST(a_device_without_a_gpu_names_the_library_that_has_it, 2) {
    mxjit_device_options options = {.size = sizeof options,
                                    .backend = _i ? MXJIT_BACKEND_OFFLINE : MXJIT_BACKEND_SIM};
    mxjit_device *device;
    ASSERT_REFUSED(mxjit_device_open(&options, &device), MXJIT_NO_DEVICE, "not in libmxjit_rt");
}

TEST(a_kernel_that_is_not_stored_is_named) {
    /* A stand-in for a GPU. Each call is refused before it reaches the driver. */
    const mx_driver driver = {.backend = MXJIT_BACKEND_CUDA};
    mxjit_device gpu = {.driver = &driver, .facts = {"NVIDIA H100", "sm_90a", 132, 232448}};
    mxjit_problem problem = {.size = sizeof problem, .weights = MXJIT_MXFP4, .n = 256, .k = 512};

    mxjit_plan *plan;
    ASSERT_REFUSED(mxjit_plan_create(&gpu, &problem, NULL, &plan), MXJIT_NO_KERNEL,
                   "libmxjit_rt has no compiler");
    ASSERT_CONTAINS(mxjit_last_error(), "mxfp4");
    ASSERT_REFUSED(mxjit_supported(&gpu, &problem), MXJIT_NO_KERNEL, "libmxjit_rt has no compiler");
    void *code;
    size_t bytes;
    ASSERT_REFUSED(mxjit_emit(&gpu, &problem, NULL, 1, MXJIT_CODE_LLVM, &code, &bytes),
                   MXJIT_NO_KERNEL, "needs the compiler");
}

/* x picks the first code of each row, so the gate is 3 and up is -2. */
TEST(the_reference_evaluates_an_expression_without_the_compiler) {
    mxjit_problem problem = {.size = sizeof problem,
                             .weights = MXJIT_MXFP4,
                             .y = MXJIT_F32,
                             .n = 1,
                             .k = 32,
                             .expression = "gate^2 - min(up, 1) / 4"};
    uint16_t x[32] = {0x3f80};
    uint8_t codes[2][16] = {{0x5}, {0xc}}, scales[] = {127, 127};
    float y = 9.5F;
    mxjit_check_args args = {
        .size = sizeof args, .m = 1, .x = x, .codes = codes, .scales = scales, .y = &y};
    ASSERT_OK(mxjit_host_check(&problem, &args, NULL));
    y = 9.501F;
    ASSERT_STATUS(mxjit_host_check(&problem, &args, NULL), MXJIT_WRONG_RESULT);
}
