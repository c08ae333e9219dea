/* What `mxjit bench` is asked to do, and its modes. Each returns the exit status. */
#ifndef MX_CLI_BENCH_H
#define MX_CLI_BENCH_H

#include <stdio.h>

#include "cli/common/device.h"

typedef enum { BENCH_MXJIT, BENCH_NO_PDL, BENCH_CUBLAS, BENCH_VARIANTS } bench_variant;

/* As the CSV's peer column has them. Ends with a NULL name. */
extern const cli_choice bench_variants[];

/* One problem at one M. */
typedef struct {
    mxjit_type format;
    int64_t m, n, k;
    mxjit_type acts; /* MXJIT_NONE: weight-only */
    bool fp8;
    mxjit_op op;
    int64_t groups, top_k, skew; /* 0 where the op has none */
    const char *activation;      /* of a MoE layer; the same for all points, and in no row */
} bench_point;

typedef struct {
    cli_device_settings device;
    bench_point kind;    /* the op and what follows it, for every point */
    bench_point *points; /* of the grid: by format, then by shape, then by M */
    int point_count;
    bool variants[BENCH_VARIANTS];
    int64_t replays;
    bool check_only;
    const char *peers_path;
    const char *output_path;
    const char *sweep_path;
    int64_t timeout;
    int64_t max_crashes;
    bool json;
} bench_settings;

int bench_grid(const bench_settings *settings);
int bench_sweep(const bench_settings *settings);
int bench_casts(const bench_settings *settings);
int bench_overheads(const bench_settings *settings);

#endif
