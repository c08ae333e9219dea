/* The checker at the sizes of real layers: it passes what truncating tensor cores give, and refuses
 * small faults, even under the smallest budget. A model stands in for the kernels. */
#include <stdlib.h>
#include <string.h>

#include "mxjit_operands.h"
#include "runtime/base/arithmetic.h"
#include "runtime/problem/groups.h"
#include "runtime/reference/check.h"
#include "tests/support/dice.h"
#include "tests/support/harness.h"
#include "tests/unit/tensor_core.h"

typedef enum { NO_FAULT, TOO_LARGE, LOST_RUN, LOST_RUN_OF_W2, LOST_GROUP, FAULTS } fault;

typedef struct {
    mxjit_problem problem;
    int64_t m;
    mxjit_operand operands[MXJIT_MAX_OPERANDS];
    int64_t rows;                       /* of y, through all its matrices */
    float *results[LOST_RUN_OF_W2 + 1]; /* a row for each row of y, or for each pair */
    mxjit_check_report report;
} model;

static mxjit_operand *operand(model *l, const char *name) {
    mxjit_operand *it = l->operands;
    while (it->name && strcmp(it->name, name) != 0)
        it++;
    return it; /* the list's end has no data */
}

static float *floats(int64_t count) {
    float *values = calloc(count, sizeof *values);
    ck_assert_ptr_nonnull(values);
    return values;
}

static model model_open(mxjit_problem problem, int64_t m) {
    model l = {.problem = {.size = sizeof problem}, .m = m, .report = {.size = sizeof l.report}};
    problem.size = sizeof problem;
    ASSERT_OK(mxjit_problem_resolve(&problem, &l.problem));
    ASSERT_OK(mxjit_problem_operands(&l.problem, m, l.operands));
    for (mxjit_operand *it = l.operands; it->name; it++)
        it->data = floats((int64_t)it->bytes / 4 + 1);
    ASSERT_OK(mxjit_host_random(&l.problem, l.operands, test_seed()));
    l.rows = mx_traits_of(problem.op)->is_batched ? m * l.problem.groups : m;
    for (int i = 0; i < MX_COUNT(l.results); i++)
        l.results[i] = floats(m * mx_rows_per_m(&l.problem) * mx_y_columns(&l.problem));
    return l;
}

static void model_close(model *l) {
    for (mxjit_operand *it = l->operands; it->name; it++)
        free(it->data);
    for (int i = 0; i < MX_COUNT(l->results); i++)
        free(l->results[i]);
}

/* ---- The model ------------------------------------------------------------------------------- */

static void decode(mxjit_type format, const uint8_t *codes, const uint8_t *scales, int64_t count,
                   float *values) {
    ASSERT_OK(mxjit_host_dequantize(&(mxjit_dequantize_args){.size = sizeof(mxjit_dequantize_args),
                                                             .format = format,
                                                             .rows = 1,
                                                             .columns = count,
                                                             .codes = codes,
                                                             .scales = scales,
                                                             .values_type = MXJIT_F32,
                                                             .values = values}));
}

static float to_e4m3(float value, int least_exponent) {
    float unit = ldexpf(1, (int)mx_max(value != 0 ? ilogbf(value) : 0, least_exponent) - 3);
    return nearbyintf(value / unit) * unit;
}

static void round_x(const mxjit_problem *p, float *x) {
    uint8_t *bytes = (uint8_t *)floats(p->k);
    ASSERT_OK(mxjit_host_convert(bytes, p->x, x, MXJIT_F32, p->k));
    ASSERT_OK(mxjit_host_convert(x, MXJIT_F32, bytes, p->x, p->k));
    if (p->acts) {
        ASSERT_OK(mxjit_host_quantize(&(mxjit_quantize_args){.size = sizeof(mxjit_quantize_args),
                                                             .format = p->acts,
                                                             .rows = 1,
                                                             .columns = p->k,
                                                             .codes = bytes,
                                                             .scales = bytes + p->k,
                                                             .values_type = MXJIT_F32,
                                                             .values = x}));
        decode(p->acts, bytes, bytes + p->k, p->k, x);
    }
    float largest = 0x1p-100F;
    for (int64_t i = 0; i < p->k; i++)
        largest = fmaxf(largest, fabsf(x[i]));
    for (int64_t i = 0; p->flags & MXJIT_PROBLEM_FP8 && i < p->k; i++)
        x[i] = to_e4m3(x[i], ilogbf(largest) - 13);
    free(bytes);
}

