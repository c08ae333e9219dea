/* cuBLAS in bf16, the reference of the benchmark. It is loaded if it is installed. */
#ifndef MX_CLI_BENCH_CUBLAS_H
#define MX_CLI_BENCH_CUBLAS_H

#include "cli/bench/measure.h"

typedef struct bench_cublas bench_cublas;

/* NULL, after saying why, if it cannot be used. */
bench_cublas *bench_open_cublas(const bench_session *session);
void bench_close_cublas(bench_cublas *cublas);

/* The point's format is bf16. */
bench_result bench_measure_cublas(bench_cublas *cublas, const bench_point *point);

#endif
