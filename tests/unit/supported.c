/* mxjit_supported and planning give the same answer. */
#include "runtime/base/arithmetic.h"
#include "runtime/device/device.h"
#include "tests/support/harness.h"

#define COLUMNWISE_F32                                                                             \
    {.op = MXJIT_QUANTIZE,                                                                         \
     .x = MXJIT_F32,                                                                               \
     .acts = MXJIT_MXFP8_E4M3,                                                                     \
     .acts_block = 128,                                                                            \
     .quantize_flags = MXJIT_QUANTIZE_COLUMNWISE}

static const struct {
    const char *target;
    int shared_bytes; /* in place of the device's own */
    mxjit_problem problem;
    bool is_served;
} cases[] = {
    {"gfx942", 0, COLUMNWISE_F32, true},
    {"sm_80", 48 * 1024, COLUMNWISE_F32, false},
    {"sm_80",
     1024,
     {.weights = MXJIT_MXFP4, .n = 256, .k = 256, .min_m = 512, .max_m = 512},
     false},
};

/* Planning also checks the kernels that it makes against the host. */
LOOP_TEST(they_agree_where_shared_memory_is_short, MX_COUNT(cases)) {
    mxjit_device_options options = {.size = sizeof options,
                                    .backend = MXJIT_BACKEND_SIM,
                                    .target = cases[_i].target,
                                    .flags = MXJIT_DEVICE_NO_CACHE | MXJIT_DEVICE_CHECK_KERNELS};
    mxjit_device *device;
    ASSERT_OK(mxjit_device_open(&options, &device));
    if (cases[_i].shared_bytes)
        device->facts.shared_bytes = cases[_i].shared_bytes;
    mxjit_problem problem = cases[_i].problem;
    problem.size = sizeof problem;
    mxjit_status answer = mxjit_supported(device, &problem);
    ck_assert_int_eq(device->compiled, 0);
    mxjit_plan *plan;
    ck_assert_int_eq(mxjit_plan_create(device, &problem, NULL, &plan), answer);
    ck_assert_int_eq(answer == MXJIT_OK, cases[_i].is_served);
    mxjit_plan_destroy(plan);
    mxjit_device_close(device);
}
