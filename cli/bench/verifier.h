/* Checking many results of one cell for little more than the price of one.
 *
 * The verifier remembers the last y that the reference accepted. What has the same bits again is
 * right again, and only the rest goes back to the reference. */
#ifndef MX_CLI_BENCH_VERIFIER_H
#define MX_CLI_BENCH_VERIFIER_H

#include "cli/bench/measure.h"

typedef struct {
    bool few_rows; /* look at every column of a few rows, and download no others */

    bench_cell cell;
    int64_t rows;
    uint16_t *x; /* those few rows */
    uint16_t *latest;
    uint16_t *accepted;
    int64_t capacity; /* of each of the two */
    bool has_accepted;
} bench_verifier;

/* Judges the rig's y. Start with a struct that is zero but for `few_rows`. */
bool bench_verify(bench_verifier *verifier, const bench_rig *rig, const bench_cell *cell,
                  char note[BENCH_NOTE_BYTES]);

void bench_free_verifier(bench_verifier *verifier);

#endif
