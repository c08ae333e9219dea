/* Our own GEMM as a subject of the benchmark. */
#ifndef MX_CLI_BENCH_GEMM_H
#define MX_CLI_BENCH_GEMM_H

#include "cli/bench/verifier.h"

typedef struct {
    bench_rig *rig;
    bench_verifier *verifier;
    const bench_cell *cell;
    const mxjit_plan *plan;
    bench_variant variant; /* BENCH_MXJIT or BENCH_NO_PDL */
} bench_gemm;

mxjit_gemm_args bench_gemm_args(const bench_gemm *gemm, int call);

/* Prepares the rig too. `hopeless` is as in bench_subject. */
bench_result bench_measure_gemm(bench_gemm *gemm, double hopeless);

#endif
