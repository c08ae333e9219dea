/* The ops with groups as subjects of the benchmark: the library's workloads check and time them. */
#ifndef MX_CLI_BENCH_WORKLOAD_H
#define MX_CLI_BENCH_WORKLOAD_H

#include "cli/bench/measure.h"

/* Draws the data, unless the rig has them. Measuring does so too. */
void bench_load_workload(bench_rig *rig, const bench_cell *cell, const mxjit_plan *plan);

/* `hopeless` is as in bench_subject. A `brief` check takes few rows. */
bench_result bench_measure_workload(bench_rig *rig, const bench_cell *cell, const mxjit_plan *plan,
                                    bench_variant variant, double hopeless, bool brief);

#endif