/* One product for one row, and the same with a run of x zeroed. Gaussian weights in MX formats lose
 * next to nothing when they are folded. */
static void multiply(model *l, int index, int64_t group, float *x, float *y, float *y_without_run) {
    mxjit_problem p = mx_product_of(&l->problem, index);
    const uint8_t *codes = operand(l, index ? "w2_codes" : "codes")->data;
    const uint8_t *scales = operand(l, index ? "w2_scales" : "scales")->data;
    bool in_fp8 = p.flags & MXJIT_PROBLEM_FP8;
    int64_t rows = mx_weight_rows(&p);
    int64_t run = p.k / 128 * 64;
    round_x(&p, x);
    float *w = floats(p.k);
    for (int64_t i = 0, row = group * rows; i < rows; i++, row++) {
        decode(p.weights, codes + row * p.k * mxjit_type_bits(p.weights) / 8,
               scales + row * p.k / p.block, p.k, w);
        y[i] = tensor_core_sum(x, w, p.k, in_fp8);
        if (y_without_run)
            y_without_run[i] = y[i] - tensor_core_sum(x + run, w + run, mx_min(p.k, 64), in_fp8);
    }
    free(w);
}

static void activate(float *sums, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        sums[i] *= sums[n + i] / (1 + expf(-sums[i]));
}

static int64_t group_of(model *l, int64_t pair) {
    const int32_t *ids = operand(l, "topk_ids")->data;
    const int32_t *counts = operand(l, "counts")->data;
    int64_t group = 0;
    while (l->problem.op == MXJIT_GROUPED && (pair -= counts[group]) >= 0)
        group++;
    return ids ? ids[pair] : l->problem.op == MXJIT_GROUPED ? group : pair / l->m;
}

static void run_pair(model *l, int64_t pair) {
    const mxjit_problem *p = &l->problem;
    int64_t at = pair * mx_y_columns(p), group = group_of(l, pair);
    float *x = floats(p->k), *h = floats(2 * p->n), *h_without_run = floats(2 * p->n);
    const uint16_t *rows = operand(l, "x")->data;
    ASSERT_OK(
        mxjit_host_convert(x, MXJIT_F32, rows + pair / mx_max(p->top_k, 1) * p->k, p->x, p->k));
    if (p->top_k) {
        multiply(l, 0, group, x, h, h_without_run);
        activate(h, p->n);
        activate(h_without_run, p->n);
        multiply(l, 1, group, h, l->results[NO_FAULT] + at, l->results[LOST_RUN_OF_W2] + at);
        multiply(l, 1, group, h_without_run, l->results[LOST_RUN] + at, NULL);
    } else {
        multiply(l, 0, group, x, l->results[NO_FAULT] + at, l->results[LOST_RUN] + at);
    }
    free(x), free(h), free(h_without_run);
}

static void run(model *l) {
    for (int64_t pair = 0; pair < l->m * mx_rows_per_m(&l->problem); pair++)
        run_pair(l, pair);
}

static float rounded_to(mxjit_type type, float value) {
    float narrow;
    ASSERT_OK(mxjit_host_convert(&narrow, type, &value, MXJIT_F32, 1));
    ASSERT_OK(mxjit_host_convert(&value, MXJIT_F32, &narrow, type, 1));
    return value;
}

