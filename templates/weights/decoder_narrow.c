#include "templates/weights/decoder_narrow.h"

#include "runtime/problem/quantizing.h"
#include "templates/weights/decoder.h"
#include "templates/weights/decoder_narrow_fp4.h"

static bool looks_up(const context *c) {
    return mx_narrows_fp4(&c->blueprint->packing);
}

static value top_level(value factor) {
    return band(reinterpret(factor, IR_I32), MX_FACTOR_TOP_LEVEL);
}

/* A pair of zero and a power of two, which is just that power in f32. */
static value in_high_half(value level) {
    return reinterpret(power_of_two(level), IR_BF16X2);
}

static value is_nan(value factor) {
    return eq(band(reinterpret(factor, IR_I32), MX_FACTOR_VALUE), MX_FACTOR_VALUE);
}

/* The exponent field of the multiplier that the row's largest scale has. A strip for the exact path
 * has a factor of 1, and plain scales for multipliers. */
static value top_field(const context *c, value factor) {
    value bits = reinterpret(factor, IR_I32);
    value shift_field = shr(band(bits, INT32_MAX), MX_F32_MANTISSA_BITS);
    value is_plain = c->packing->may_need_exact ? lt(INT32_MAX, bits) : VALUE(false);
    value level = add(top_level(factor), pick(is_plain, 0, c->packing->deficit));
    return sub(level, add(shift_field, LEVEL_OF_ONE - 2 * MX_F32_BIAS));
}

/* The highest scale byte with that field. A NaN has no shift, and takes the highest of all. */
static value top_byte(const context *c, value factor) {
    value next = shl(add(top_field(c, factor), 1), c->packing->scale->mantissa_bits);
    return pick(is_nan(factor), 0xFF, sub(next, 1));
}

void narrow_prepare(const context *c) {
    context stored = stored_context(c);
    if (looks_up(c))
        fp4_fill_table(&stored);
}

row_raises narrow_raises(const context *c, const value factors[]) {
    const mx_packing *p = c->packing;
    int wanted_field = MX_F32_BIAS + p->deficit + mx_fp8_top_exponent(p->element);
    row_raises raises;
    for (int row = 0; row < NARROW_ROWS; row++) {
        if (looks_up(c)) {
            raises.lines_of_zero[row] = fp4_line_of_zero(c, top_byte(c, factors[row]));
            continue;
        }
        value level = sub(LEVEL_OF_ONE + wanted_field, top_field(c, factors[row]));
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
    return pick(is_nan(factor), factor, power_of_two(level));
}

chunk narrow_load(const context *c, value panels, int panel_chunks, value strip, value offset) {
    if (looks_up(c))
        return fp4_load(c, panels, panel_chunks, strip, offset);
    strip_address at = strip_locate(c, panels, panel_chunks, strip);
    return chunk_load(c, &at, offset);
}

/* A multiplication picks either half of an operand for free. With a zero in the low half of the
 * other, its result is an f32, ready for the conversion. */
static void multiply_and_round(const context *c, const chunk *packed, const row_raises *raises,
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
            int pair = word / NARROW_ROWS * 4 + word % NARROW_ROWS + i % 2 * NARROW_ROWS;
            value code = pair_splat(reinterpret(pairs[pair], IR_BF16X2), i / 2);
            value multiplier = multipliers[mx_scale_slot(p, mx_pair_offset(p, pair))];
            elements[i] = reinterpret(fmadd(code, multiplier, zeros), IR_F32);
        }
        operands[word] = c->isa->four_to_e4m3(elements);
    }
}

void narrow_decode(const context *c, const chunk *packed, const row_raises *raises,
                   value operands[]) {
    if (looks_up(c))
        fp4_look_up(c, packed, raises->lines_of_zero, operands);
    else
        multiply_and_round(c, packed, raises, operands);
}
