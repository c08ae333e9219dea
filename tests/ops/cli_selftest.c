/* mxjit selftest. */
#include <string.h>

#include "tests/ops/cli_shell.h"

TEST(every_case_passes) {
    const char *target = test_options.target ? test_options.target : "sm_80";
    const char *only = test_options.full ? "" : "--only mxfp6_e2m3";
    outcome result = on_device(test_format("selftest --target %s %s", target, only));
    ck_assert_msg(result.status == 0, "%s%s", result.out, result.err);
    ASSERT_CONTAINS(result.out, target);
    ASSERT_CONTAINS(result.out, "\ndequantize mxfp6_e2m3 ");
    ASSERT_CONTAINS(result.out, " passed, 0 failed\n");
}

TEST(a_failure_is_reported_with_its_reason) {
    outcome result = on_device("selftest --only masked --no-jit --json");
    ck_assert_int_eq(result.status, 1);
    ASSERT_CONTAINS(result.out, "forbids compiling");
    ck_assert_int_eq(on_device("selftest --only nothing").status, 2);
}
