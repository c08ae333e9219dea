/* Which elements of y are computed, and what is reported. */
#include "runtime/reference/check.h"

#include <fenv.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/problem/casts.h"
#include "runtime/problem/problem.h"
#include "runtime/reference/verdict.h"

typedef struct {
    mx_host_call call;
    void *result; /* if set, y is written here and not compared */
    int64_t budget;
    mx_batch whole_rows;
    mx_batch other_rows;          /* in the sampled columns only */
    float *floats;                /* one row of y */
    bool has_met[MX_MAX_EXPERTS]; /* by a sampled token */
    mx_verdict verdict;
} checker;

static void read_y(const checker *job, int64_t row) {
    const mx_host_call *call = &job->call;
    mx_read_floats(&call->y_type, job->floats,
                   (const char *)call->args.of[MX_IN_Y].data + mx_y_offset(call, row), 0,
                   mx_y_columns(&call->problem));
}

/* ---- Results --------------------------------------------------------------------------------- */

static void compare_row(checker *job, const mx_batch *b, int slot) {
    read_y(job, b->rows[slot]);
    mx_judge_row(&job->verdict, b, slot, job->floats);
}

static void write_row(checker *job, const mx_batch *b, int slot) {
    for (int64_t i = 0; i < b->column_count; i++)
        job->floats[i] = (float)b->expected[slot * b->column_count + i].value;
    char *row = (char *)job->result + mx_y_offset(&job->call, b->rows[slot]);
    mx_write_floats(&job->call.y_type, row, 0, job->floats, b->column_count);
}

static mxjit_status finish_batch(checker *job, mx_batch *b) {
    MX_TRY(mx_batch_compute(b));
    for (int slot = 0; slot < b->row_count; slot++)
        (job->result ? write_row : compare_row)(job, b, slot);
    b->row_count = b->pair_count = 0;
    return MXJIT_OK;
}

/* ---- Sampling -------------------------------------------------------------------------------- */

enum { FEWEST_ROWS = 2, FEWEST_NOISY_ROWS = 12, FEWEST_COLUMNS = 8 };

/* The samples are the two ends, and one from each stretch between, at an offset that falls into
 * step with no tile size. */
static int64_t sample_position(int64_t sample, int64_t samples, int64_t count) {
    int64_t start = sample * count / samples;
    int64_t length = (sample + 1) * count / samples - start;
    uint32_t golden_fraction = (uint32_t)sample * 0x9e3779b9U;
    return sample == samples - 1 ? count - 1 : start + (golden_fraction * length >> 32);
}

/* Half of the budget goes to whole rows, and half to whole columns. In a MoE layer a column would
 * cost nearly as much as all of y, so there it all goes to rows. */
static int64_t sample_count(const checker *job, int64_t all_rows, int64_t count, int fewest) {
    const mxjit_problem *problem = &job->call.problem;
    double weights = (double)(mx_weight_rows(problem) + (problem->top_k ? problem->n : 0)) *
                     (double)problem->k * (double)mx_max(problem->top_k, 1);
    double budget = (double)job->budget;
    double share = budget > 0 ? budget / ((double)all_rows * weights) : 1;
    if (share >= 1)
        return count;
    return mx_min(mx_max((int64_t)(share / (problem->top_k ? 1 : 2) * (double)count), fewest),
                  count);
}

typedef struct {
    int64_t begin;
    int64_t end;
} span;

/* A group's rows, given where those of the one before ended. All tokens count as one group. */
static span rows_of(const mx_host_call *call, int group, int64_t previous_end) {
    int64_t m = call->args.m;
    bool is_batched = mx_traits_of(call->problem.op)->is_batched || call->problem.segments;
    int64_t begin = is_batched
                        ? group * m
                        : mx_min(mx_round_up(previous_end, mx_group_step(&call->problem)), m);
    int64_t room = is_batched ? m : m - begin;
    const int32_t *counts = call->args.of[MX_IN_COUNTS].data;
    return (span){begin, begin + (counts ? mx_min(mx_max(counts[group], 0), room) : room)};
}

/* Each segment counts as a group. */
static int64_t count_groups(const mx_host_call *call) {
    return mx_max(call->problem.groups, call->problem.segments);
}

static int64_t count_rows(const mx_host_call *call) {
    int64_t count = 0;
    span rows = {0};
    for (int group = 0; group < count_groups(call); group++) {
        rows = rows_of(call, group, rows.end);
        count += rows.end - rows.begin;
    }
    return count;
}

static bool is_finite_row(const checker *job, int64_t row) {
    read_y(job, row);
    bool finite = true;
    for (int64_t i = 0; i < job->whole_rows.column_count; i++)
        finite &= isfinite(job->floats[i]) != 0;
    return finite;
}

/* Whatever the budget, every expert that has a token is checked through one. */
static bool meets_new_expert(checker *job, int64_t token) {
    bool is_new = false;
    for (int j = 0; j < job->call.problem.top_k; j++) {
        int expert = mx_expert_of(&job->call, token, j);
        if (expert >= 0 && !job->has_met[expert])
            is_new = job->has_met[expert] = true;
    }
    return is_new;
}

