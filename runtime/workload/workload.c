#include "runtime/workload/workload.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/launch/launch.h"
#include "runtime/problem/problem.h"
#include "runtime/problem/text.h"
#include "runtime/reference/check.h"
#include "runtime/workload/graph.h"
#include "runtime/workload/operands.h"

enum { CHECK_BUDGET = 2000000000 };

struct mxjit_workload {
    mxjit_device *device;
    char problem[MX_PROBLEM_TEXT_BYTES];
    int64_t max_m;
    mxjit_workload_method method;
    mx_random_operands operands;
    void *stream;
    void *workspace;
    size_t workspace_bytes;
    mxjit_weights weights; /* the original, or else the first of the copies */
    size_t packed_bytes;
    mx_copies copies;
    void *spare_y; /* for all of a graph's calls but the last */
    struct {
        int64_t m;
        uint64_t digest;
    } accepted; /* the last y that the reference accepted */
};

/* Launches of one plan with one M. */
typedef struct {
    mxjit_workload *workload;
    const mxjit_plan *plan;
    int64_t m;
    mxjit_launch_args args;
    int calls;
} launches;

mxjit_status mx_workload_serves(const mxjit_problem *problem) {
    const mx_op_traits *op = mx_traits_of(problem->op);
    if (op->products == 0)
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "%s is no product, so it has no workload and nothing to tune", op->name);
    return MXJIT_OK;
}

static mxjit_status repack(mxjit_workload *w, const mxjit_plan *plan) {
    w->packed_bytes = mxjit_packed_bytes(plan);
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
    MX_TRY(MX_DRIVER(w->device, create_stream, &w->stream));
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
    mxjit_free(w->device, w->spare_y);
    mxjit_free(w->device, w->weights.data);
    if (w->stream)
        MX_DRIVER(w->device, destroy_stream, w->stream);
    free(w);
}

mxjit_status mxjit_workload_configure(mxjit_workload *w, const mxjit_workload_method *method) {
    MX_TRY(mx_check_given("the workload", w));
    MX_TRY(mx_check_given("the method", method));
    mxjit_workload_method ours;
    MX_TRY(mx_method_read(method, &ours));
    if (ours.skew != w->method.skew || ours.budget != w->method.budget)
        w->accepted.m = 0;
    if (ours.skew != w->method.skew)
        MX_TRY(mx_operands_route(&w->operands, ours.skew));
    w->method = ours;
    return MXJIT_OK;
}

static mxjit_status prepare(mxjit_workload *w, const mxjit_plan *plan, int64_t m, launches *run) {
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
    uint64_t flags = w->method.no_overlap ? MXJIT_LAUNCH_NO_OVERLAP : MXJIT_LAUNCH_CONSTANT_WEIGHTS;
    *run = (launches){w,
                      plan,
                      m,
                      {sizeof run->args, w->stream, w->weights, w->workspace, bytes, flags},
                      .calls = 1};
    if (bytes > 0)
        MX_TRY(MX_DRIVER(w->device, fill, w->stream, w->workspace, MX_POISON, bytes));
    return mx_operands_count_rows(&w->operands, m);
}

/* The last call is the one that is checked, so it alone has the real y and the first routing. */
static mxjit_status launch(void *context, int call) {
    const launches *run = context;
    const mxjit_workload *w = run->workload;
    int later = run->calls - 1 - call;
    mx_arguments there = mx_operands_at(&w->operands, true, run->m,
                                        later * mx_round_up(run->m, 4) % MX_SPARE_TOKENS);
    if (later > 0)
        there.of[MX_IN_Y].data = w->spare_y;
    mxjit_launch_args args = run->args;
    args.weights.data = run->calls > 1 ? mx_copy_for(&w->copies, call) : w->weights.data;
    return mx_launch_product(run->plan, &there, &args);
}

/* ---- Checking ------------------------------------------------------------------------------- */

