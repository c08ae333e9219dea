/* Planning the cells of a benchmark. */
#ifndef MX_CLI_BENCH_CELL_H
#define MX_CLI_BENCH_CELL_H

#include <inttypes.h>

#include "cli/bench/bench.h"

typedef struct {
    char text[32];
} bench_label;

/* The CSV's format column: "mxfp4", "mxfp4_a4" if x has that same format, or "mxfp4_a_mxfp8_e4m3".
 * Reading an unknown one leaves the cell without a format. */
bench_label bench_label_of(const bench_cell *cell);
void bench_read_label(const char *text, bench_cell *cell);

/* printf("time of " BENCH_CELL_FORMAT, BENCH_CELL_FIELDS(cell)) */
#define BENCH_CELL_FORMAT "%s M=%" PRId64 " N=%" PRId64 " K=%" PRId64
#define BENCH_CELL_FIELDS(cell) bench_label_of(cell).text, (cell)->m, (cell)->n, (cell)->k

/* bf16 x and y, no bias, and a global scale if the format needs one, as checkpoints have. */
mxjit_problem bench_problem(const bench_cell *cell);

/* What a row of the CSV leaves unsaid: 128 heads, or the experts of gpt-oss-20b. */
bench_cell bench_usual_cell(mxjit_op op);

/* `table` is a configuration in Lua, or NULL for the built-in schedule. */
mxjit_status bench_plan(mxjit_device *device, const bench_cell *cell, const char *table,
                        mxjit_plan **plan);

/* By format, shape and M, so that neighbours share their weights. */
int bench_compare_cells(const bench_cell *a, const bench_cell *b);

#endif
