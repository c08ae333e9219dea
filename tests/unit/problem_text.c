/* The text by which packs know a problem. Released packs hold these very strings. */
#include "runtime/problem/fields.h"

#include <math.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/plan/manifest.h"
#include "runtime/problem/problem.h"
#include "runtime/problem/text.h"
#include "tests/support/harness.h"

#define PROBLEM(...) {.size = sizeof(mxjit_problem), .n = 64, .k = 128, __VA_ARGS__}

static const struct {
    mxjit_problem problem;
    const char *line;
} cases[] = {
    {PROBLEM(.weights = MXJIT_MXFP4), "gemm { weights = \"mxfp4\", n = 64, k = 128 }"},
    {PROBLEM(.weights = MXJIT_MXFP4, .block = 32, .x = MXJIT_BF16, .y = MXJIT_BF16, .groups = 1,
             .min_m = 1, .max_m = MX_MAX_M),
     "gemm { weights = \"mxfp4\", n = 64, k = 128 }"},
    {PROBLEM(.weights = MXJIT_NVFP4, .block = 32, .x = MXJIT_F16, .y = MXJIT_BF16,
             .bias = MXJIT_F32, .global_scale = MXJIT_GLOBAL_SCALE_COLUMN, .min_m = 2, .max_m = 9,
             .flags = MXJIT_PROBLEM_UNALIGNED | MXJIT_PROBLEM_BATCH_INVARIANT),
     "gemm { weights = \"nvfp4\", block = 32, x = \"f16\", y = \"bf16\", bias = \"f32\", "
     "global_scale = \"column\", n = 64, k = 128, unaligned = true, batch_invariant = true, "
     "min_m = 2, max_m = 9 }"},
    {PROBLEM(.op = MXJIT_BMM, .weights = MXJIT_MXFP6_E3M2, .acts = MXJIT_MXFP8_E4M3,
             .acts_block = 64, .scale_rule = MXJIT_SCALE_RCEIL, .groups = 3,
             .flags = MXJIT_PROBLEM_Y_SCALE),
     "bmm { weights = \"mxfp6_e3m2\", n = 64, k = 128, acts = \"mxfp8_e4m3\", acts_block = 64, "
     "scale_rule = \"rceil\", groups = 3, y_scale = true }"},
    {PROBLEM(.op = MXJIT_MOE, .weights = MXJIT_MXFP4, .groups = 8, .top_k = 2,
             .activation = MXJIT_ACTIVATION_SWIGLU_OAI, .gate = MXJIT_GATE_INTERLEAVED,
             .swiglu_limit = 7.1F, .flags = MXJIT_PROBLEM_WEIGHT_ON_INPUT),
     "moe { weights = \"mxfp4\", n = 64, k = 128, groups = 8, top_k = 2, activation = "
     "\"swigluoai\", gate = \"interleaved\", swiglu_limit = 7.0999999, weight_on_input = true }"},
    {PROBLEM(.op = MXJIT_GROUPED, .weights = MXJIT_MXFP4, .groups = 2,
             .activation = MXJIT_ACTIVATION_SWIGLU_OAI, .swiglu_limit = INFINITY),
     "grouped { weights = \"mxfp4\", n = 64, k = 128, groups = 2, activation = \"swigluoai\", "
     "swiglu_limit = math.huge }"},
    {PROBLEM(.op = MXJIT_MASKED, .weights = MXJIT_MXFP4, .groups = 2, .gate = MXJIT_GATE_NONE),
     "masked { weights = \"mxfp4\", n = 64, k = 128, groups = 2 }"},
    {PROBLEM(.weights = MXJIT_MXFP4, .x = MXJIT_MXFP4, .y = MXJIT_F32,
             .flags = MXJIT_PROBLEM_ACCUMULATE),
     "gemm { weights = \"mxfp4\", x = \"mxfp4\", y = \"f32\", n = 64, k = 128, accumulate = true "
     "}"},
    {{.size = sizeof(mxjit_problem),
      .op = MXJIT_QUANTIZE,
      .x = MXJIT_F32,
      .acts = MXJIT_MXFP4,
      .rounding = MXJIT_ROUND_STOCHASTIC,
      .quantize_flags =
          MXJIT_QUANTIZE_COLUMNWISE | MXJIT_QUANTIZE_HADAMARD | MXJIT_QUANTIZE_PLAIN_ZEROS},
     "quantize { x = \"f32\", acts = \"mxfp4\", rounding = \"stochastic\", columnwise = true, "
     "hadamard = true, plain_zeros = true }"},
    {{.size = sizeof(mxjit_problem), .op = MXJIT_DEQUANTIZE, .x = MXJIT_NVFP4, .y = MXJIT_F16},
     "dequantize { x = \"nvfp4\", y = \"f16\" }"},
    {PROBLEM(.op = MXJIT_GROUPED, .weights = MXJIT_MXFP4, .x = MXJIT_MXFP4, .groups = 2,
             .flags = MXJIT_PROBLEM_PADDED),
     "grouped { weights = \"mxfp4\", x = \"mxfp4\", n = 64, k = 128, groups = 2, padded = true }"},
    {{.size = sizeof(mxjit_problem),
      .op = MXJIT_QUANTIZE,
      .x = MXJIT_BF16,
      .acts = MXJIT_MXFP4,
      .activation = MXJIT_ACTIVATION_GELU,
      .gate = MXJIT_GATE_SECOND,
      .flags = MXJIT_PROBLEM_GATHER | MXJIT_PROBLEM_BACKWARD},
     "quantize { x = \"bf16\", acts = \"mxfp4\", activation = \"gelu\", gate = \"second\", "
     "gather = true, backward = true }"},
};

