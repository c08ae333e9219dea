/* Our own GEMM as a subject of the benchmark. */
#include "cli/bench/gemm.h"

#include "cli/bench/workload.h"

mxjit_gemm_args bench_gemm_args(const bench_gemm *gemm, int call) {
    const bench_rig *rig = gemm->rig;
    return (mxjit_gemm_args){
        .size = sizeof(mxjit_gemm_args),
        .stream = rig->stream,
        .m = gemm->cell->m,
        .x = rig->x,
        .weights = {bench_weights(rig, call), rig->layout},
        .global_scale = rig->global_scale,
        .x_global_scale = bench_has_x_global_scale(gemm->cell) ? rig->x_global_scale : NULL,
        .y = rig->y.data,
        .workspace = rig->workspace.data,
        .workspace_bytes = rig->workspace.bytes,
        .flags =
            gemm->variant == BENCH_NO_PDL ? MXJIT_LAUNCH_NO_OVERLAP : MXJIT_LAUNCH_CONSTANT_WEIGHTS,
    };
}

static bool launch(void *self, int call, char note[BENCH_NOTE_BYTES]) {
    const bench_gemm *gemm = self;
    mxjit_gemm_args args = bench_gemm_args(gemm, call);
    if (mxjit_gemm(gemm->plan, &args) == MXJIT_OK)
        return true;
    snprintf(note, BENCH_NOTE_BYTES, "%s", mxjit_last_error());
    return false;
}

static bool verify(void *self, char note[BENCH_NOTE_BYTES]) {
    const bench_gemm *gemm = self;
    return bench_verify(gemm->verifier, gemm->rig, gemm->cell, note);
}

bench_result bench_measure_gemm(bench_gemm *gemm, double hopeless) {
    if (gemm->cell->op != MXJIT_GEMM)
        return bench_measure_workload(gemm->rig, gemm->cell, gemm->plan, gemm->variant, hopeless,
                                      gemm->verifier->few_rows);
    bench_prepare(gemm->rig, gemm->cell, gemm->plan);
    return bench_measure(gemm->rig, &(bench_subject){gemm->cell, gemm, launch, verify, hopeless});
}
