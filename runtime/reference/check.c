/* Checking a product against its reference, or writing the reference out: which elements are
 * visited, and what is reported. */
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/casts.h"
#include "runtime/problem/problem.h"
#include "runtime/reference/acts.h"
#include "runtime/reference/arguments.h"
#include "runtime/reference/check_groups.h"
#include "runtime/reference/folding.h"
#include "runtime/reference/reference.h"
#include "runtime/reference/tolerance.h"

typedef struct {
    mxjit_problem problem;
    mxjit_check_args args;
    void *result; /* if set, y is written here and not compared */
    mx_operands operands;
    void *rounded_x;      /* if the activations are quantized */
    void *folded_weights; /* on the FP8 path */
    mx_float_type y_type;
    mx_float_type bias_type;
    mx_selection region; /* of the pass in progress */
    bool only_non_finite;
    pthread_mutex_t lock; /* over the report */
    mxjit_check_report report;
} checker;

mxjit_status mx_given_as_declared(const char *name, const void *given, bool declared) {
    if (declared && !given)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s is NULL, but the problem has one", name);
    if (!declared && given)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s is given, but the problem has none", name);
    return MXJIT_OK;
}

static mxjit_status resolve_operands(checker *job) {
    const mxjit_problem *problem = &job->problem;
    mxjit_check_args *args = &job->args;
    MX_TRY(mx_given_as_declared("x_scales", args->x_scales, mx_x_is_codes(problem)));
    MX_TRY(mx_given_as_declared("x_global_scale", args->x_global_scale,
                                mx_has_x_global_scale(problem)));
    MX_TRY(mx_given_as_declared("y_before", args->y_before,
                                problem->flags & MXJIT_PROBLEM_ACCUMULATE));
    if (problem->acts) {
        MX_TRY(mx_host_round_x(problem, args, &job->rounded_x));
        args->x = job->rounded_x;
        args->x_stride = 0;
    }
    MX_TRY(mx_resolve_rows("x", args->x, args->m, problem->k, &args->x_stride));
    MX_TRY(mx_resolve_rows("y", args->y, args->m, problem->n, &args->y_stride));
    MX_TRY(mx_given_as_declared("global_scale", args->global_scale, problem->global_scale));
    MX_TRY(mx_given_as_declared("bias", args->bias, problem->bias));

    mx_operands *operands = &job->operands;
    operands->x = args->x;
    operands->x_stride = args->x_stride;
    operands->weights = (mx_scaled_matrix){
        mx_format_of(problem->weights),
        problem->block,
        problem->n,
        problem->k,
        args->codes,
        args->codes_stride,
        args->scales,
        args->scales_stride,
        MXJIT_LAYOUT_LINEAR,
        MXJIT_LAYOUT_LINEAR,
    };
    MX_TRY(mx_resolve_scaled_matrix(&operands->weights));
    if (problem->flags & MXJIT_PROBLEM_FP8) {
        mx_fold_x(job->rounded_x, args->m, problem->k);
        MX_TRY(mx_fold_weights(&operands->weights, &job->folded_weights));
    }
    mx_reference_prepare(operands);
    MX_TRY(mx_float_type_of(mx_compute_type(problem), "x", &operands->x_type));
    MX_TRY(mx_float_type_of(problem->y, "y", &job->y_type));
    return args->bias ? mx_float_type_of(problem->bias, "bias", &job->bias_type) : MXJIT_OK;
}

static float element_of(const mx_float_type *type, const void *array, int64_t index) {
    float value;
    mx_read_floats(type, &value, array, index, 1);
    return value;
}

static float y_at(const checker *job, int64_t row, int64_t column) {
    return element_of(&job->y_type, job->args.y, row * job->args.y_stride + column);
}

static double global_scale_at(const checker *job, int64_t column) {
    switch (job->problem.global_scale) {
    case MXJIT_GLOBAL_SCALE_TENSOR: return job->args.global_scale[0];
    case MXJIT_GLOBAL_SCALE_COLUMN: return job->args.global_scale[column];
    default: return 1;
    }
}

/* The order is total, so the report does not depend on which thread came first. */
static bool names_better_element(const mxjit_check_report *a, const mxjit_check_report *b) {
    if (!a->checked || !b->checked)
        return a->checked;
    if ((a->wrong > 0) != (b->wrong > 0))
        return a->wrong > 0;
    if (!a->wrong && a->worst != b->worst)
        return a->worst > b->worst;
    return a->row != b->row ? a->row < b->row : a->column < b->column;
}

