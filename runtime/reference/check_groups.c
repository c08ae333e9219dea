#include "runtime/reference/check_groups.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/acts.h"
#include "runtime/reference/expert_reference.h"
#include "runtime/reference/tolerance.h"

enum { BATCH_ROWS = 256 };

/* A row of y that goes through one group. */
typedef struct {
    int group;
    int slot; /* in the batch */
    double weight;
} visit;

typedef struct {
    const mxjit_problem *problem;
    const mx_op_traits *op;
    mxjit_check_args args;
    mx_host_product products[MX_MAX_PRODUCTS];
    mx_float_type x_type;
    mx_float_type y_type;
    void *result;
    mxjit_check_report *report;

    int row_count; /* the batch: rows are numbered through all the matrices */
    int64_t rows[BATCH_ROWS];
    int visit_count;
    visit visits[BATCH_ROWS * MX_MAX_TOP_K];
    mx_bounded *expected; /* for each row of the batch */
    mx_bounded *passing[2];
    float *floats; /* one row */
} checker;

/* ---- Operands -------------------------------------------------------------------------------- */

static mxjit_status resolve_product(mx_host_product *p) {
    const mxjit_problem *problem = &p->problem;
    MX_TRY(mx_given_as_declared("a global scale", p->global_scale, problem->global_scale));
    MX_TRY(mx_given_as_declared("a bias", p->bias, problem->bias));
    MX_TRY(mx_given_as_declared("a global scale of x", p->x_global_scale,
                                mx_has_x_global_scale(problem)));
    mx_scaled_matrix *weights = &p->weights;
    weights->format = mx_format_of(problem->weights);
    weights->block = problem->block;
    weights->rows = mx_weight_rows(problem);
    weights->columns = problem->k;
    MX_TRY(mx_resolve_scaled_matrix(weights));
    if (p->codes_group_stride == 0)
        p->codes_group_stride = weights->rows * weights->codes_stride;
    if (p->scales_group_stride == 0)
        p->scales_group_stride = weights->rows * weights->scales_stride;
    return MXJIT_OK;
}

static mxjit_status resolve_products(checker *job) {
    const mxjit_check_args *args = &job->args;
    job->products[0] = (mx_host_product){
        .weights = {.codes = args->codes,
                    .codes_stride = args->codes_stride,
                    .scales = args->scales,
                    .scales_stride = args->scales_stride},
        .codes_group_stride = args->codes_group_stride,
        .scales_group_stride = args->scales_group_stride,
        .global_scale = args->global_scale,
        .bias = args->bias,
        .x_global_scale = args->x_global_scale,
    };
    job->products[1] = (mx_host_product){
        .weights = {.codes = args->w2_codes, .scales = args->w2_scales},
        .global_scale = args->w2_global_scale,
        .bias = args->w2_bias,
        .x_global_scale = args->w2_x_global_scale,
    };
    for (int i = 0; i < job->op->products; i++) {
        job->products[i].problem = mx_product_of(job->problem, i);
        MX_TRY(resolve_product(&job->products[i]));
    }
    return MXJIT_OK;
}

static mxjit_status resolve_operands(checker *job) {
    const mxjit_problem *problem = job->problem;
    mxjit_check_args *args = &job->args;
    MX_TRY(mx_resolve_rows("x", args->x, args->m, problem->k, &args->x_stride));
    MX_TRY(mx_resolve_rows("y", args->y, args->m, mx_y_columns(problem), &args->y_stride));
    if (args->x_group_stride == 0)
        args->x_group_stride = args->m * args->x_stride;
    if (args->y_group_stride == 0)
        args->y_group_stride = args->m * args->y_stride;
    MX_TRY(mx_given_as_declared("y_scale", args->y_scale, problem->flags & MXJIT_PROBLEM_Y_SCALE));
    MX_TRY(mx_given_as_declared("counts", args->counts, job->op->has_experts && !problem->top_k));
    MX_TRY(mx_given_as_declared("topk_ids", args->topk_ids, problem->top_k));
    MX_TRY(mx_given_as_declared("topk_weights", args->topk_weights, problem->top_k));
    MX_TRY(mx_float_type_of(problem->x, "x", &job->x_type));
    MX_TRY(mx_float_type_of(problem->y, "y", &job->y_type));
    return resolve_products(job);
}