/* NULL if the row goes unchecked. */
static mx_batch *batch_for(checker *job, int64_t row, bool is_sample) {
    /* A y that was never written would cost a full check here, but soon fails. */
    if (meets_new_expert(job, row) || is_sample ||
        (!job->verdict.report.wrong && !is_finite_row(job, row)))
        return &job->whole_rows;
    return job->call.problem.top_k ? NULL : &job->other_rows;
}

/* The FP8 path's noise flips codes of h, and that cancels between tokens but not within a row. */
static int fewest_rows(const mxjit_problem *problem) {
    bool is_noisy = problem->top_k && problem->acts && problem->flags & MXJIT_PROBLEM_FP8;
    return is_noisy ? FEWEST_NOISY_ROWS : FEWEST_ROWS;
}

static mxjit_status check_rows(checker *job, int64_t all_rows) {
    int64_t samples = sample_count(job, all_rows, all_rows, fewest_rows(&job->call.problem));
    int64_t seen = 0;
    int64_t taken = 0;
    span rows = {0};
    for (int group = 0; group < count_groups(&job->call); group++) {
        rows = rows_of(&job->call, group, rows.end);
        for (int64_t row = rows.begin; row < rows.end; row++) {
            bool is_sample = seen++ == sample_position(taken, samples, all_rows);
            taken += is_sample;
            mx_batch *b = batch_for(job, row, is_sample);
            if (b)
                mx_batch_add(b, row, group);
            if (b && b->row_count == b->capacity)
                MX_TRY(finish_batch(job, b));
        }
    }
    MX_TRY(finish_batch(job, &job->whole_rows));
    return finish_batch(job, &job->other_rows);
}

static mxjit_status check_with(checker *job, int32_t *columns) {
    int64_t all_rows = count_rows(&job->call);
    int64_t width = mx_y_columns(&job->call.problem);
    int64_t samples = sample_count(job, all_rows, width, FEWEST_COLUMNS);
    for (int64_t i = 0; i < samples; i++)
        columns[i] = (int32_t)sample_position(i, samples, width);
    MX_TRY(mx_batch_open(&job->call, NULL, width, &job->whole_rows));
    MX_TRY(mx_batch_open(&job->call, columns, samples, &job->other_rows));
    return check_rows(job, all_rows);
}

static mxjit_status take_arguments(mx_host_call *call, bool writes_y) {
    mx_regions regions = {0};
    if (!call->y_before != !(call->problem.flags & MXJIT_PROBLEM_ACCUMULATE))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "y_before must be given exactly if the problem accumulates");
    MX_TRY(mx_take_arguments(&call->problem, MX_ALL_ROLES, &call->args, &regions, call->inputs));
    const mx_region *y = &regions.of[regions.count - 1];
    if (call->y_before && call->y_before != call->args.of[MX_IN_Y].data) {
        mx_region *before = &regions.of[regions.count++];
        *before = *y;
        before->name = "y_before";
        before->address = (uintptr_t)call->y_before;
    }
    return writes_y ? mx_region_check_apart(y, regions.of, regions.count) : MXJIT_OK;
}

static mxjit_status check_product(checker *job) {
    mx_host_call *call = &job->call;
    MX_TRY(take_arguments(call, job->result));
    MX_TRY(mx_float_type_of(call->problem.y, "y", &call->y_type));
    for (int i = 0; i < mx_traits_of(call->problem.op)->products; i++)
        MX_TRY(mx_host_product_open(&call->problem, i, call->inputs, &call->products[i]));

    size_t width = (size_t)mx_y_columns(&call->problem);
    int32_t *columns = calloc(width, sizeof *columns);
    job->floats = calloc(width, sizeof *job->floats);
    fenv_t callers; /* who may flush subnormals, or round another way */
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    mxjit_status status = columns && job->floats ? check_with(job, columns) : MX_OUT_OF_MEMORY();
    fesetenv(&callers);
    mx_batch_close(&job->whole_rows);
    mx_batch_close(&job->other_rows);
    free(job->floats);
    free(columns);
    return status;
}

static mxjit_status run(checker *job, const mxjit_problem *problem) {
    MX_TRY(mx_problem_resolve(problem, &job->call.problem));
    if (job->call.args.m < 0 || job->call.args.m > MX_MAX_M)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "M is %" PRId64 ", but must be from 0 to %" PRId64,
                       job->call.args.m, MX_MAX_M);
    if (job->budget < 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the budget is negative");
    if (mx_is_cast(&job->call.problem))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the problem is not a product");
    return job->call.args.m > 0 ? check_product(job) : MXJIT_OK;
}

mxjit_status mx_write_product(const mxjit_problem *problem, const mx_arguments *args,
                              const float *y_before) {
    checker job = {.call = {.args = *args, .y_before = y_before},
                   .result = (void *)args->of[MX_IN_Y].data};
    return run(&job, problem);
}

mxjit_status mx_check_product(const mxjit_problem *problem, const mx_arguments *args,
                              const float *y_before, int64_t budget, mxjit_check_report *report) {
    checker job = {.call = {.args = *args, .y_before = y_before}, .budget = budget};
    MX_TRY(run(&job, problem));
    mxjit_status status = mx_verdict_close(&job.verdict);
    if (report)
        MX_TRY(MX_SIZED_WRITE(mxjit_check_report, report, &job.verdict.report));
    return status;
}
