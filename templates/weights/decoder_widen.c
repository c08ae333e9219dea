/* The decoder for hardware that widens codes as they lie, in the order of their pairs. Its scales
 * are decoder_multiply's. */
#include "runtime/problem/quantizing.h"
#include "templates/weights/decoder.h"

static const uint32_t both_halves = 0x10001;

static void encode(const context *c, const plain_chunk *plain, chunk *packed, value scale_bytes[]) {
    decoder_pack_in_order(c, plain, packed);
    decoder_encode_multipliers(c, plain, scale_bytes);
}

/* With a deficit, each f16 shrinks to the subnormal that has the bits of the wanted bf16. */
static void widen(const context *c, const chunk *packed, value pairs[]) {
    const mx_packing *p = c->packing;
    c->isa->widen_codes(p->element, packed->codes, c->pair == IR_F16X2 || p->deficit, pairs);
    if (!p->deficit)
        return;
    uint32_t bits_of_one = 1U << (-mx_smallest_exponent(p->compute) - p->deficit);
    value factor = reinterpret(ir_constant(c->ir, IR_I32, bits_of_one * both_halves), IR_F16X2);
    for (int i = 0; i < p->lane_pairs; i++)
        pairs[i] = reinterpret(mul(reinterpret(pairs[i], IR_F16X2), factor), IR_I32);
}

/* This conversion leaves no deficit, so the multipliers lose theirs. It is 128, and their exponent
 * fields are all larger, so an XOR subtracts it. An MX scale's field is then its E8M0 byte, which
 * the conversion applies on the way. */
static value convert_pair(const context *c, const chunk *packed, int pair) {
    const mx_packing *p = c->packing;
    int slot = mx_scale_slot(p, mx_pair_offset(p, pair));
    value word = packed->codes[pair / 4];
    if (!p->scale->mantissa_bits) {
        value scales = bxor(rotr(packed->scales[slot / 4], p->stored_bit), p->deficit * 0x1010101U);
        return c->isa->convert_to_bf16(word, pair % 4, scales, slot % 4);
    }
    value codes =
        c->isa->convert_to_bf16(word, pair % 4, ir_constant(c->ir, IR_I32, p->compute->bias), 0);
    value multipliers = bxor(decoder_two_multipliers(c, packed, slot),
                             (p->deficit << p->compute->mantissa_bits) * both_halves);
    return decoder_scale_pair(c, codes, multipliers, slot % 4 / 2);
}

static void decode(const context *c, const chunk *packed, value operands[]) {
    if (c->blueprint->has_ptx_92)
        for (int i = 0; i < c->packing->lane_pairs; i++)
            operands[i] = convert_pair(c, packed, i);
    else
        decoder_multiply.decode(c, packed, operands);
}

/* With a deficit, the multiplier for 2^0 would be infinite, so it is applied in two steps. */
static value apply_scale(const context *c, value widened, int pair, const scale_parts *scale) {
    if (!c->packing->deficit)
        return decoder_multiply.apply_scale(c, widened, pair, scale);
    value two = ir_constant(c->ir, IR_I32, (MX_F32_BIAS + 1) << c->packing->compute->mantissa_bits);
    scale_parts half = *scale;
    half.level = sub(scale->level, 1);
    return decoder_multiply.apply_scale(c, decoder_scale_pair(c, widened, two, 0), pair, &half);
}

const decoder decoder_widen = {encode, decode, widen, apply_scale};
