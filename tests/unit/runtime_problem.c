/* Problems: their defaults, their refusals, and callers built for other releases. */
#include <string.h>

#include "runtime/base/sized.h"
#include "runtime/problem/problem.h"
#include "runtime/problem/text.h"
#include "tests/unit/runtime_fixture.h"

TEST(defaults_are_filled_in) {
    mxjit_problem given = {.size = sizeof given, .weights = MXJIT_NVFP4, .n = 1, .k = 16};
    mxjit_problem problem;
    ASSERT_OK(mx_problem_resolve(&given, &problem));
    char text[MX_PROBLEM_TEXT_BYTES];
    mx_problem_describe(&problem, text);
    ck_assert_str_eq(text, "gemm weights=nvfp4 block=16 x=bf16 y=bf16 n=1 k=16 groups=1");
    ck_assert_int_eq(problem.min_m, 1);
    ck_assert_int_eq(problem.max_m, MX_MAX_M);

    given.x = MXJIT_F16;
    given.n = MX_MAX_N;
    ASSERT_OK(mx_problem_resolve(&given, &problem));
    ck_assert_int_eq(problem.y, MXJIT_F16);
    ck_assert_int_eq(problem.max_m, 32768);
}

#define REFUSES(change, status, words)                                                             \
    do {                                                                                           \
        mxjit_problem p = sample_problem();                                                        \
        (change);                                                                                  \
        ASSERT_REFUSED(mx_problem_resolve(&p, &p), status, words);                                 \
    } while (0)

TEST(bad_types_are_refused_by_name) {
    REFUSES(p.op = (mxjit_op)7, MXJIT_INVALID_ARGUMENT, "7 names no op");
    REFUSES(p.weights = MXJIT_NONE, MXJIT_INVALID_ARGUMENT, "the weights must be a block-scaled");
    REFUSES(p.weights = MXJIT_BF16, MXJIT_INVALID_ARGUMENT, "not bf16");
    REFUSES(p.x = MXJIT_F32, MXJIT_INVALID_ARGUMENT, "x must have 16 bits");
    REFUSES(p.y = MXJIT_MXFP4, MXJIT_INVALID_ARGUMENT, "y must be a plain float");
    REFUSES(p.bias = (mxjit_type)9, MXJIT_INVALID_ARGUMENT, "9 names no type");
    REFUSES(p.global_scale = (mxjit_global_scale)4, MXJIT_INVALID_ARGUMENT, "global scale");
    REFUSES(p.flags = 0x60001, MXJIT_INVALID_ARGUMENT, "unknown flags 0x60000");
}

TEST(bad_shapes_are_refused_by_name) {
    REFUSES(p.block = 8, MXJIT_INVALID_ARGUMENT, "the block is 8");
    REFUSES(p.block = 48, MXJIT_INVALID_ARGUMENT, "the block is 48");
    REFUSES(p.block = 256, MXJIT_INVALID_ARGUMENT, "the block is 256");
    REFUSES(p.n = 0, MXJIT_INVALID_ARGUMENT, "N is 0");
    REFUSES(p.k = -32, MXJIT_INVALID_ARGUMENT, "K is -32");
    REFUSES(p.k = 720, MXJIT_INVALID_ARGUMENT, "720, which is not a multiple of the block of 32");
    REFUSES(p.n = MX_MAX_N + 1, MXJIT_UNSUPPORTED, "over the limit of 4194304");
    REFUSES(p.k = MX_MAX_K + 32, MXJIT_UNSUPPORTED, "over the limit of 4194304");
    REFUSES(p.min_m = -1, MXJIT_INVALID_ARGUMENT, "min_m is -1");
    REFUSES(p.max_m = -1, MXJIT_INVALID_ARGUMENT, "max_m is -1");
    REFUSES(p.min_m = p.max_m + 1, MXJIT_INVALID_ARGUMENT, "above max_m");
    REFUSES(p.max_m = MX_MAX_M + 1, MXJIT_UNSUPPORTED, "over the limit of 16777216");
    REFUSES((p.n = MX_MAX_N, p.max_m = 32769), MXJIT_UNSUPPORTED, "over the limit of 32768");
}

TEST(a_size_that_no_release_had_is_refused) {
    REFUSES(p.size = 0, MXJIT_INVALID_ARGUMENT, "set it to sizeof(mxjit_problem)");
    REFUSES(p.size = sizeof(void *), MXJIT_INVALID_ARGUMENT, "size is 8");
    REFUSES(p.size -= 3, MXJIT_INVALID_ARGUMENT, "sizeof");
    REFUSES(p.size = 1 << 20, MXJIT_INVALID_ARGUMENT, "sizeof");
    mxjit_problem problem;
    ASSERT_REFUSED(mx_problem_resolve(NULL, &problem), MXJIT_INVALID_ARGUMENT, "null");
}

TEST(an_older_caller_gets_defaults_for_what_it_lacks) {
    mxjit_problem older = sample_problem();
    older.size = offsetof(mxjit_problem, max_m);
    mxjit_problem problem;
    ASSERT_OK(mx_problem_resolve(&older, &problem));
    ck_assert_uint_eq(problem.size, sizeof problem);
    ck_assert_int_eq(problem.max_m, MX_MAX_M);
}

TEST(a_newer_caller_may_not_set_what_we_lack) {
    struct {
        mxjit_problem known;
        int64_t batch;
    } newer = {sample_problem(), 0};
    newer.known.size = sizeof newer;
    mxjit_problem problem;
    ASSERT_OK(mx_problem_resolve(&newer.known, &problem));
    newer.batch = INT64_MIN;
    ASSERT_REFUSED(mx_problem_resolve(&newer.known, &problem), MXJIT_UNSUPPORTED, "does not know");
}

TEST(answers_fit_the_callers_struct) {
    const size_t ours[3] = {sizeof ours, 1, 2};
    size_t older[3] = {2 * sizeof(size_t), 9, 9};
    ASSERT_OK(mx_sized_write("answer", older, ours, sizeof ours));
    ck_assert(older[0] == 2 * sizeof(size_t) && older[1] == 1 && older[2] == 9);
    size_t newer[4] = {sizeof newer, 9, 9, 9};
    ASSERT_OK(mx_sized_write("answer", newer, ours, sizeof ours));
    ck_assert(newer[0] == sizeof newer && newer[1] == 1 && newer[2] == 2 && newer[3] == 0);
}