/* The lost group is that of a row in the middle, which a small budget would not sample. */
static void write_y(model *l, fault which) {
    const mxjit_problem *p = &l->problem;
    const float *results = l->results[which == LOST_RUN || which == LOST_RUN_OF_W2 ? which : 0];
    const float *weights = operand(l, "topk_weights")->data;
    int64_t columns = mx_y_columns(p), choices = mx_max(p->top_k, 1);
    int64_t lost = which == LOST_GROUP ? group_of(l, l->rows / 2 * choices) : -1;
    float *y = floats(l->rows * columns);
    for (int64_t pair = 0; pair < l->rows * choices; pair++)
        for (int64_t i = group_of(l, pair) == lost ? columns : 0; i < columns; i++) {
            float term = results[pair * columns + i];
            term = p->top_k && p->y == MXJIT_BF16 ? rounded_to(p->y, term) : term;
            y[pair / choices * columns + i] +=
                (which == TOO_LARGE ? 1.02F : 1) * (weights ? weights[pair] : 1) * term;
        }
    ASSERT_OK(mxjit_host_convert(operand(l, "y")->data, p->y, y, MXJIT_F32, l->rows * columns));
    free(y);
}

static mxjit_status check(model *l, fault which, int64_t budget) {
    write_y(l, which);
    mx_arguments arguments;
    ASSERT_OK(mx_read_operands(&l->problem, MX_ALL_ROLES, 0, l->operands, &arguments));
    return mx_check_product(&l->problem, &arguments, NULL, budget, &l->report);
}

/* ---- Tests ----------------------------------------------------------------------------------- */

static const mxjit_problem paths[] = {
    {.weights = MXJIT_MXFP4},
    {.weights = MXJIT_MXFP4, .acts = MXJIT_MXFP4},
    {.weights = MXJIT_MXFP4, .acts = MXJIT_MXFP8_E4M3, .flags = MXJIT_PROBLEM_FP8},
    {.weights = MXJIT_MXFP8_E4M3, .flags = MXJIT_PROBLEM_FP8},
    {.weights = MXJIT_MXFP4, .acts = MXJIT_MXFP4, .flags = MXJIT_PROBLEM_FP8},
};

typedef struct {
    mxjit_op op;
    int groups, top_k;
    int64_t m, n, k;
} shape;

/* Real layers, with fewer experts and, in the long sums, fewer columns. */
static const shape shapes[] = {
    {MXJIT_GEMM, 1, 0, 2, 512, 131072}, {MXJIT_GROUPED, 3, 0, 3, 128, 28672},
    {MXJIT_MOE, 12, 10, 1, 128, 4096},  {MXJIT_MOE, 2, 2, 1, 2048, 7168},
    {MXJIT_BMM, 3, 0, 1, 128, 28672},   {MXJIT_MASKED, 3, 0, 1, 512, 131072},
    {MXJIT_MOE, 64, 2, 9, 128, 1024},   {MXJIT_MOE, 16, 8, 1, 256, 6144},
    {MXJIT_MOE, 16, 6, 1, 256, 4096},   {MXJIT_MOE, 16, 16, 1, 384, 3584},
    {MXJIT_MOE, 16, 8, 1, 512, 2048},
};

enum { PATHS = MX_COUNT(paths) };

/* The shape and the path of each case that runs without --full. */
static const int usual[][2] = {{0, 2}, {1, 0}, {2, 1}, {2, 3}, {3, 0}, {4, 3}, {6, 4}};

static model open_shape(shape s, int path, mxjit_type y) {
    mxjit_problem problem = paths[path];
    problem.op = s.op, problem.groups = s.groups, problem.top_k = s.top_k;
    problem.n = s.n, problem.k = s.k, problem.y = y;
    /* Where h is FP4 and the FP8 path makes it noisy, fewer tokens may hide 2%. */
    bool is_noisiest = s.top_k && problem.acts == MXJIT_MXFP4 && problem.flags;
    return model_open(problem, is_noisiest ? mx_max(s.m, 12) : s.m);
}

LOOP_TEST(small_faults_fail_and_right_results_pass,
          test_options.full ? MX_COUNT(shapes) * PATHS : MX_COUNT(usual)) {
    static const mxjit_type types[] = {MXJIT_BF16, MXJIT_F32, MXJIT_BF16, MXJIT_F16};
    int index = test_options.full ? _i : usual[_i][0] * PATHS + usual[_i][1];
    model l = open_shape(shapes[index / PATHS], index % PATHS, types[_i % MX_COUNT(types)]);
    run(&l);
    ASSERT_OK(check(&l, NO_FAULT, 1));
    for (fault which = TOO_LARGE; which < FAULTS; which++)
        if (which != LOST_RUN_OF_W2 || l.problem.top_k)
            ck_assert_msg(check(&l, which, 1) == MXJIT_WRONG_RESULT,
                          "fault %d reached only %.2f of the limit", which, l.report.worst);
    model_close(&l);
}

