/* What the host's quantizer does to values on their way to codes, if it is asked to. */
#ifndef MX_RUNTIME_HOST_TRANSFORMS_H
#define MX_RUNTIME_HOST_TRANSFORMS_H

#include "runtime/problem/formats.h"

/* The orthonormal transform of every 16 values. Bit i of `signs` first negates the i-th. */
void mx_hadamard(float *values, int count, uint32_t signs);

/* The key of a row's noise; see runtime/problem/quantizing.h. `line` is 2 * row + half. */
uint32_t mx_noise_key(uint64_t seed, uint32_t line);

/* Moves a value so that rounding it to nearest even is rounding the original as asked. */
float mx_nudge(const mx_encoding *encoding, mxjit_rounding rounding, float value, uint32_t key,
               int64_t column);

#endif
