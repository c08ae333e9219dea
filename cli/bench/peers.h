/* Times in CSV, and how ours compare with those recorded for other libraries. */
#ifndef MX_CLI_BENCH_PEERS_H
#define MX_CLI_BENCH_PEERS_H

#include "cli/bench/point.h"

#define BENCH_COLUMNS "op,peer,format,m,n,k,us"

typedef struct {
    char peer[64];
    bench_point point;
    double microseconds;
} bench_row;

typedef struct {
    bench_row *rows; /* for free() */
    int count;
} bench_table;

void bench_add_row(bench_table *table, const char *peer, const bench_point *point,
                   double microseconds);

/* The rows of real peers: we are not our own, and cuBLAS is one only for BMM, in every format. A
 * NULL path gives an empty table. */
bench_table bench_read_peers(const char *path);

/* The fastest row of the point, or NULL. */
const bench_row *bench_fastest(const bench_table *table, const bench_point *point);

/* Prints the speedup of each row of `variant` over its best peer, and the geometric means. */
void bench_compare(FILE *to, const bench_table *ours, const char *variant,
                   const bench_table *peers);

#endif
