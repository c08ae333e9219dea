#include "runtime/workload/workload.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/launch/launch.h"
#include "runtime/problem/problem.h"
#include "runtime/problem/text.h"
#include "runtime/reference/arguments.h"
#include "runtime/workload/burst.h"
#include "runtime/workload/operands.h"

enum { CHECK_BUDGET = 2000000000, POISON = 0xFF /* all ones is a NaN */ };

struct mxjit_workload {
    mxjit_device *device;
    char problem[MX_PROBLEM_TEXT_BYTES];
    int64_t max_m;
    mxjit_workload_method method;
    mx_random_operands operands;
    void *stream;
    void *workspace;
    size_t workspace_bytes;
    mxjit_weights weights; /* the first of the copies */
    size_t packed_bytes;
    int copies;
};

#define DRIVER(w, entry, ...) (w)->device->driver->entry((w)->device->self, __VA_ARGS__)

mxjit_status mx_workload_serves(const mxjit_problem *problem) {
    const mx_op_traits *op = mx_traits_of(problem->op);
    if (op->products == 0)
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "%s is no product, so it has no workload and nothing to tune", op->name);
    return MXJIT_OK;
}

static mxjit_status repack(mxjit_workload *w, const mxjit_plan *plan) {
    w->packed_bytes = mxjit_packed_bytes(plan);
    w->copies = 1;
    MX_TRY(mxjit_alloc(w->device, w->packed_bytes, &w->weights.data));
    mx_arguments there = mx_operands_at(&w->operands, true, 0, 0);
    MX_TRY(
        mx_launch_repack(plan, &there, w->stream, w->weights.data, w->packed_bytes, &w->weights));
    MX_TRY(mxjit_synchronize(w->device, w->stream));
    static const mx_input spent[] = {MX_IN_CODES, MX_IN_W2_CODES};
    for (int i = 0; i < MX_COUNT(spent); i++) {
        mxjit_free(w->device, w->operands.of[spent[i]].device);
        w->operands.of[spent[i]].device = NULL;
    }
    return MXJIT_OK;
}

static mxjit_status fill(mxjit_workload *w, const mxjit_plan *plan) {
    mxjit_problem sized = plan->problem;
    sized.min_m = sized.max_m = w->max_m;
    MX_TRY(mx_problem_resolve(&sized, &sized));
    MX_TRY(mx_workload_serves(&sized));
    mx_problem_describe(&sized, w->problem);
    MX_TRY(DRIVER(w, create_stream, &w->stream));
    MX_TRY(mx_operands_create(w->device, &sized, w->max_m, &w->operands));
    return repack(w, plan);
}

mxjit_status mxjit_workload_create(const mxjit_plan *plan, int64_t max_m,
                                   mxjit_workload **workload) {
    MX_TRY(mx_check_given("the place for the workload", workload));
    *workload = NULL;
    MX_TRY(mx_check_given("the plan", plan));
    if (!plan->problem.weights)
        return MX_FAIL(MXJIT_UNSUPPORTED, "workloads are for products, and the plan has none");
    MX_TRY(mx_check_extent("max_m", max_m, MX_MAX_M));
    mxjit_workload *made = calloc(1, sizeof *made);
    if (!made)
        return MX_OUT_OF_MEMORY();
    made->device = plan->device;
    made->max_m = max_m;
    mxjit_status status = fill(made, plan);
    if (status == MXJIT_OK)
        *workload = made;
    else
        mxjit_workload_destroy(made);
    return status;
}

void mxjit_workload_destroy(mxjit_workload *w) {
    if (!w)
        return;
    mx_operands_free(&w->operands);
    mxjit_free(w->device, w->workspace);
    mxjit_free(w->device, w->weights.data);
    if (w->stream)
        DRIVER(w, destroy_stream, w->stream);
    free(w);
}

mxjit_status mxjit_workload_configure(mxjit_workload *w, const mxjit_workload_method *method) {
    MX_TRY(mx_check_given("the workload", w));
    mxjit_workload_method ours;
    MX_TRY(MX_SIZED_READ(mxjit_workload_method, method, &ours));
    if (ours.replays < 0 || ours.budget < 0 || !(ours.hopeless >= 0 && ours.skew >= 0))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "no number of the method may be negative");
    if (ours.skew != w->method.skew)
        MX_TRY(mx_operands_route(&w->operands, ours.skew));
    w->method = ours;
    return MXJIT_OK;
}

static mxjit_status prepare(mxjit_workload *w, const mxjit_plan *plan, int64_t m,
                            mxjit_launch_args *call) {
    MX_TRY(mx_check_given("the workload", w));
    MX_TRY(mx_check_given("the plan", plan));
    char problem[MX_PROBLEM_TEXT_BYTES];
    mx_problem_describe(&plan->problem, problem);
    if (plan->device != w->device || strcmp(problem, w->problem) != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the plan is not for the workload's device and %s",
                       w->problem);
    if (m < 1 || m > w->max_m)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "M is %" PRId64 ", outside the workload's range of 1 to %" PRId64, m,
                       w->max_m);
    size_t bytes = mxjit_workspace_bytes(plan, m);
    if (bytes > w->workspace_bytes) {
        void *larger;
        MX_TRY(mxjit_alloc(w->device, bytes, &larger));
        mxjit_free(w->device, w->workspace);
        w->workspace = larger;
        w->workspace_bytes = bytes;
    }
    *call = (mxjit_launch_args){
        sizeof *call,
        w->stream,
        w->weights,
        w->workspace,
        bytes,
        w->method.no_overlap ? MXJIT_LAUNCH_NO_OVERLAP : MXJIT_LAUNCH_CONSTANT_WEIGHTS};
    return mx_operands_count_rows(&w->operands, m);
}