void mx_report_merge(mxjit_check_report *total, const mxjit_check_report *part) {
    mxjit_check_report merged = names_better_element(part, total) ? *part : *total;
    merged.checked = total->checked + part->checked;
    merged.wrong = total->wrong + part->wrong;
    merged.worst = fmax(total->worst, part->worst);
    *total = merged;
}

static void compare_tile(checker *job, mx_selection tile) {
    mx_row_sums sums[MX_REFERENCE_ROWS];
    mx_reference_sums(&job->operands, tile, sums);
    mxjit_check_report report = {0};
    for (int j = 0; j < tile.column_count; j++) {
        int64_t column = tile.columns[j];
        mx_exact_element exact = {
            .k = job->problem.k,
            .in_fp8 = job->problem.flags & MXJIT_PROBLEM_FP8,
            .accumulates = job->args.y_before != NULL,
            .global_scale = global_scale_at(job, column) *
                            (job->args.x_global_scale ? *job->args.x_global_scale : 1),
            .bias = job->args.bias ? element_of(&job->bias_type, job->args.bias, column) : 0,
        };
        for (int i = 0; i < tile.row_count; i++) {
            exact.sum = sums[i].sum[j];
            exact.magnitude = sums[i].magnitude[j];
            exact.runs = sums[i].runs[j];
            if (job->args.y_before)
                exact.before = job->args.y_before[tile.rows[i] * job->args.y_stride + column];
            if (job->result) {
                float value = (float)mx_exact_value(&exact);
                mx_write_floats(&job->y_type, job->result,
                                tile.rows[i] * job->args.y_stride + column, &value, 1);
                continue;
            }
            float got = y_at(job, tile.rows[i], column);
            double share = mx_share_of_bound(&exact, &job->y_type, got);
            mx_report_merge(&report, &(mxjit_check_report){.checked = 1,
                                                           .wrong = share > 1,
                                                           .worst = share,
                                                           .row = tile.rows[i],
                                                           .column = column,
                                                           .got = got,
                                                           .expected = mx_exact_value(&exact)});
        }
    }
    pthread_mutex_lock(&job->lock);
    mx_report_merge(&job->report, &report);
    pthread_mutex_unlock(&job->lock);
}

/* Reads the columns between the tile's too, which keeps the reads long; they must be rising. */
static bool is_all_finite(const checker *job, mx_selection tile) {
    enum { PIECE = 2 * MX_REFERENCE_COLUMNS };
    int64_t end = tile.columns[tile.column_count - 1] + 1;
    bool finite = true;
    for (int i = 0; i < tile.row_count; i++)
        for (int64_t first = tile.columns[0]; first < end; first += PIECE) {
            float values[PIECE];
            int64_t count = mx_min(PIECE, end - first);
            mx_read_floats(&job->y_type, values, job->args.y,
                           tile.rows[i] * job->args.y_stride + first, count);
            for (int j = 0; j < count; j++)
                finite &= isfinite(values[j]) != 0;
        }
    return finite;
}

static void check_tile(void *context, int64_t index) {
    checker *job = context;
    mx_selection region = job->region;
    int64_t across = mx_ceil_div(region.column_count, MX_REFERENCE_COLUMNS);
    int64_t row = index / across * MX_REFERENCE_ROWS;
    int64_t column = index % across * MX_REFERENCE_COLUMNS;
    mx_selection tile = {
        region.rows + row,
        (int)mx_min(MX_REFERENCE_ROWS, region.row_count - row),
        region.columns + column,
        (int)mx_min(MX_REFERENCE_COLUMNS, region.column_count - column),
    };
    if (!job->only_non_finite || !is_all_finite(job, tile))
        compare_tile(job, tile);
}

static void check_region(checker *job, mx_selection region) {
    job->region = region;
    int64_t tiles = mx_ceil_div(region.row_count, MX_REFERENCE_ROWS) *
                    mx_ceil_div(region.column_count, MX_REFERENCE_COLUMNS);
    mx_parallel_for(tiles, 256 * job->problem.k, check_tile, job);
}

/* The samples are the two ends, and one from each stretch between, at an offset that falls into
 * step with no tile size. */
