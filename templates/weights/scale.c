#include "templates/weights/scale.h"

#include "runtime/base/arithmetic.h"
#include "runtime/problem/quantizing.h"

scale_parts scale_take_apart(const context *c, value byte) {
    const mx_encoding *scale = c->packing->scale;
    int fraction_bits = scale->mantissa_bits;
    int fraction_mask = (1 << fraction_bits) - 1;
    int magnitude_mask = (1 << (scale->exponent_bits + fraction_bits)) - 1;
    value magnitude = band(byte, magnitude_mask);
    value field = shr(magnitude, fraction_bits);

    scale_parts parts = {.is_zero = VALUE(false), .is_negative = VALUE(false)};
    parts.is_nan = lt(mx_largest_code(scale), magnitude);
    parts.level = add(field, LEVEL_OF_ONE - scale->bias);
    parts.fraction = band(magnitude, fraction_mask);
    if (scale->sign_bits)
        parts.is_negative = lt(magnitude_mask, byte);
    if (scale->subnormals) {
        /* A subnormal counts steps of the smallest value, and converting that count normalizes it.
         */
        value is_subnormal = eq(field, 0);
        value steps = reinterpret(convert(magnitude, IR_F32), IR_I32);
        value level = add(shr(steps, MX_F32_MANTISSA_BITS),
                          LEVEL_OF_ONE + mx_smallest_exponent(scale) - MX_F32_BIAS);
        value fraction = band(shr(steps, MX_F32_MANTISSA_BITS - fraction_bits), fraction_mask);
        parts.level = pick(is_subnormal, level, parts.level);
        parts.fraction = pick(is_subnormal, fraction, parts.fraction);
        parts.is_zero = eq(magnitude, 0);
    }
    return parts;
}

value scale_nearest_in_window(const context *c, value level) {
    const mx_exponents *window = &c->packing->window;
    return clamp(level, LEVEL_OF_ONE + window->lowest, LEVEL_OF_ONE + window->highest);
}

value scale_share_of_decoder(const context *c, value level) {
    const mx_exponents *window = &c->packing->window;
    return clamp(level, LEVEL_OF_ONE + window->lowest, LEVEL_OF_ONE + mx_max(window->highest, 0));
}

value scale_multiplier(const context *c, value level, value fraction) {
    const mx_packing *p = c->packing;
    value field = sub(level, LEVEL_OF_ONE - p->compute->bias - p->deficit);
    return bor(shl(field, p->compute->mantissa_bits),
               shl(fraction, p->compute->mantissa_bits - p->scale->mantissa_bits));
}

value power_of_two(value level) {
    return reinterpret(shl(sub(level, LEVEL_OF_ONE - MX_F32_BIAS), MX_F32_MANTISSA_BITS), IR_F32);
}
