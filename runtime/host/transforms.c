#include "runtime/host/transforms.h"

#include <math.h>

#include "runtime/host/codec.h"

void mx_hadamard(float *values, int count, uint32_t signs) {
    for (int i = 0; i < count; i++)
        values[i] = fmaf(values[i], signs >> i % MX_HADAMARD & 1 ? -0.25F : 0.25F, 0);
    for (int distance = 1; distance < MX_HADAMARD; distance *= 2) {
        for (int i = 0; i < count; i++) {
            if (i & distance)
                continue;
            float low = values[i];
            values[i] = low + values[i + distance];
            values[i + distance] = low - values[i + distance];
        }
    }
}

static uint32_t mix(uint32_t word) {
    word = (word ^ word >> 16) * MX_MIX_FIRST;
    word = (word ^ word >> 13) * MX_MIX_SECOND;
    return word ^ word >> 16;
}

uint32_t mx_noise_key(uint64_t seed, uint32_t line) {
    return mix(mix(mix((uint32_t)seed + MX_NOISE_STEP) ^ (uint32_t)(seed >> 32)) ^ line);
}

/* Noise of up to half a step either way, with the step of the binade that the magnitude is in. */
static float round_stochastically(const mx_encoding *encoding, float magnitude, uint32_t key,
                                  int64_t column) {
    uint32_t noise = mix(key + (uint32_t)(column / 2) * MX_NOISE_STEP) >> column % 2 * 16 & 0xFFFF;
    float normal = fmaxf(magnitude, ldexpf(1, 1 - encoding->bias));
    float step = ldexpf(1, ilogbf(normal) - encoding->mantissa_bits);
    return rintf(magnitude / step + (((float)noise + 0.5F) / 65536 - 0.5F)) * step;
}

float mx_nudge(const mx_encoding *encoding, mxjit_rounding rounding, float value, uint32_t key,
               int64_t column) {
    float magnitude = fminf(fabsf(value), mx_float_of(mx_largest_as_f32(encoding)));
    uint32_t bits = mx_bits_of(magnitude);
    /* A tie's last bit is clear, so its odd neighbours pass no other tie. */
    if (rounding == MXJIT_ROUND_TIES_AWAY)
        magnitude = mx_float_of(bits | 1);
    else if (rounding == MXJIT_ROUND_TIES_TO_ZERO && bits > 0)
        magnitude = mx_float_of((bits - 1) | 1);
    else if (rounding == MXJIT_ROUND_STOCHASTIC)
        magnitude = round_stochastically(encoding, magnitude, key, column);
    return copysignf(magnitude, value);
}
