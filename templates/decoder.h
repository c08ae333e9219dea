/* Decoders: from a lane's packed chunk to the operands of its matrix instructions.
 *
 * Each comes with its inverse, which the repack runs. compiler/packing.h chooses among them. */
#ifndef MX_DECODER_H
#define MX_DECODER_H

#include "templates/chunk.h"
#include "templates/scale.h"

/* A lane's share of a chunk, before it is packed. */
typedef struct {
    value pairs[MX_MAX_CHUNK_PAIRS]; /* a code in the low bits of each half, by mx_pair_offset */
    scale_parts scales[MX_MAX_SCALE_SLOTS]; /* positive, and shifted by the row's factor */
} plain_chunk;

typedef struct {
    /* Gives the codes' words, and a byte for each scale. */
    void (*encode)(const context *c, const plain_chunk *plain, chunk *packed, value scale_bytes[]);
    /* Gives MX_CHUNK_OPERANDS words: those of the chunk's instructions, one after another. */
    void (*decode)(const context *c, const chunk *packed, value operands[]);
} decoder;

extern const decoder decoder_multiply;
extern const decoder decoder_table;

static inline const decoder *decoder_of(const context *c) {
    return c->packing->decoder == MX_DECODE_BY_TABLE ? &decoder_table : &decoder_multiply;
}

/* The first half of decoder_multiply: the codes in position (bit_moves.h), but not yet scaled. */
void spread_codes(const context *c, const chunk *packed, value pairs[]);

/* The second: a pair in position times one half of a pair of multipliers. The product is exact. */
value scale_pair(const context *c, value pair, value multipliers, int half);

#endif
