/* Timing the quantize kernels and the repack, beside a plain copy on the device. */
#ifndef MX_CLI_BENCH_CASTS_H
#define MX_CLI_BENCH_CASTS_H

#include "cli/bench/measure.h"

/* Checks and times one quantization from bf16, or dequantization to it, of a square matrix. */
bench_result bench_measure_cast(const bench_session *session, const mxjit_problem *problem,
                                int64_t side);

#endif
