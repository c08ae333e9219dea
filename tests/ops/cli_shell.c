/* Running the built programs as a user would. */
#include "tests/ops/cli_shell.h"

#include <stdio.h>
#include <string.h>

outcome shell_in(const char *environment, const char *command) {
    outcome result;
    result.status = test_shell(&result.out, "cd '%s' && MXJIT_CACHE_DIR=cache %s '%s'/%s 2>stderr",
                               test_scratch_path(""), environment, test_program_path(""), command);
    result.err = read_text("stderr");
    return result;
}

static const char *with_device(const char *command) {
    return test_format("mxjit %s --device %s", command, test_options.device);
}

outcome on_device(const char *command) {
    return shell_in("", with_device(command));
}

outcome sabotaged(const char *how, const char *command) {
    return shell_in(test_format("ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 "
                                "LD_PRELOAD='%s' SABOTAGE='%s'",
                                test_program_path("../mock/libsabotage.so"), how),
                    with_device(command));
}

json_t *report_of(outcome result) {
    ASSERT_EXIT(result, 0);
    json_t *report = json_loads(result.out, 0, NULL);
    ck_assert_msg(report, "not JSON: %s", result.out);
    return report;
}

void write_text(const char *name, const char *text) {
    FILE *file = fopen(test_scratch_path(name), "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

const char *read_text(const char *name) {
    const char *text;
    ck_assert_int_eq(test_shell(&text, "cat '%s'", test_scratch_path(name)), 0);
    return text;
}

int occurrences(const char *text, const char *part) {
    int count = 0;
    for (text = strstr(text, part); text; text = strstr(text + 1, part))
        count++;
    return count;
}

mxjit_tensor tensor_of(const char *name, const char *dtype, int64_t rows, int64_t columns,
                       const void *data, size_t bytes) {
    return (mxjit_tensor){sizeof(mxjit_tensor), name, dtype, columns ? 2 : 1,
                          {rows, columns},      data, bytes};
}