static const char *line_of(const mxjit_problem *problem) {
    mxjit_problem resolved;
    char line[MX_PROBLEM_LINE_BYTES];
    ASSERT_OK(mx_problem_resolve(problem, &resolved));
    ASSERT_OK(mx_problem_line(&resolved, line));
    return test_format("%s", line);
}

LOOP_TEST(a_line_never_changes_and_reads_back, MX_COUNT(cases)) {
    ck_assert_str_eq(line_of(&cases[_i].problem), cases[_i].line);
    mxjit_manifest *manifest;
    ASSERT_OK(mxjit_manifest_create(&manifest));
    ASSERT_OK(mxjit_manifest_add_script(manifest, cases[_i].line, "line", NULL));
    ck_assert_int_eq(manifest->count, 1);
    ck_assert_str_eq(line_of(&manifest->items[0].problem), cases[_i].line);
    mxjit_manifest_destroy(manifest);
}

TEST(fields_that_came_later_leave_a_problem_as_it_was) {
    mxjit_problem older = cases[0].problem;
    older.size = offsetof(mxjit_problem, min_m);
    ck_assert_str_eq(line_of(&older), cases[0].line);
}

static bool is_in_range_of_m(size_t byte) {
    return byte >= offsetof(mxjit_problem, min_m) &&
           byte < offsetof(mxjit_problem, max_m) + sizeof(int64_t);
}

/* If this fails, a new field needs its row in mx_problem_fields. A new flag is refused without. */
TEST(every_byte_of_a_problem_has_a_row) {
    mxjit_problem covered = {0};
    memset(covered.expression, 1, sizeof covered.expression); /* part of the activation's row */
    for (const mxjit_field *field = mx_problem_fields; field->name; field++)
        memset((char *)&covered + field->offset, 1, field->kind == MXJIT_FIELD_INT64 ? 8 : 4);
    for (size_t byte = offsetof(mxjit_problem, weights); byte < sizeof covered; byte++)
        ck_assert_msg(((char *)&covered)[byte], "no row has byte %zu", byte);
}

