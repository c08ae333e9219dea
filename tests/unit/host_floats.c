/* Conversion between the plain floats, against the definition of their encodings. */
#include <fenv.h>
#include <math.h>

#include "mxjit_host.h"
#include "runtime/host/codec.h"
#include "tests/support/harness.h"

enum { CODES = 1 << 16, SIGN = 1 << 15 };
static const mxjit_type types[] = {MXJIT_BF16, MXJIT_F16};

static uint16_t narrowed(mxjit_type type, float value) {
    uint16_t code = 0;
    mxjit_host_convert(&code, type, &value, MXJIT_F32, 1);
    return code;
}

LOOP_TEST(every_code_widens_exactly_and_comes_back, 2) {
    static uint16_t codes[CODES], back[CODES];
    static float values[CODES];
    const mx_encoding *encoding = mx_format_of(types[_i])->element;
    for (int code = 0; code < CODES; code++)
        codes[code] = code;
    ASSERT_OK(mxjit_host_convert(values, MXJIT_F32, codes, types[_i], CODES));
    ASSERT_OK(mxjit_host_convert(back, types[_i], values, MXJIT_F32, CODES));
    for (int code = 0; code < CODES; code++) {
        float exact = (float)mx_decode(encoding, code);
        if (isnan(exact) ? !isnan(values[code]) || !isnan(mx_decode(encoding, back[code]))
                         : mx_bits_of(values[code]) != mx_bits_of(exact) || back[code] != code)
            ck_abort_msg("%#x widens to %a and comes back as %#x", code, values[code], back[code]);
    }
}

LOOP_TEST(narrowing_rounds_to_nearest_even, 2) {
    const mx_encoding *encoding = mx_format_of(types[_i])->element;
    uint32_t largest = mx_largest_code(encoding);
    for (uint32_t code = 0; code <= largest; code++) {
        double next = code < largest ? mx_decode(encoding, code + 1)
                                     : ldexp(2, mx_largest_exponent(encoding));
        float tie = (float)((mx_decode(encoding, code) + next) / 2);
        float values[] = {nextafterf(tie, 0), tie, -nextafterf(tie, INFINITY)};
        uint16_t got[3];
        mxjit_host_convert(got, types[_i], values, MXJIT_F32, 3);
        if (got[0] != code || got[1] != code + code % 2 || got[2] != (SIGN | (code + 1)))
            ck_abort_msg("around %a: %#x %#x %#x", tie, got[0], got[1], got[2]);
    }
    ck_assert_uint_eq(narrowed(types[_i], 0x1.fffffep127F), largest + 1);
    ck_assert_uint_gt(narrowed(types[_i], mx_float_of(MX_F32_INFINITY + 1)), largest + 1);
}

TEST(the_callers_rounding_mode_is_ignored_and_kept) {
    fesetround(FE_UPWARD);
    uint16_t code = narrowed(MXJIT_F16, 0x1p-26F);
    int mode = fegetround();
    fesetround(FE_TONEAREST);
    ck_assert_uint_eq(code, 0);
    ck_assert_int_eq(mode, FE_UPWARD);
}

TEST(bad_conversions_are_refused) {
    float value = 0;
    ASSERT_OK(mxjit_host_convert(NULL, MXJIT_F16, NULL, MXJIT_F32, 0));
    ASSERT_REFUSED(mxjit_host_convert(NULL, MXJIT_F16, &value, MXJIT_F32, 1),
                   MXJIT_INVALID_ARGUMENT, "to is NULL");
    ASSERT_REFUSED(mxjit_host_convert(&value, MXJIT_F32, &value, MXJIT_MXFP4, 1),
                   MXJIT_INVALID_ARGUMENT, "from_type");
}