mxjit_status mxjit_workload_check(mxjit_workload *w, const mxjit_plan *plan, int64_t m,
                                  mxjit_check_report *report) {
    mxjit_launch_args call;
    MX_TRY(prepare(w, plan, m, &call));
    const mx_buffer *y = &w->operands.of[MX_IN_Y];
    size_t bytes = mx_operand_bytes(&plan->problem, MX_IN_Y, m);
    const mx_buffer *before = &w->operands.y_before;
    MX_TRY(before->host ? DRIVER(w, copy, w->stream, y->device, before->device, bytes)
                        : DRIVER(w, fill, w->stream, y->device, POISON, bytes));
    if (call.workspace_bytes > 0)
        MX_TRY(DRIVER(w, fill, w->stream, call.workspace, POISON, call.workspace_bytes));
    mx_arguments there = mx_operands_at(&w->operands, true, m, 0);
    MX_TRY(mx_launch_product(plan, &there, &call));
    MX_TRY(mxjit_synchronize(w->device, w->stream));
    MX_TRY(mxjit_download(w->device, y->host, y->device, bytes));
    mx_arguments here = mx_operands_at(&w->operands, false, m, 0);
    mxjit_check_args args = mx_check_args_of(&here);
    args.y_before = before->host;
    args.budget = w->method.budget ? w->method.budget : CHECK_BUDGET;
    return mxjit_host_check(&plan->problem, &args, report);
}

/* ---- Timing --------------------------------------------------------------------------------- */

mx_work mx_work_of(const mxjit_problem *problem, int64_t m) {
    const mx_op_traits *op = mx_traits_of(problem->op);
    double rows = (double)m * (double)mx_rows_per_m(problem);
    double x_values = (double)(op->is_batched ? m * problem->groups : m) * (double)problem->k;
    mx_work work = {.bytes = x_values * mxjit_type_bits(problem->x) / 8 +
                             (double)mx_operand_bytes(problem, MX_IN_Y, m)};
    double groups = problem->groups;
    double choices = (double)mx_max(problem->top_k, 1);
    double met = problem->top_k ? groups * (1 - pow(fmax(1 - choices / groups, 0), (double)m))
                                : fmin(groups, rows);
    for (int i = 0; i < op->products; i++) {
        mxjit_problem product = mx_product_of(problem, i);
        double weights = (double)mx_weight_rows(&product) * (double)product.k;
        work.flops += 2 * rows * weights;
        work.bytes +=
            met * weights * (mxjit_type_bits(product.weights) / 8.0 + 1.0 / product.block);
    }
    return work;
}

static size_t copy_stride(const mxjit_workload *w) {
    return (size_t)mx_round_up((int64_t)w->packed_bytes, MX_COPY_ALIGNMENT);
}

static mxjit_status copy_weights(mxjit_workload *w) {
    int copies = mx_burst_copies(w->packed_bytes);
    void *memory;
    MX_TRY(mxjit_alloc(w->device, (size_t)copies * copy_stride(w), &memory));
    mxjit_status status = MXJIT_OK;
    for (int i = 0; status == MXJIT_OK && i < copies; i++)
        status = DRIVER(w, copy, w->stream, (char *)memory + (size_t)i * copy_stride(w),
                        w->weights.data, w->packed_bytes);
    if (status == MXJIT_OK)
        status = mxjit_synchronize(w->device, w->stream);
    mxjit_free(w->device, status == MXJIT_OK ? w->weights.data : memory);
    MX_TRY(status);
    w->weights.data = memory;
    w->copies = copies;
    return MXJIT_OK;
}

static mxjit_status capture(const mxjit_workload *w, const mxjit_plan *plan, int64_t m,
                            mxjit_launch_args call, mx_burst *burst) {
    MX_TRY(DRIVER(w, begin_capture, w->stream));
    mxjit_status status = MXJIT_OK;
    for (int i = 0; status == MXJIT_OK && i < burst->calls; i++) {
        call.weights.data = (char *)w->weights.data + (size_t)(i % w->copies) * copy_stride(w);
        mx_arguments there =
            mx_operands_at(&w->operands, true, m, i * mx_round_up(m, 4) % MX_SPARE_TOKENS);
        status = mx_launch_product(plan, &there, &call);
    }
    mxjit_status ended = DRIVER(w, end_capture, w->stream, &burst->graph);
    return status == MXJIT_OK ? ended : status;
}

mxjit_status mx_workload_time(mxjit_workload *w, const mxjit_plan *plan, int64_t m, int replays,
                              double hopeless, double *microseconds) {
    mxjit_launch_args call;
    MX_TRY(prepare(w, plan, m, &call));
    if (w->copies == 1)
        MX_TRY(copy_weights(w));
    mx_burst burst = {w->device, w->stream,
                      .calls = mx_burst_calls(mx_work_of(&plan->problem, m).flops, w->copies)};
    mxjit_status status = capture(w, plan, m, call, &burst);
    if (status == MXJIT_OK)
        status = mx_burst_time(&burst, replays, hopeless, microseconds);
    if (burst.graph)
        DRIVER(w, destroy_graph, burst.graph);
    return status;
}

mxjit_status mxjit_workload_time(mxjit_workload *workload, const mxjit_plan *plan, int64_t m,
                                 double *microseconds) {
    MX_TRY(mx_check_given("the place for the time", microseconds));
    MX_TRY(mx_check_given("the workload", workload));
    const mxjit_workload_method *method = &workload->method;
    return mx_workload_time(workload, plan, m, method->replays ? method->replays : MX_USUAL_REPLAYS,
                            method->hopeless, microseconds);
}
