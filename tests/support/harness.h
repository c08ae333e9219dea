/* The test harness, on top of Check. A test registers itself:
 *
 *     TEST(an_empty_product_writes_nothing) { ck_assert_int_eq(...); }
 *     LOOP_TEST(every_format_round_trips, MX_COUNT(formats)) { ... formats[_i] ... }
 *
 * Its full name, which filters match, is "file.name". Each test and each turn of a loop runs in a
 * process of its own, unless --no-fork is given, so it must undo what it does to the process. */
#ifndef MX_HARNESS_H
#define MX_HARNESS_H

#include <check.h>
#include <stdbool.h>
#include <stdint.h>

#include "mxjit.h"

typedef struct {
    mxjit_backend backend; /* --device */
    const char *device;    /* its name */
    const char *target;    /* NULL for the device's own */
    const char *vectors;   /* NULL if not given; see test_vector_path */
    const char *model;     /* NULL if not given; see test_model_path */
    uint64_t seed;
    bool full; /* longer sweeps */
} test_settings;

extern test_settings test_options;

#define TEST(name) LOOP_TEST(name, 1)

/* The body runs for each `_i` in [0, turns). `turns` may read test_options. */
#define LOOP_TEST(name, turns)                                                                     \
    static void test_body_##name(int _i);                                                          \
    static int test_turns_##name(void) {                                                           \
        return (int)(turns);                                                                       \
    }                                                                                              \
    __attribute__((constructor)) static void test_register_##name(void) {                          \
        static test_case test = {#name, __FILE__, __LINE__, test_body_##name, test_turns_##name};  \
        test_register(&test);                                                                      \
    }                                                                                              \
    static void test_body_##name(int _i __attribute__((unused)))

/* Fails the test, with the library's own explanation, unless the call returns `expected`. */
#define ASSERT_STATUS(call, expected)                                                              \
    do {                                                                                           \
        mxjit_status asserted_status = (call);                                                     \
        ck_assert_msg(asserted_status == (expected), "%s gave status %d, not %s: %s", #call,       \
                      (int)asserted_status, #expected, mxjit_last_error());                        \
    } while (0)

#define ASSERT_OK(call) ASSERT_STATUS(call, MXJIT_OK)

#define ASSERT_CONTAINS(text, part) test_assert_contains(text, part, __FILE__, __LINE__)

/* The call fails with `expected`, and the explanation contains `part`. */
#define ASSERT_REFUSED(call, expected, part)                                                       \
    do {                                                                                           \
        ASSERT_STATUS(call, expected);                                                             \
        ASSERT_CONTAINS(mxjit_last_error(), part);                                                 \
    } while (0)

/* Ends the running test, which is reported and counted as skipped. */
_Noreturn void test_skip(const char *reason);

/* A seed that depends on --seed, the running test and its turn, and on nothing else. */
uint64_t test_seed(void);

/* The strings that the following return live until the test ends. */

__attribute__((format(printf, 1, 2))) char *test_format(const char *format, ...);

/* A file under --vectors ("" for the folder itself), and the --model file. Both skip the test
 * if the option was not given. */
const char *test_vector_path(const char *name);
const char *test_model_path(void);

/* A name in a folder that is empty when the test starts ("" for the folder itself). */
const char *test_scratch_path(const char *name);

/* A name in the folder of the built programs: "mxjit", "../lib/libmxjit_rt.so". */
const char *test_program_path(const char *name);

/* Runs a shell command and returns its exit status. `output`, which may be NULL, gets what it
 * printed on stdout. */
__attribute__((format(printf, 2, 3))) int test_shell(const char **output, const char *format, ...);

/* ---- For the macros and the runner ---- */

typedef struct {
    const char *name;
    const char *file;
    int line;
    void (*body)(int turn);
    int (*turns)(void);
} test_case;

void test_register(const test_case *test);
void test_assert_contains(const char *text, const char *part, const char *file, int line);

/* Runs one turn with its scratch folder under `root`. Returns why it skipped, or NULL. */
const char *test_run(const test_case *test, int turn, const char *root);

#endif