static int64_t sample_position(int64_t sample, int64_t samples, int64_t count) {
    int64_t start = sample * count / samples;
    int64_t length = (sample + 1) * count / samples - start;
    uint32_t golden_fraction = (uint32_t)sample * 0x9e3779b9U;
    return sample == samples - 1 ? count - 1 : start + (golden_fraction * length >> 32);
}

/* Lists 0 .. count - 1 with the samples in front, both parts rising. */
static void put_samples_first(int32_t *order, int count, int samples) {
    int taken = 0;
    for (int i = 0; i < count; i++)
        if (i == sample_position(taken, samples, count))
            order[taken++] = i;
        else
            order[samples + i - taken] = i;
}

/* Half of the budget goes to whole rows, and half to whole columns. */
static int sample_count(const checker *job, int64_t count) {
    double products = (double)job->args.m * (double)job->problem.n * (double)job->problem.k;
    double share = job->args.budget ? (double)job->args.budget / products : 1;
    return (int)(share >= 1 ? count
                            : mx_min(mx_max((int64_t)(share / 2 * (double)count), 2), count));
}

static void check_samples(checker *job, int32_t *rows, int32_t *columns) {
    int m = (int)job->args.m;
    int n = (int)job->problem.n;
    int whole_rows = sample_count(job, m);
    int whole_columns = sample_count(job, n);
    put_samples_first(rows, m, whole_rows);
    put_samples_first(columns, n, whole_columns);

    const int32_t *other_rows = rows + whole_rows;
    check_region(job, (mx_selection){rows, whole_rows, columns, n});
    check_region(job, (mx_selection){other_rows, m - whole_rows, columns, whole_columns});
    /* A y that was never written would cost a full check here, and has failed already. */
    job->only_non_finite = true;
    if (!job->report.wrong)
        check_region(job, (mx_selection){other_rows, m - whole_rows, columns + whole_columns,
                                         n - whole_columns});
}

static mxjit_status check_product(checker *job) {
    MX_TRY(mx_check_operands(&job->problem, &job->args, job->result));
    if (job->problem.op != MXJIT_GEMM)
        return mx_check_groups(&job->problem, &job->args, job->result, &job->report);
    MX_TRY(resolve_operands(job));
    int32_t *rows = calloc(job->args.m, sizeof *rows);
    int32_t *columns = calloc(job->problem.n, sizeof *columns);
    mxjit_status status = rows && columns ? MXJIT_OK : MX_OUT_OF_MEMORY();
    if (status == MXJIT_OK)
        check_samples(job, rows, columns);
    free(rows);
    free(columns);
    return status;
}

static mxjit_status run(checker *job, const mxjit_problem *problem) {
    MX_TRY(mx_problem_resolve(problem, &job->problem));
    if (job->args.m < 0 || job->args.m > MX_MAX_M)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "M is %" PRId64 ", but must be from 0 to %" PRId64,
                       job->args.m, MX_MAX_M);
    if (job->args.budget < 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the budget is negative");
    if (mx_is_cast(&job->problem))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the problem is not a product");
    mxjit_status status = job->args.m > 0 ? check_product(job) : MXJIT_OK;
    free(job->rounded_x);
    free(job->folded_weights);
    return status;
}

mxjit_status mxjit_host_product(const mxjit_problem *problem, const mxjit_check_args *args,
                                void *y) {
    checker job = {.result = y, .lock = PTHREAD_MUTEX_INITIALIZER};
    MX_TRY(MX_SIZED_READ(mxjit_check_args, args, &job.args));
    job.args.y = y;
    job.args.budget = 0;
    return run(&job, problem);
}

mxjit_status mxjit_host_check(const mxjit_problem *problem, const mxjit_check_args *args,
                              mxjit_check_report *report) {
    checker job = {.lock = PTHREAD_MUTEX_INITIALIZER};
    MX_TRY(MX_SIZED_READ(mxjit_check_args, args, &job.args));
    MX_TRY(run(&job, problem));

    const mxjit_check_report *found = &job.report;
    if (report)
        MX_TRY(MX_SIZED_WRITE(mxjit_check_report, report, found));
    if (found->wrong)
        return MX_FAIL(MXJIT_WRONG_RESULT,
                       "%" PRId64 " of %" PRId64 " elements are wrong, by up to %.3g times the "
                       "bound; the first is y[%" PRId64 "][%" PRId64 "] = %.9g, expected %.9g",
                       found->wrong, found->checked, found->worst, found->row, found->column,
                       found->got, found->expected);
    return MXJIT_OK;
}