static void read_x(const checker *job, int64_t row) {
    const mxjit_check_args *a = &job->args;
    mx_read_floats(&job->x_type, job->floats, a->x,
                   row / a->m * a->x_group_stride + row % a->m * a->x_stride, job->problem->k);
}

static int64_t y_offset(const mxjit_check_args *a, int64_t row) {
    return row / a->m * a->y_group_stride + row % a->m * a->y_stride;
}

static void read_y(const checker *job, int64_t row) {
    mx_read_floats(&job->y_type, job->floats, job->args.y, y_offset(&job->args, row),
                   mx_y_columns(job->problem));
}

/* ---- A batch --------------------------------------------------------------------------------- */

static bool weighs_input(const checker *job) {
    return job->problem->flags & MXJIT_PROBLEM_WEIGHT_ON_INPUT;
}

static void add_result(const checker *job, const visit *v, const mx_bounded *result) {
    const mxjit_problem *problem = job->problem;
    int64_t columns = mx_y_columns(problem);
    double weight = weighs_input(job) ? 1 : v->weight;
    /* Each of a sum's roundings in f32 is charged to every term. */
    double rounding = problem->top_k * 0x1p-24 + (job->args.y_scale ? 0x1p-22 : 0);
    for (int64_t i = 0; i < columns; i++) {
        mx_bounded term =
            problem->top_k ? mx_bounded_round(result[i], job->products[1].problem.y) : result[i];
        mx_bounded *sum = &job->expected[v->slot * columns + i];
        sum->value += weight * term.value;
        sum->error += fabs(weight) * (term.error + rounding * (fabs(term.value) + term.error));
    }
}

/* All of these visit the same group. */
static mxjit_status pay_visits(const checker *job, const visit *visits, int count) {
    int64_t k = job->problem->k;
    for (int i = 0; i < count; i++) {
        read_x(job, job->rows[visits[i].slot]);
        double weight = weighs_input(job) ? visits[i].weight : 1;
        for (int64_t j = 0; j < k; j++)
            job->passing[0][i * k + j] = (mx_bounded){weight * job->floats[j], 0};
    }
    int products = job->op->products;
    for (int i = 0; i < products; i++)
        MX_TRY(mx_reference_product(&job->products[i], visits->group, count, job->passing[i % 2],
                                    job->passing[(i + 1) % 2]));
    for (int i = 0; i < count; i++)
        add_result(job, &visits[i], &job->passing[products % 2][i * mx_y_columns(job->problem)]);
    return MXJIT_OK;
}

static void compare_row(const checker *job, int slot) {
    int64_t columns = mx_y_columns(job->problem);
    read_y(job, job->rows[slot]);
    for (int64_t i = 0; i < columns; i++) {
        mx_bounded expected = job->expected[slot * columns + i];
        mx_exact_element exact = {.sum = expected.value,
                                  .magnitude = fabs(expected.value),
                                  .global_scale = 1,
                                  .slack = expected.error};
        double share = mx_share_of_bound(&exact, &job->y_type, job->floats[i]);
        mx_report_merge(job->report, &(mxjit_check_report){.checked = 1,
                                                           .wrong = share > 1,
                                                           .worst = share,
                                                           .row = job->rows[slot],
                                                           .column = i,
                                                           .got = job->floats[i],
                                                           .expected = expected.value});
    }
}

static void write_row(const checker *job, int slot) {
    int64_t columns = mx_y_columns(job->problem);
    for (int64_t i = 0; i < columns; i++)
        job->floats[i] = (float)job->expected[slot * columns + i].value;
    mx_write_floats(&job->y_type, job->result, y_offset(&job->args, job->rows[slot]), job->floats,
                    columns);
}

static int by_group(const void *left, const void *right) {
    const visit *a = left, *b = right;
    return a->group != b->group ? a->group - b->group : a->slot - b->slot;
}

static mxjit_status check_batch(checker *job) {
    memset(job->expected, 0, sizeof(mx_bounded) * job->row_count * mx_y_columns(job->problem));
    qsort(job->visits, job->visit_count, sizeof(visit), by_group);
    for (int first = 0, end = 0; first < job->visit_count; first = end) {
        while (end < mx_min(job->visit_count, first + MX_EXPERT_ROWS) &&
               job->visits[end].group == job->visits[first].group)
            end++;
        MX_TRY(pay_visits(job, &job->visits[first], end - first));
    }
    for (int slot = 0; slot < job->row_count; slot++)
        (job->result ? write_row : compare_row)(job, slot);
    job->row_count = job->visit_count = 0;
    return MXJIT_OK;
}

