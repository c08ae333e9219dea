#ifndef MX_BINARIES_SHELL_H
#define MX_BINARIES_SHELL_H

#include "tests/support/harness.h"

/* Runs in the scratch folder, and must succeed. */
static inline const char *output_of(const char *command) {
    const char *output;
    int status = test_shell(&output, "cd '%s' && { %s; } 2>&1", test_scratch_path(""), command);
    ck_assert_msg(status == 0, "%s failed: %.2000s", command, output);
    return output;
}

#endif
