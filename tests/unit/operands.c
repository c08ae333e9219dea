/* Operands by name: what is listed, and which lists are refused. */
#include <stdlib.h>
#include <string.h>

#include "mxjit_operands.h"
#include "runtime/base/arithmetic.h"
#include "tests/support/harness.h"

#define PROBLEM(...) {sizeof(mxjit_problem), .n = 128, .k = 256, __VA_ARGS__}

static const struct {
    mxjit_problem problem;
    const char *listed; /* for M = 5 */
} listings[] = {
    {PROBLEM(.weights = MXJIT_MXFP6_E2M3, .x = MXJIT_NVFP4, .bias = MXJIT_F16),
     " x u8 5 128, x_scales u8 5 16, codes u8 128 192, scales u8 128 8, bias f16 128,"
     " x_global_scale f32 1, y bf16 5 128,"},
    {PROBLEM(.op = MXJIT_BMM, .weights = MXJIT_MXFP4, .groups = 3, .y = MXJIT_F32,
             .global_scale = MXJIT_GLOBAL_SCALE_COLUMN, .flags = MXJIT_PROBLEM_Y_SCALE),
     " x bf16 3 5 256, y_scale f32 1, codes u8 3 128 128, scales u8 3 128 8, global_scale f32 128,"
     " y f32 3 5 128,"},
    {PROBLEM(.op = MXJIT_MASKED, .weights = MXJIT_MXFP4, .groups = 3, .x = MXJIT_E4M3,
             .acts_block = 128, .flags = MXJIT_PROBLEM_FP8),
     " x u8 3 5 256, x_scales f32 3 5 2, counts i32 3, codes u8 3 128 128, scales u8 3 128 8,"
     " y bf16 3 5 128,"},
    {PROBLEM(.op = MXJIT_MOE, .weights = MXJIT_NVFP4, .groups = 3, .top_k = 2,
             .global_scale = MXJIT_GLOBAL_SCALE_HALF),
     " x bf16 5 256, topk_ids i32 5 2, topk_weights f32 5 2, codes u8 3 256 128, scales u8 3 256 "
     "16,"
     " global_scale f32 3 2, w2_codes u8 3 256 64, w2_scales u8 3 256 8, w2_global_scale f32 3,"
     " y bf16 5 256,"},
};

static void list_with_memory(const mxjit_problem *problem, mxjit_operand *operands) {
    ASSERT_OK(mxjit_problem_operands(problem, 5, operands));
    for (; operands->name; operands++)
        operands->data = malloc(operands->bytes);
}

static void free_operands(const mxjit_operand *operands) {
    for (; operands->name; operands++)
        free(operands->data);
}

LOOP_TEST(what_is_listed_is_enough_to_run, MX_COUNT(listings)) {
    const mxjit_problem *problem = &listings[_i].problem;
    mxjit_operand operands[MXJIT_MAX_OPERANDS];
    list_with_memory(problem, operands);
    const char *text = "";
    for (const mxjit_operand *one = operands; one->name; one++) {
        text = test_format("%s %s %s", text, one->name, one->dtype);
        for (int i = 0; i < mx_min(one->rank, MXJIT_OPERAND_RANK); i++)
            text = test_format("%s %d%s", text, (int)one->shape[i], i + 1 < one->rank ? "" : ",");
    }
    ck_assert_str_eq(text, listings[_i].listed);

    ASSERT_OK(mxjit_host_random(problem, operands, 1));
    ASSERT_OK(mxjit_host_launch(problem, operands));
    ASSERT_OK(mxjit_host_check_operands(problem, operands, NULL, NULL));
    ASSERT_OK(mxjit_host_random(problem, operands, 2));
    ASSERT_REFUSED(mxjit_host_check_operands(problem, operands, NULL, NULL), MXJIT_WRONG_RESULT,
                   "elements are wrong");
    free_operands(operands);
}

#define REFUSES(change, words)                                                                     \
    do {                                                                                           \
        memcpy(a, sound, sizeof a);                                                                \
        (change);                                                                                  \
        ASSERT_REFUSED(mxjit_host_launch(problem, a), MXJIT_INVALID_ARGUMENT, words);              \
    } while (0)

TEST(a_list_that_does_not_fit_is_refused_by_name) {
    enum { X, X_SCALES, COUNTS, Y = 5, END };
    const mxjit_problem *problem = &listings[2].problem;
    mxjit_operand sound[MXJIT_MAX_OPERANDS] = {0}, a[MXJIT_MAX_OPERANDS];
    list_with_memory(problem, sound);
    REFUSES(a[X].dtype = "e5m2", "x is e5m2 [3, 5, 256], but must be u8 [3, 5, 256]");
    REFUSES(a[X].rank = 4, "x is u8 [3, 5, 256, ...]");
    REFUSES(a[X].shape[1] = -1, "M is -1");
    REFUSES(a[X].strides[1] = 0, "x has strides [1280, 0, 1]");
    REFUSES(a[Y].shape[1] = 4, "y is bf16 [3, 4, 128], but must be bf16 [3, 5, 128]");
    REFUSES(a[Y].data = a[X].data, "y overlaps x");
    REFUSES(a[X_SCALES].strides[2] = 2, "dense rows, or as f32 dense columns");
    REFUSES(a[COUNTS].strides[0] = 2, "counts has strides [2], but must be contiguous");
    REFUSES(a[COUNTS].data = NULL, "counts is a null pointer");
    REFUSES(a[COUNTS].name = "count", "the problem needs counts");
    REFUSES(a[END] = a[COUNTS], "counts is given twice");
    REFUSES((a[END] = a[COUNTS], a[END].name = "bias"), "takes no bias");
    free_operands(sound);
}