/* ---- Which rows, and through which groups ---------------------------------------------------- */

static void add_routed_visits(checker *job, int64_t token) {
    const mxjit_check_args *args = &job->args;
    int top_k = job->problem->top_k;
    for (int64_t pair = token * top_k; pair < (token + 1) * top_k; pair++) {
        int32_t id = args->topk_ids[pair];
        if (args->expert_map)
            id = id >= 0 && id < args->expert_map_count ? args->expert_map[id] : -1;
        if (id >= 0 && id < job->problem->groups)
            job->visits[job->visit_count++] = (visit){id, job->row_count, args->topk_weights[pair]};
    }
}

static bool is_finite_row(const checker *job, int64_t row) {
    read_y(job, row);
    bool finite = true;
    for (int64_t i = 0; i < mx_y_columns(job->problem); i++)
        finite &= isfinite(job->floats[i]) != 0;
    return finite;
}

/* The samples are the two ends, and rows between that fall into step with no tile size. */
static bool is_sample(const checker *job, int64_t row) {
    const mxjit_problem *problem = job->problem;
    int64_t rows = job->args.m * (job->op->is_batched ? problem->groups : 1);
    double weights =
        (double)(mx_weight_rows(problem) + (problem->top_k ? problem->n : 0)) * (double)problem->k;
    double all = (double)job->args.m * (double)mx_rows_per_m(problem) * weights;
    uint32_t golden_fraction = (uint32_t)row * 0x9e3779b9U;
    return job->args.budget == 0 || row == rows - 1 ||
           golden_fraction * 0x1p-32 < (double)job->args.budget / all;
}

static mxjit_status check_rows(checker *job, int group, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row++) {
        if (!is_sample(job, row) && (job->report->wrong || is_finite_row(job, row)))
            continue;
        double weight = job->args.y_scale ? 1.0 / *job->args.y_scale : 1;
        if (job->problem->top_k)
            add_routed_visits(job, row);
        else
            job->visits[job->visit_count++] = (visit){group, job->row_count, weight};
        job->rows[job->row_count++] = row;
        if (job->row_count == BATCH_ROWS)
            MX_TRY(check_batch(job));
    }
    return MXJIT_OK;
}

static mxjit_status check_all_rows(checker *job) {
    int64_t m = job->args.m;
    int64_t end = 0;
    for (int group = 0; group < (job->problem->top_k ? 1 : job->problem->groups); group++) {
        int64_t begin = job->op->is_batched ? group * m : end;
        int64_t room = job->op->is_batched ? m : m - begin;
        end = begin + (job->args.counts ? mx_min(mx_max(job->args.counts[group], 0), room) : m);
        MX_TRY(check_rows(job, group, begin, end));
    }
    return check_batch(job);
}

static mxjit_status check_with_memory(checker *job) {
    MX_TRY(resolve_operands(job));
    size_t width = (size_t)mx_max(job->problem->n, job->problem->k);
    mx_bounded *memory = calloc(width * (BATCH_ROWS + 2 * MX_EXPERT_ROWS), sizeof *memory);
    job->floats = calloc(width, sizeof(float));
    mxjit_status status = memory && job->floats ? MXJIT_OK : MX_OUT_OF_MEMORY();
    if (status == MXJIT_OK) {
        job->passing[0] = memory;
        job->passing[1] = memory + width * MX_EXPERT_ROWS;
        job->expected = memory + width * 2 * MX_EXPERT_ROWS;
        status = check_all_rows(job);
    }
    free(memory);
    free(job->floats);
    return status;
}

mxjit_status mx_check_groups(const mxjit_problem *problem, const mxjit_check_args *args,
                             void *result, mxjit_check_report *report) {
    checker *job = calloc(1, sizeof *job);
    if (!job)
        return MX_OUT_OF_MEMORY();
    job->problem = problem;
    job->op = mx_traits_of(problem->op);
    job->args = *args;
    job->result = result;
    job->report = report;
    mxjit_status status = check_with_memory(job);
    free(job);
    return status;
}
