#include "templates/quantize/block_scale.h"

#include <float.h>

#include "runtime/problem/quantizing.h"
#include "templates/common/elements.h"

value largest_magnitude(int count, const value values[]) {
    if (count == 1)
        return absolute(values[0]);
    return most(largest_magnitude(count / 2, values),
                largest_magnitude(count - count / 2, values + count / 2));
}

static value choose_exponent(const scale_recipe *recipe, value largest) {
    const mx_encoding *element = recipe->format->element;
    value bits = reinterpret(largest, IR_I32);
    value field = shr(add(bits, mx_scale_rule_carry(recipe->rule, element)), MX_F32_MANTISSA_BITS);
    int bias = recipe->format->scale->bias;
    int lowest_field = MX_F32_BIAS + mx_largest_exponent(element) - bias;
    value code = sub(most(field, lowest_field), lowest_field);
    return recipe->plain_zeros ? pick(eq(bits, 0), bias, code) : code;
}

static value choose_float(const scale_recipe *recipe, value largest) {
    const mx_encoding *scale = recipe->format->scale;
    value largest_element = reinterpret(
        ir_constant(largest.ir, IR_I32, mx_largest_as_f32(recipe->format->element)), IR_F32);
    value wanted = quot(largest, mul(largest_element, recipe->global_scale));
    if (!recipe->as_acts)
        wanted = pick(eq(reinterpret(wanted, IR_I32), 0), ir_float(largest.ir, 1), wanted);
    value rounded = element_round(scale, MXJIT_ROUND_TIES_EVEN, wanted, VALUE(0));
    value code = element_code(scale, rounded, rounded);
    return recipe->as_acts ? code : most(code, 1);
}

/* The bits of the least magnitude that spoils its block. A kernel cannot refuse a global scale that
 * is not positive and normal, so under one every block is spoilt. */
static value least_spoiling(const scale_recipe *recipe) {
    if (!mx_format_has_global_scale(recipe->format))
        return VALUE(MX_F32_INFINITY);
    int least_normal = 1 << MX_F32_MANTISSA_BITS;
    value bits = reinterpret(recipe->global_scale, IR_I32);
    value is_usable = lt(sub(bits, least_normal), MX_F32_INFINITY - least_normal);
    return pick(is_usable, ir_constant(bits.ir, IR_I32, MX_F32_INFINITY), 0);
}

block_scale block_scale_choose(const scale_recipe *recipe, value largest) {
    const mx_format *format = recipe->format;
    value code = mx_format_has_global_scale(format) ? choose_float(recipe, largest)
                                                    : choose_exponent(recipe, largest);
    value spoiling = least_spoiling(recipe);
    value is_nan = le(spoiling, reinterpret(largest, IR_I32));
    code = pick(is_nan, mx_largest_code(format->scale) + 1, code);
    return (block_scale){code, format->scale->subnormals ? bor(is_nan, eq(code, 0)) : is_nan};
}

/* With a correctly rounded reciprocal, one correction makes a product the correctly rounded
 * quotient (Markstein). So that nothing leaves the normal range meanwhile, both operands first
 * move by the power of two that brings the divisor near 1. Quotients stop at about `limit`. */
static void divide(int count, value numbers[], value divisor, value limit) {
    mx_ir *ir = divisor.ir;
    value exponent = band(reinterpret(divisor, IR_I32), MX_F32_INFINITY);
    value shift =
        reinterpret(most(sub(0x7F000000, least(exponent, 0x7F000000)), 0x00400000), IR_F32);
    divisor = mul(divisor, shift);
    value reciprocal = quot(1, divisor);
    value negated = mul(divisor, ir_float(ir, -1));
    for (int i = 0; i < count; i++) {
        value number = least(mul(absolute(numbers[i]), shift), mul(divisor, limit));
        value quotient = mul(number, reciprocal);
        numbers[i] = fmadd(fmadd(quotient, negated, number), reciprocal, quotient);
    }
}

value block_scale_remove(const scale_recipe *recipe, block_scale scale, int count,
                         value numbers[]) {
    const mx_encoding *encoding = recipe->format->scale;
    if (!mx_format_has_global_scale(recipe->format)) {
        value level = sub(MX_F32_BIAS + encoding->bias, scale.code);
        return reinterpret(shl(level, MX_F32_MANTISSA_BITS), IR_F32);
    }
    mx_ir *ir = scale.code.ir;
    value divisor = mul(element_value(encoding, scale.code), recipe->global_scale);
    uint32_t largest = mx_largest_as_f32(recipe->format->element);
    value limit = reinterpret(ir_constant(ir, IR_I32, largest + 0x100), IR_F32); /* a hair above */
    if (recipe->as_acts) {
        value reciprocal = least(quot(1, divisor), ir_float(ir, FLT_MAX));
        for (int i = 0; i < count; i++)
            numbers[i] = least(mul(absolute(numbers[i]), reciprocal), limit);
    } else {
        divide(count, numbers, divisor, limit);
    }
    return ir_float(ir, 1);
}
