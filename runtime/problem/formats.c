#include "runtime/problem/formats.h"

#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

// clang-format off
/*                                        sign exp  man bias subnormals */
static const mx_encoding e2m1 = {"e2m1",  1,   2,   1,  1,   true,  MX_ALL_FINITE};
static const mx_encoding e2m3 = {"e2m3",  1,   2,   3,  1,   true,  MX_ALL_FINITE};
static const mx_encoding e3m2 = {"e3m2",  1,   3,   2,  3,   true,  MX_ALL_FINITE};
static const mx_encoding e4m3 = {"e4m3",  1,   4,   3,  7,   true,  MX_TOP_CODE_IS_NAN};
static const mx_encoding e5m2 = {"e5m2",  1,   5,   2,  15,  true,  MX_IEEE_SPECIALS};
static const mx_encoding e8m0 = {"e8m0",  0,   8,   0,  127, false, MX_TOP_CODE_IS_NAN};
static const mx_encoding f16  = {"f16",   1,   5,   10, 15,  true,  MX_IEEE_SPECIALS};
static const mx_encoding bf16 = {"bf16",  1,   8,   7,  127, true,  MX_IEEE_SPECIALS};
static const mx_encoding f32  = {"f32",   1,   8,   23, 127, true,  MX_IEEE_SPECIALS};

static const mx_format formats[] = {
    {MXJIT_F32,        "f32",        &f32,  NULL,  0},
    {MXJIT_BF16,       "bf16",       &bf16, NULL,  0},
    {MXJIT_F16,        "f16",        &f16,  NULL,  0},
    {MXJIT_E4M3,       "e4m3",       &e4m3, NULL,  0},
    {MXJIT_MXFP4,      "mxfp4",      &e2m1, &e8m0, 32},
    {MXJIT_NVFP4,      "nvfp4",      &e2m1, &e4m3, 16},
    {MXJIT_MXFP6_E2M3, "mxfp6_e2m3", &e2m3, &e8m0, 32},
    {MXJIT_MXFP6_E3M2, "mxfp6_e3m2", &e3m2, &e8m0, 32},
    {MXJIT_MXFP8_E4M3, "mxfp8_e4m3", &e4m3, &e8m0, 32},
    {MXJIT_MXFP8_E5M2, "mxfp8_e5m2", &e5m2, &e8m0, 32},
};
// clang-format on

const mx_format *mx_format_of(mxjit_type type) {
    for (int i = 0; i < MX_COUNT(formats); i++)
        if (formats[i].type == type)
            return &formats[i];
    return NULL;
}

uint32_t mx_largest_code(const mx_encoding *encoding) {
    uint32_t top = (1U << (encoding->exponent_bits + encoding->mantissa_bits)) - 1;
    switch (encoding->specials) {
    case MX_TOP_CODE_IS_NAN: return top - 1;
    case MX_IEEE_SPECIALS: return top - (1U << encoding->mantissa_bits);
    default: return top;
    }
}

int mx_largest_exponent(const mx_encoding *encoding) {
    return (int)(mx_largest_code(encoding) >> encoding->mantissa_bits) - encoding->bias;
}

int mx_smallest_exponent(const mx_encoding *encoding) {
    return encoding->subnormals ? 1 - encoding->bias - encoding->mantissa_bits : -encoding->bias;
}

mxjit_status mx_resolve_block(const char *role, const mx_format *format, int32_t *block) {
    if (!format || !format->scale)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s must be block-scaled, such as mxfp4", role);
    if (*block == 0)
        *block = format->block;
    if (!mx_is_power_of_two(*block) || *block < MX_MIN_BLOCK || *block > MX_MAX_BLOCK)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the block is %d, but must be 16, 32, 64 or 128",
                       *block);
    return MXJIT_OK;
}

const char *const mx_scale_rule_names[] = {
    [MXJIT_SCALE_EVEN] = "even",   [MXJIT_SCALE_FLOOR] = "floor",      [MXJIT_SCALE_CEIL] = "ceil",
    [MXJIT_SCALE_RCEIL] = "rceil", [MXJIT_SCALE_EVEN_175] = "even175",
};

mxjit_status mx_check_scale_rule(const mx_format *format, mxjit_scale_rule rule) {
    if ((unsigned)rule >= (unsigned)MX_COUNT(mx_scale_rule_names))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "scale_rule %d is unknown", (int)rule);
    if (mx_format_has_global_scale(format) && rule != MXJIT_SCALE_EVEN)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "%s rounds its scales to nearest even, and takes no other scale rule",
                       format->name);
    return MXJIT_OK;
}

mxjit_type mxjit_type_from_name(const char *name) {
    for (int i = 0; name && i < MX_COUNT(formats); i++)
        if (strcmp(formats[i].name, name) == 0)
            return formats[i].type;
    return MXJIT_NONE;
}

const char *mxjit_type_name(mxjit_type type) {
    const mx_format *format = mx_format_of(type);
    return format ? format->name : NULL;
}

int mxjit_type_bits(mxjit_type type) {
    const mx_format *format = mx_format_of(type);
    return format ? mx_format_bits(format) : 0;
}

int mxjit_type_block(mxjit_type type) {
    const mx_format *format = mx_format_of(type);
    return format ? format->block : 0;
}
