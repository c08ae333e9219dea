/* The decoder for hardware that converts a pair of codes and scales it in one instruction.
 *
 * Codes lie in the order of their pairs. A scale's byte has the last 8 bits that it needs of an
 * f32, so for a power of two its exponent field. The instruction takes no more than that: under a
 * scale with a fraction the codes become f32, are multiplied, and narrow without rounding. */
#include "runtime/problem/quantizing.h"
#include "templates/weights/decoder.h"

static int byte_position(const context *c) {
    return MX_F32_MANTISSA_BITS - c->packing->scale->mantissa_bits;
}

static int word_pairs(const context *c) {
    return c->packing->lane_pairs / c->packing->code_words;
}

void decoder_pack_in_order(const context *c, const plain_chunk *plain, chunk *packed) {
    const mx_packing *p = c->packing;
    int bits = mx_encoding_bits(p->element);
    for (int i = 0; i < p->code_words; i++)
        packed->codes[i] = VALUE(0);
    for (int i = 0; i < p->lane_pairs; i++) {
        value both =
            band(bor(plain->pairs[i], shr(plain->pairs[i], 16 - bits)), (1 << 2 * bits) - 1);
        value *word = &packed->codes[2 * bits * i / 32];
        int shift = 2 * bits * i % 32;
        word[0] = bor(shl(both, shift), word[0]);
        if (shift + 2 * bits > 32)
            word[1] = bor(shr(both, 32 - shift), word[1]);
    }
}

static void encode(const context *c, const plain_chunk *plain, chunk *packed, value scale_bytes[]) {
    const mx_packing *p = c->packing;
    decoder_pack_in_order(c, plain, packed);
    for (int slot = 0; slot < p->scale_slots; slot++) {
        const scale_parts *scale = &plain->scales[slot];
        value power = reinterpret(power_of_two(scale_nearest_in_window(c, scale->level)), IR_I32);
        scale_bytes[slot] = bor(band(shr(power, byte_position(c)), 0xFF), scale->fraction);
    }
}

static void spread(const context *c, const chunk *packed, value pairs[]) {
    for (int i = 0; i < c->packing->lane_pairs; i++)
        pairs[i] = packed->codes[i / word_pairs(c)];
}

static value convert_pair(const context *c, value word, int pair, value scale) {
    const mx_encoding *element = c->packing->element;
    int index = pair % word_pairs(c);
    if (!c->packing->scale->mantissa_bits)
        return reinterpret(c->isa->convert_codes(element, c->pair, word, index, scale), IR_I32);
    value codes = c->isa->convert_codes(element, IR_F32X2, word, index, ir_float(c->ir, 1));
    value scales = reinterpret(vector_of(2, (value[]){scale, scale}), IR_F32X2);
    return reinterpret(convert(mul(codes, scales), c->pair), IR_I32);
}

/* Scales with a fraction span less than the window, so no strip needs the exact path for them. */
static value apply_scale(const context *c, value word, int pair, const scale_parts *scale) {
    return convert_pair(c, word, pair, power_of_two(scale->level));
}

static void decode(const context *c, const chunk *packed, value operands[]) {
    spread(c, packed, operands);
    for (int i = 0; i < c->packing->lane_pairs; i++) {
        int slot = mx_scale_slot(c->packing, mx_pair_offset(c->packing, i));
        value scale =
            bor(shl(chunk_scale_byte(c, packed, slot), byte_position(c)), c->packing->implied_bits);
        operands[i] = convert_pair(c, operands[i], i, reinterpret(scale, IR_F32));
    }
}

const decoder decoder_convert = {encode, decode, spread, apply_scale};
