#include "cli/bench/measure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/console.h"
#include "mxjit_operands.h"
#include "runtime/base/arithmetic.h"

enum { SWEEP_CHECK_PRODUCTS = 100000000 };

bench_session bench_open(const bench_settings *settings) {
    cli_device_settings device = settings->device;
    if (!device.records)
        device.records = "/dev/null"; /* the default kernels, whatever has been tuned here */
    bench_session session = {.settings = settings, .device = cli_open_device(&device)};
    if (cli_describe_device(session.device).backend == MXJIT_BACKEND_SIM && !settings->check_only)
        cli_fail("the simulator cannot time kernels; --check-only does all the rest");
    return session;
}

void bench_close(bench_session *session) {
    mxjit_workload_destroy(session->workload);
    mxjit_device_close(session->device);
}

void bench_load(bench_session *session, const bench_point *point, int64_t max_m,
                const mxjit_plan *plan) {
    if (session->workload && bench_same_weights(point, &session->loaded) &&
        point->m <= session->loaded.m)
        return;
    mxjit_workload_destroy(session->workload);
    cli_must(mxjit_workload_create(plan, max_m, &session->workload));
    session->loaded = *point;
    session->loaded.m = max_m;
    if (!session->settings->check_only && mxjit_packed_bytes(plan) < MXJIT_LEAST_COLD_BYTES)
        cli_note(BENCH_POINT_FORMAT ": weights this small may stay in L2",
                 BENCH_POINT_FIELDS(point));
}

static mxjit_workload_method method_of(const bench_settings *settings) {
    return (mxjit_workload_method){.size = sizeof(mxjit_workload_method),
                                   .replays = (int32_t)settings->replays,
                                   .budget = settings->sweep_path ? SWEEP_CHECK_PRODUCTS : 0,
                                   .skew = (double)settings->kind.skew};
}

static bench_result result_of(mxjit_status status, double microseconds, const char *note) {
    bench_result result = {.microseconds = microseconds};
    if (status == MXJIT_DEVICE_FAILED)
        cli_must(status);
    if (status != MXJIT_OK) {
        result.verdict = status == MXJIT_WRONG_RESULT ? BENCH_WRONG : BENCH_REFUSED;
        snprintf(result.note, sizeof result.note, "%s", *note ? note : mxjit_last_error());
    }
    return result;
}

bench_result bench_measure(const bench_session *session, const bench_point *point,
                           const mxjit_plan *plan, bench_variant variant, double cutoff) {
    mxjit_workload_method method = method_of(session->settings);
    method.no_overlap = variant == BENCH_NO_PDL;
    method.hopeless = cutoff;
    cli_must(mxjit_workload_configure(session->workload, &method));
    double microseconds = NAN;
    mxjit_status status = mxjit_workload_time(session->workload, plan, point->m,
                                              session->settings->check_only ? NULL : &microseconds);
    return result_of(status, microseconds, "");
}

bench_result bench_measure_subject(const bench_session *session, mxjit_subject subject,
                                   const char *note) {
    mxjit_workload_method method = method_of(session->settings);
    subject.size = sizeof subject;
    double microseconds = NAN;
    mxjit_status status = mxjit_subject_time(session->device, &subject, &method,
                                             session->settings->check_only ? NULL : &microseconds);
    return result_of(status, microseconds, note);
}

/* They are the x of a product with a single column. */
uint16_t *bench_gaussian(int64_t count, uint64_t seed) {
    mxjit_problem problem = {.size = sizeof problem, .weights = MXJIT_MXFP4, .n = 1, .k = 4096};
    mxjit_operand operands[MXJIT_MAX_OPERANDS];
    cli_must(mxjit_problem_operands(&problem, mx_ceil_div(count, problem.k), operands));
    for (mxjit_operand *operand = operands; operand->name; operand++)
        operand->data = cli_allocate(operand->bytes, 1);
    cli_must(mxjit_host_random(&problem, operands, seed));
    uint16_t *x = NULL;
    for (mxjit_operand *operand = operands; operand->name; operand++)
        if (strcmp(operand->name, "x") == 0)
            x = operand->data;
        else
            free(operand->data);
    return x;
}