TEST(every_field_and_flag_changes_the_description) {
    mxjit_problem problem = {.op = MXJIT_DEQUANTIZE};
    char before[MX_PROBLEM_TEXT_BYTES], after[MX_PROBLEM_TEXT_BYTES];
    for (const mxjit_field *field = mx_problem_fields; field->name; field++) {
        mx_problem_describe(&problem, before);
        bool is_named = field->kind == MXJIT_FIELD_CHOICE || field->kind == MXJIT_FIELD_ACTIVATION;
        mx_field_set(field, &problem, is_named ? 1 : MX_MAX_M);
        mx_problem_describe(&problem, after);
        ck_assert_msg((strcmp(before, after) == 0) == is_in_range_of_m(field->offset), "%s: %s",
                      field->name, after);
    }
    /* There is room for an expression, and for longer names. */
    ck_assert_uint_lt(strlen(after) + MXJIT_EXPRESSION_BYTES + 64, MX_PROBLEM_TEXT_BYTES);
}

LOOP_TEST(no_two_problems_share_a_line_or_a_description, MX_COUNT(cases)) {
    mxjit_problem base;
    char base_text[MX_PROBLEM_TEXT_BYTES], text[MX_PROBLEM_TEXT_BYTES];
    ASSERT_OK(mx_problem_resolve(&cases[_i].problem, &base));
    mx_problem_describe(&base, base_text);
    int variants = 0;
    for (size_t bit = 8 * offsetof(mxjit_problem, op); bit < 8 * sizeof base; bit++) {
        mxjit_problem changed = base;
        unsigned char *byte = (unsigned char *)&changed + bit / 8;
        unsigned char flipped = *byte ^= 1 << bit % 8;
        if (mx_problem_resolve(&changed, &changed) != MXJIT_OK || *byte != flipped)
            continue;
        if (base.swiglu_limit == 0 && signbit(changed.swiglu_limit))
            continue;
        mx_problem_describe(&changed, text);
        ck_assert_int_eq(strcmp(text, base_text) == 0, is_in_range_of_m(bit / 8));
        ck_assert_str_ne(line_of(&changed), cases[_i].line);
        variants++;
    }
    ck_assert_int_gt(variants, 2);
}

static const struct {
    const char *script;
    const char *complaint;
} mistakes[] = {
    {"\ngemm { wieghts = 'mxfp4' }", "m.lua:2: a problem has no field 'wieghts'; did you mean 'we"},
    {"gemm { weights = 'mxpf4' }", "m.lua:1: weights has no value 'mxpf4'; did you mean"},
    {"gemm { n = 1.5 }", "n takes a whole number"},
    {"gemm { n = 0/0 }", "n takes a whole number"},
    {"gemm { unaligned = 1 }", "unaligned takes a boolean, not a number"},
    {"gemm { 'mxfp4' }", "only named fields"},
    {"gemm 'mxfp4'", "gemm takes a table"},
    {"\n\ngemm { weights = 'mxfp4', n = 8, k = 40 }", "m.lua:3: K is 40"},
    {"return { { weights = 'mxfp4', n = 8, k = 32 } }", "m.lua names no problem"},
    {"gemm {", "m.lua:1:"},
};

LOOP_TEST(a_mistake_in_a_manifest_gets_its_line_and_reason, MX_COUNT(mistakes)) {
    mxjit_manifest *manifest;
    ASSERT_OK(mxjit_manifest_create(&manifest));
    ASSERT_REFUSED(mxjit_manifest_add_script(manifest, mistakes[_i].script, "m.lua", NULL),
                   MXJIT_BAD_FILE, mistakes[_i].complaint);
    mxjit_manifest_destroy(manifest);
}

TEST(ranges_of_m_that_touch_are_joined) {
    mxjit_manifest *manifest;
    ASSERT_OK(mxjit_manifest_create(&manifest));
    ASSERT_OK(mxjit_manifest_add_script(
        manifest,
        "for _, m in ipairs { 1, 3, 9, 2, 3 } do\n"
        "    gemm { weights = 'mxfp4', n = 8, k = 32, min_m = m, max_m = m }\n"
        "end",
        "m.lua", NULL));
    ck_assert_int_eq(manifest->count, 2);
    const mx_manifest_item *items = manifest->items;
    ck_assert(items[0].problem.min_m == 9 && items[0].problem.max_m == 9);
    ck_assert(items[1].problem.min_m == 1 && items[1].problem.max_m == 3);
    mxjit_manifest_destroy(manifest);
}
