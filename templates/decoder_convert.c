/* The decoder for hardware that converts a pair of codes and scales it in one instruction.
 *
 * Codes lie in the order of their pairs, and a scale's byte is an f32's exponent field. */
#include "templates/decoder.h"

enum { F32_MANTISSA_BITS = 23 };

static int word_pairs(const context *c) {
    return c->packing->lane_pairs / c->packing->code_words;
}

static void encode(const context *c, const plain_chunk *plain, chunk *packed, value scale_bytes[]) {
    const mx_packing *p = c->packing;
    int bits = mx_encoding_bits(p->element);
    for (int i = 0; i < p->code_words; i++)
        packed->codes[i] = VALUE(0);
    for (int i = 0; i < p->lane_pairs; i++) {
        value both =
            band(bor(plain->pairs[i], shr(plain->pairs[i], 16 - bits)), (1 << 2 * bits) - 1);
        value *word = &packed->codes[i / word_pairs(c)];
        *word = bor(shl(both, i % word_pairs(c) * 2 * bits), *word);
    }
    for (int slot = 0; slot < p->scale_slots; slot++) {
        value scale = power_of_two(scale_nearest_in_window(c, plain->scales[slot].level));
        scale_bytes[slot] = shr(reinterpret(scale, IR_I32), F32_MANTISSA_BITS);
    }
}

static void spread(const context *c, const chunk *packed, value pairs[]) {
    for (int i = 0; i < c->packing->lane_pairs; i++)
        pairs[i] = packed->codes[i / word_pairs(c)];
}

static value convert_pair(const context *c, value word, int pair, value scale) {
    return c->isa->convert_codes(c->packing->element, c->pair, word, pair % word_pairs(c), scale);
}

static value apply_scale(const context *c, value word, int pair, const scale_parts *scale) {
    return convert_pair(c, word, pair, power_of_two(scale->level));
}

static void decode(const context *c, const chunk *packed, value operands[]) {
    spread(c, packed, operands);
    for (int i = 0; i < c->packing->lane_pairs; i++) {
        int slot = mx_scale_slot(c->packing, mx_pair_offset(c->packing, i));
        value scale = shl(chunk_scale_byte(c, packed, slot), F32_MANTISSA_BITS);
        operands[i] = convert_pair(c, operands[i], i, reinterpret(scale, IR_F32));
    }
}

const decoder decoder_convert = {encode, decode, spread, apply_scale};
