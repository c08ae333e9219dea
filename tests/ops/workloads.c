/* The graphs that workloads time, for the problems that the benchmark does not reach. */
#include "mxjit_workload.h"
#include "runtime/base/arithmetic.h"
#include "tests/support/harness.h"

static const mxjit_problem problems[] = {
    {.y = MXJIT_F32, .flags = MXJIT_PROBLEM_ACCUMULATE},
    {.op = MXJIT_GROUPED, .groups = 3},
    {.op = MXJIT_MASKED, .groups = 3},
};

LOOP_TEST(a_right_graph_passes_again_and_again, MX_COUNT(problems)) {
    mxjit_device_options options = {
        .size = sizeof options, .backend = test_options.backend, .target = test_options.target};
    mxjit_problem problem = problems[_i];
    problem.size = sizeof problem;
    problem.weights = MXJIT_MXFP4;
    problem.n = 32;
    problem.k = 64;
    problem.max_m = 7;
    mxjit_device *device;
    mxjit_plan *plan;
    mxjit_workload *workload;
    ASSERT_OK(mxjit_device_open(&options, &device));
    ASSERT_OK(mxjit_plan_create(device, &problem, NULL, &plan));
    ASSERT_OK(mxjit_workload_create(plan, problem.max_m, &workload));
    ASSERT_OK(mxjit_workload_time(workload, plan, 7, NULL));
    double microseconds;
    ASSERT_OK(mxjit_workload_time(workload, plan, 2,
                                  options.backend == MXJIT_BACKEND_SIM ? NULL : &microseconds));

    /* The same y again must still fill in a report. */
    mxjit_check_report report = {.size = sizeof report};
    ASSERT_OK(mxjit_workload_check(workload, plan, 2, &report));
    ck_assert_int_ge(report.checked, 2 * problem.n);
    mxjit_workload_destroy(workload);
    mxjit_plan_destroy(plan);
    mxjit_device_close(device);
}
