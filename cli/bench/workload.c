#include "cli/bench/workload.h"

#include <math.h>

#include "cli/common/console.h"

enum { BRIEF_PRODUCTS = 100000000 };

void bench_load_workload(bench_rig *rig, const bench_cell *cell, const mxjit_plan *plan) {
    bench_cell weights = *cell;
    weights.m = 0;
    if (rig->workload && bench_compare_cells(&weights, &rig->loaded) == 0)
        return;
    mxjit_workload_destroy(rig->workload);
    cli_must(mxjit_workload_create(plan, rig->max_m, &rig->workload));
    rig->loaded = weights;
}

bench_result bench_measure_workload(bench_rig *rig, const bench_cell *cell, const mxjit_plan *plan,
                                    bench_variant variant, double hopeless, bool brief) {
    bench_load_workload(rig, cell, plan);
    mxjit_workload_method method = {.size = sizeof method,
                                    .no_overlap = variant == BENCH_NO_PDL,
                                    .replays = (int32_t)rig->settings->replays,
                                    .hopeless = hopeless,
                                    .budget = brief ? BRIEF_PRODUCTS : 0,
                                    .skew = (double)cell->skew};
    cli_must(mxjit_workload_configure(rig->workload, &method));
    bench_result result = {.microseconds = NAN};
    mxjit_status status = mxjit_workload_check(rig->workload, plan, cell->m, NULL);
    if (status == MXJIT_OK && !rig->settings->check_only)
        status = mxjit_workload_time(rig->workload, plan, cell->m, &result.microseconds);
    if (status == MXJIT_DEVICE_FAILED)
        cli_must(status);
    if (status != MXJIT_OK) {
        result.verdict = status == MXJIT_WRONG_RESULT ? BENCH_WRONG : BENCH_REFUSED;
        snprintf(result.note, sizeof result.note, "%s", mxjit_last_error());
    }
    return result;
}