static size_t y_bytes(const launches *run) {
    return mx_operand_bytes(&run->plan->problem, MX_IN_Y, run->m);
}

static mxjit_status reset(const mxjit_workload *w, void *y, size_t bytes) {
    const void *before = w->operands.y_before.device;
    return before ? mxjit_copy(w->device, w->stream, y, before, bytes)
                  : MX_DRIVER(w->device, fill, w->stream, y, MX_POISON, bytes);
}

static mxjit_status poison(void *context) {
    const launches *run = context;
    return reset(run->workload, run->workload->operands.of[MX_IN_Y].device, y_bytes(run));
}

/* Most kernels of a problem give the same bits, and what was right once is right again. */
static mxjit_status judge(const launches *run, mxjit_check_report *report) {
    mxjit_workload *w = run->workload;
    const mx_buffer *y = &w->operands.of[MX_IN_Y];
    MX_TRY(mxjit_download(w->device, y->host, y->device, y_bytes(run)));
    uint64_t digest = XXH3_64bits(y->host, y_bytes(run));
    if (!report && w->accepted.m == run->m && w->accepted.digest == digest)
        return MXJIT_OK;
    mx_arguments here = mx_operands_at(&w->operands, false, run->m, 0);
    int64_t budget = w->method.budget ? w->method.budget : CHECK_BUDGET;
    MX_TRY(mx_check_product(&run->plan->problem, &here, w->operands.y_before.host, budget, report));
    w->accepted.m = run->m;
    w->accepted.digest = digest;
    return MXJIT_OK;
}

static mxjit_status check(void *context) {
    return judge(context, NULL);
}

mxjit_status mxjit_workload_check(mxjit_workload *w, const mxjit_plan *plan, int64_t m,
                                  mxjit_check_report *report) {
    launches run;
    MX_TRY(prepare(w, plan, m, &run));
    MX_TRY(poison(&run));
    MX_TRY(launch(&run, 0));
    MX_TRY(mxjit_synchronize(w->device, w->stream));
    return judge(&run, report);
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

static mxjit_status copy_weights(mxjit_workload *w, int count) {
    mx_copies made;
    mxjit_status status =
        mx_copies_make(w->device, w->stream, w->weights.data, w->packed_bytes, count, &made);
    mxjit_free(w->device, status == MXJIT_OK ? w->weights.data : made.data);
    MX_TRY(status);
    w->copies = made;
    w->weights.data = made.data;
    return MXJIT_OK;
}

static mxjit_status run_graph(mxjit_workload *w, const mxjit_plan *plan, int64_t m,
                              const mxjit_workload_method *method, bool is_checked,
                              double *microseconds) {
    launches run;
    MX_TRY(prepare(w, plan, m, &run));
    int copies = mx_cold_copies(w->packed_bytes, microseconds);
    if (w->copies.count < copies)
        MX_TRY(copy_weights(w, copies));
    if (!w->spare_y)
        MX_TRY(mxjit_alloc(w->device, w->operands.of[MX_IN_Y].bytes, &w->spare_y));
    MX_TRY(reset(w, w->spare_y, y_bytes(&run)));
    run.calls = mx_graph_calls(mx_work_of(&plan->problem, m).flops, copies, microseconds);
    mx_graph graph = {
        w->device, w->stream, run.calls, &run, launch, poison, is_checked ? check : NULL};
    return mx_graph_run(&graph, method, microseconds);
}

mxjit_status mx_workload_time(mxjit_workload *w, const mxjit_plan *plan, int64_t m, int replays,
                              double cutoff, double *microseconds) {
    mxjit_workload_method method = {.replays = replays, .hopeless = cutoff};
    return run_graph(w, plan, m, &method, false, microseconds);
}

mxjit_status mxjit_workload_time(mxjit_workload *w, const mxjit_plan *plan, int64_t m,
                                 double *microseconds) {
    MX_TRY(mx_check_given("the workload", w));
    return run_graph(w, plan, m, &w->method, true, microseconds);
}