static void clear_signs(model *l, const char *name) {
    const mxjit_operand *it = operand(l, name);
    uint8_t *bytes = it->data;
    uint8_t mask = mxjit_type_bits(l->problem.weights) == 4 ? 0x77 : 0x7F;
    for (size_t i = 0; i < it->bytes; i++)
        bytes[i] &= name[0] != 'x' ? mask : i % 2 ? 0x7F : 0xFF;
}

/* Each of these makes errors add up that would cancel on Gaussian data. */
typedef enum {
    ONE_SIGN,
    WITH_OUTLIERS,
    UP_AND_DOWN,
    ALTERNATING,
    CONSTANT,
    SAME_ROWS,
    POSITIVE_W2,
    PATTERNS
} pattern;

static void impose(model *l, pattern which) {
    int64_t k = l->problem.k;
    uint16_t *x = operand(l, "x")->data;
    if (which < SAME_ROWS) {
        clear_signs(l, "x");
        clear_signs(l, "codes");
    }
    if (which != SAME_ROWS)
        clear_signs(l, "w2_codes");
    for (int64_t i = 0; i < l->m * k; i++) {
        bool is_negative =
            which == UP_AND_DOWN ? i % k >= k / 2 : which == ALTERNATING && i / 64 % 2;
        x[i] |= is_negative << 15;
        x[i] += which == WITH_OUTLIERS && i % (k / 8) == 0 ? 10 << 7 : 0;
        x[i] = which == CONSTANT ? 0x3FF0 : x[i];
    }
    for (const char *const *name = (const char *const[]){"codes", "scales", NULL}; *name; name++) {
        const mxjit_operand *it = operand(l, *name);
        uint8_t *bytes = it->data;
        size_t period = which == CONSTANT ? 1 : (size_t)it->shape[it->rank - 1];
        for (size_t i = period; (which == CONSTANT || which == SAME_ROWS) && i < it->bytes; i++)
            bytes[i] = bytes[i - period];
    }
}

LOOP_TEST(right_results_pass_on_structured_data, 4 * PATTERNS * PATHS) {
    static const shape small[] = {{MXJIT_GEMM, 1, 0, 1, 64, 28672},
                                  {MXJIT_GEMM, 1, 0, 20, 70, 256},
                                  {MXJIT_MOE, 2, 3, 6, 64, 512},
                                  {MXJIT_MOE, 2, 2, 2, 544, 128}};
    model l = open_shape(small[_i / PATHS / PATTERNS], _i % PATHS, MXJIT_F32);
    impose(&l, _i / PATHS % PATTERNS);
    run(&l);
    ASSERT_OK(check(&l, NO_FAULT, 0));
    model_close(&l);
}

/* Few samples give chance the most room. */
LOOP_TEST(right_results_pass_at_small_sizes, PATHS) {
    dice d = {test_seed()};
    for (int turn = 0; turn < (test_options.full ? 100 : 6); turn++) {
        shape s = {MXJIT_GEMM, 1, 0, .m = dice_between(&d, 1, 4)};
        s.k = 32 * dice_between(&d, 1, 24);
        s.n = dice_between(&d, 1, 96);
        if (turn % 2) {
            s.op = MXJIT_MOE;
            s.groups = dice_between(&d, 1, 3);
            s.top_k = dice_between(&d, 1, 3);
            s.n = mx_round_up(s.n, 32);
        }
        model l = open_shape(s, _i, DICE_PICK(&d, MXJIT_F32, MXJIT_BF16));
        ASSERT_OK(mxjit_host_random(&l.problem, l.operands, dice_bits(&d)));
        run(&l);
        ASSERT_OK(check(&l, NO_FAULT, 0));
        model_close(&l);
    }
}
