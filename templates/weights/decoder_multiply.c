/* The decoder for 16-bit operands that moves each code's bits into place, and multiplies once. */
#include "templates/weights/decoder.h"

static const uint32_t both_halves = 0x10001;

/* The sign goes on top, and the rest where exponent and mantissa meet. */
static value in_position(const context *c, value pair) {
    const mx_packing *p = c->packing;
    int bits = mx_encoding_bits(p->element);
    uint32_t sign = 1U << (bits - 1);
    return bor(shl(band(pair, sign * both_halves), 16 - bits),
               shl(band(pair, (sign - 1) * both_halves),
                   p->compute->mantissa_bits - p->element->mantissa_bits));
}

void decoder_encode_multipliers(const context *c, const plain_chunk *plain, value scale_bytes[]) {
    const mx_packing *p = c->packing;
    for (int slot = 0; slot < p->scale_slots; slot++) {
        const scale_parts *scale = &plain->scales[slot];
        value bits = scale_multiplier(c, scale_nearest_in_window(c, scale->level), scale->fraction);
        scale_bytes[slot] = band(shr(bits, p->stored_bit), 0xFF);
    }
}

static void encode(const context *c, const plain_chunk *plain, chunk *packed, value scale_bytes[]) {
    const mx_packing *p = c->packing;
    const mx_bit_moves *moves = &p->moves;
    for (int i = 0; i < p->code_words; i++)
        packed->codes[i] = VALUE(0);
    for (int group = 0; group < p->code_words / moves->words; group++) {
        for (const mx_bit_move *m = moves->moves; m < moves->moves + moves->count; m++) {
            value pair = in_position(c, plain->pairs[group * moves->pairs + m->pair]);
            value *word = &packed->codes[group * moves->words + m->word];
            *word = bor(rotr(band(pair, m->mask), m->rotation), *word);
        }
    }
    decoder_encode_multipliers(c, plain, scale_bytes);
}

/* Leaves the codes in position (bit_moves.h). */
static void spread(const context *c, const chunk *packed, value pairs[]) {
    const mx_bit_moves *moves = &c->packing->moves;
    for (int i = 0; i < c->packing->lane_pairs; i++)
        pairs[i] = VALUE(0);
    for (int group = 0; group < c->packing->code_words / moves->words; group++) {
        for (const mx_bit_move *m = moves->moves; m < moves->moves + moves->count; m++) {
            value word = packed->codes[group * moves->words + m->word];
            value *pair = &pairs[group * moves->pairs + m->pair];
            *pair = bor(band(rotl(word, m->rotation), m->mask), *pair);
        }
    }
}

static value half_as_f32(value pair, int half) {
    return pair.type == IR_F32X2 ? vector_element(pair, IR_F32, half) : widen_bf16(pair, half);
}

value decoder_scale_pair(const context *c, value pair, value multipliers, int half) {
    if (c->pair == IR_F16X2 || c->blueprint->target->has_bf16_multiply) {
        value scale = pair_splat(reinterpret(multipliers, c->pair), half);
        return reinterpret(mul(reinterpret(pair, c->pair), scale), IR_I32);
    }
    /* The products fit in bf16, so in f32 their low halves are zero and need no rounding. */
    value scale = widen_bf16(multipliers, half);
    value low = reinterpret(mul(half_as_f32(pair, 0), scale), IR_I32);
    value high = reinterpret(mul(half_as_f32(pair, 1), scale), IR_I32);
    return bor(shr(low, 16), high);
}

static value apply_scale(const context *c, value in_position, int pair, const scale_parts *scale) {
    (void)pair;
    return decoder_scale_pair(c, in_position, scale_multiplier(c, scale->level, scale->fraction),
                              0);
}

value decoder_two_multipliers(const context *c, const chunk *packed, int slot) {
    const mx_packing *p = c->packing;
    value word = rotr(packed->scales[slot / 4], slot % 2 * 8);
    return bor(band(word, (0xFFU << p->stored_bit) * both_halves), p->implied_bits * both_halves);
}

static void decode(const context *c, const chunk *packed, value operands[]) {
    value multipliers[MX_MAX_SCALE_SLOTS];
    for (int slot = 0; slot < c->packing->scale_slots; slot++)
        multipliers[slot] = decoder_two_multipliers(c, packed, slot);
    decoder_of(c)->spread(c, packed, operands);
    for (int i = 0; i < c->packing->lane_pairs; i++) {
        int slot = mx_scale_slot(c->packing, mx_pair_offset(c->packing, i));
        operands[i] = decoder_scale_pair(c, operands[i], multipliers[slot], slot % 4 / 2);
    }
}

const decoder decoder_multiply = {encode, decode, spread, apply_scale};
