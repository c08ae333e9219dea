/* What the repack reads: one strip of the weights as the user stores them, in any layout and at any
 * alignment. A thread reads whole units, which are runs of a row that lie under one scale. */
#ifndef MX_TEMPLATES_WEIGHTS_REPACK_SOURCE_H
#define MX_TEMPLATES_WEIGHTS_REPACK_SOURCE_H

#include "templates/common/scaled_matrix.h"

enum { MAX_UNIT = 32, MAX_UNIT_WORDS = MAX_UNIT / 4, MAX_BATCH = 4 };

typedef struct {
    scaled_matrix matrix; /* with a unit for a block */
    value is_aligned;
    int batch; /* the units that are worth loading at once */
    int unit_k;
    int row_threads; /* that share a row, and take its units in turn */
    value row;       /* this thread's, within the strip, */
    value turn;      /* and its first unit there */
    value stored_row;
    value row_is_real;

    int span_k; /* what shared memory holds of each row at a time */
    int code_pitch;
    int scale_pitch;
    value staged_codes;
    value staged_scales;
    int shared_bytes;
} source;

/* Padding is zero, in this and in the next. */
typedef struct {
    value words[MAX_UNIT_WORDS];
    value scale_byte;
} source_unit;

/* A lane's share of a chunk. A pair has a code in each half. */
typedef struct {
    value pairs[MX_MAX_CHUNK_PAIRS];
    value scale_bytes[MX_MAX_SCALE_SLOTS];
} source_chunk;

/* For a block of so many warps, which lends it the shared memory from `shared` on. */
source source_open(const context *c, int warps, value group, value strip, value shared);

/* Whether it is linear and aligned, and the same source where that is known. Its loads then need no
 * branches, so several can be in flight. */
value source_is_plain(const source *s);
source source_as_plain(const source *s);

/* From this thread's row. */
source_unit source_read_unit(const context *c, const source *s, value index);

/* The whole block copies a span, one chunk for each warp, into shared memory. After a barrier,
 * each warp can take its own from there. */
void source_stage_span(const context *c, const source *s, value span);
void source_stage_unit(const source *s, value index, const source_unit *unit);
source_chunk source_take_chunk(const context *c, const source *s);

#endif
