/* Planning the points of a benchmark. */
#ifndef MX_CLI_BENCH_POINT_H
#define MX_CLI_BENCH_POINT_H

#include <inttypes.h>

#include "cli/bench/bench.h"

typedef struct {
    char text[32];
} bench_label;

/* The CSV's format column: "mxfp4", "mxfp4_a4" if x has that same format, or "mxfp4_a_mxfp8_e4m3".
 * Reading an unknown one leaves the point without a format. */
bench_label bench_label_of(const bench_point *point);
void bench_read_label(const char *text, bench_point *point);

/* printf("time of " BENCH_POINT_FORMAT, BENCH_POINT_FIELDS(point)) */
#define BENCH_POINT_FORMAT "%s M=%" PRId64 " N=%" PRId64 " K=%" PRId64
#define BENCH_POINT_FIELDS(point) bench_label_of(point).text, (point)->m, (point)->n, (point)->k

/* bf16 x and y, no bias, and a global scale if the format needs one, as checkpoints have. */
mxjit_problem bench_problem(const bench_point *point);

/* What a row of the CSV leaves unsaid: 128 heads, or the experts of gpt-oss-20b. */
bench_point bench_usual_point(mxjit_op op);

/* `table` is a configuration in Lua, or NULL for the built-in schedule. */
mxjit_status bench_plan(mxjit_device *device, const bench_point *point, const char *table,
                        mxjit_plan **plan);

/* By format, shape and M, so that neighbours share their weights. */
int bench_compare_points(const bench_point *a, const bench_point *b);
bool bench_same_weights(const bench_point *a, const bench_point *b);

#endif
