/* Decoders: from a lane's packed chunk to the operands of its matrix instructions.
 *
 * Each comes with its inverse, which the repack runs. compiler/planning/packing.h chooses among
 * them. */
#ifndef MX_TEMPLATES_WEIGHTS_DECODER_H
#define MX_TEMPLATES_WEIGHTS_DECODER_H

#include "templates/weights/chunk.h"
#include "templates/weights/scale.h"

/* A lane's share of a chunk, before it is packed. */
typedef struct {
    value pairs[MX_MAX_CHUNK_PAIRS]; /* a code in the low bits of each half, by mx_pair_offset */
    scale_parts scales[MX_MAX_SCALE_SLOTS]; /* positive, and shifted by the row's factor */
} plain_chunk;

typedef struct {
    /* Gives the codes' words, and a byte for each scale. The table has its own repack instead. */
    void (*encode)(const context *c, const plain_chunk *plain, chunk *packed, value scale_bytes[]);
    /* Gives MX_CHUNK_OPERANDS words: those of the chunk's instructions, one after another. */
    void (*decode)(const context *c, const chunk *packed, value operands[]);
    /* The same in two halves, for the exact path: as far as the codes alone go, and then one pair
     * by its share of a scale. NULL if no strip can need that path. */
    void (*spread)(const context *c, const chunk *packed, value pairs[]);
    value (*apply_scale)(const context *c, value spread, int pair, const scale_parts *scale);
} decoder;

extern const decoder decoder_convert;
extern const decoder decoder_multiply;
extern const decoder decoder_table;
extern const decoder decoder_widen;

/* For hardware that takes them so: the codes in the order of their pairs. */
void decoder_pack_in_order(const context *c, const plain_chunk *plain, chunk *packed);

/* Of decoder_multiply: a byte for each scale's multiplier. */
void decoder_encode_multipliers(const context *c, const plain_chunk *plain, value scale_bytes[]);

/* A pair times one half of a pair of multipliers. The product is exact. */
value decoder_scale_pair(const context *c, value pair, value multipliers, int half);

/* One mask makes the multipliers of two slots of a row, and a multiplication
 * picks its half for free. This slot's is half `slot % 4 / 2`. */
value decoder_two_multipliers(const context *c, const chunk *packed, int slot);

static inline const decoder *decoder_of(const context *c) {
    switch (c->packing->decoder) {
    case MX_DECODE_BY_CONVERTING: return &decoder_convert;
    case MX_DECODE_BY_TABLE: return &decoder_table;
    case MX_DECODE_BY_WIDENING: return &decoder_widen;
    default: return &decoder_multiply;
    }
}

#endif
