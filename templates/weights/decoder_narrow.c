#include "templates/weights/decoder_narrow.h"

#include "runtime/problem/quantizing.h"
#include "templates/weights/decoder.h"

static value top_level(value factor) {
    return band(reinterpret(factor, IR_I32), MX_FACTOR_TOP_LEVEL);
}

/* A pair of zero and a power of two, which is just that power in f32. */
static value in_high_half(value level) {
    return reinterpret(power_of_two(level), IR_BF16X2);
}

row_raises narrow_raises(const context *c, const value factors[]) {
    const mx_packing *p = c->packing;
    row_raises raises;
    for (int row = 0; row < NARROW_ROWS; row++) {
        value bits = reinterpret(factors[row], IR_I32);
        value field = shr(band(bits, INT32_MAX), MX_F32_MANTISSA_BITS);
        /* A strip for the exact path has a factor of 1, and plain scales for multipliers. */
        value missing = pick(lt(INT32_MAX, bits), MX_F32_BIAS - p->element->bias, 0);
        int offset = 2 * LEVEL_OF_ONE - MX_F32_BIAS + mx_fp8_top_exponent(p->element);
        value level = sub(add(add(field, missing), offset), top_level(factors[row]));
        value first = p->may_need_exact ? quot(add(level, LEVEL_OF_ONE), 2) : VALUE(LEVEL_OF_ONE);
        if (p->may_need_exact)
            raises.first[row] = pair_splat(in_high_half(first), 1);
        raises.second[row] = in_high_half(sub(add(level, LEVEL_OF_ONE), first));
    }
    return raises;
}

value narrow_factor(const context *c, value factor) {
    int highest = LEVEL_OF_ONE + MX_F32_BIAS + 1; /* infinity */
    value level = least(sub(top_level(factor), mx_fp8_top_exponent(c->packing->element)), highest);
    value is_nan = eq(band(reinterpret(factor, IR_I32), MX_FACTOR_VALUE), MX_FACTOR_VALUE);
    return pick(is_nan, factor, power_of_two(level));
}

/* A multiplication picks either half of an operand for free. With a zero in the low half of the
 * other, its result is an f32, ready for the conversion. */
void narrow_decode(const context *c, const chunk *packed, const row_raises *raises,
                   value operands[]) {
    const mx_packing *p = c->packing;
    value multipliers[MX_MAX_SCALE_SLOTS];
    for (int slot = 0; slot < p->scale_slots; slot++) {
        value two = reinterpret(decoder_two_multipliers(c, packed, slot), IR_BF16X2);
        if (p->may_need_exact)
            two = mul(two, raises->first[slot % NARROW_ROWS]);
        multipliers[slot] = mul(pair_splat(two, slot % 4 / 2), raises->second[slot % NARROW_ROWS]);
    }
    value pairs[MX_CHUNK_OPERANDS];
    decoder_multiply.spread(c, packed, pairs);
    value zeros = reinterpret(ir_constant(c->ir, IR_I32, 0), IR_BF16X2);
    for (int word = 0; word < MX_CHUNK_OPERANDS / 2; word++) {
        value elements[4];
        for (int i = 0; i < 4; i++) {
            int pair = word / NARROW_ROWS * 4 + word % NARROW_ROWS + i / 2 * NARROW_ROWS;
            value code = pair_splat(reinterpret(pairs[pair], IR_BF16X2), i % 2);
            value multiplier = multipliers[mx_scale_slot(p, mx_pair_offset(p, pair))];
            elements[i] = reinterpret(fmadd(code, multiplier, zeros), IR_F32);
        }
        operands[word] = c->isa->four_to_e4m3(elements);
    }
}
