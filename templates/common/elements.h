/* Narrow floats on the device: rounding an f32 to one, and going between values and codes.
 *
 * Everything follows from an encoding's properties, in f32 and integer arithmetic that is exact or
 * correctly rounded, so every target gives the host's bytes. */
#ifndef MX_TEMPLATES_COMMON_ELEMENTS_H
#define MX_TEMPLATES_COMMON_ELEMENTS_H

#include "compiler/ir/ir.h"
#include "runtime/problem/formats.h"

/* The encoding's value nearest to an f32 magnitude, as an f32. It saturates. Only stochastic
 * rounding reads `noise`, which has 16 random bits. */
value element_round(const mx_encoding *encoding, mxjit_rounding rounding, value magnitude,
                    value noise);

/* The code for a magnitude that the encoding has, with the sign of the f32 `sign`. */
value element_code(const mx_encoding *encoding, value magnitude, value sign);

/* A shorter way for codes of four bits: those nearest to |number| * factor, packed eight to a word,
 * with ties to even and the signs of `signs`. The factor is a power of two, and no
 * product lies above the top binade. */
void elements_round_to_nibbles(const mx_encoding *encoding, int count, const value numbers[],
                               value factor, const value signs[], value words[]);

/* The same for pairs of bf16, with their own signs. A word's first four codes come from the low
 * halves of four pairs, and its others from their high halves. */
void elements_round_pairs_to_nibbles(const mx_encoding *encoding, int count, const value pairs[],
                                     value factor, value words[]);

/* The f32 value of any code, of an element or of a scale. */
value element_value(const mx_encoding *encoding, value code);

/* Codes as one little-endian stream of bits, which fills whole words. */
void elements_pack(int bits, int count, const value codes[], value words[]);
value element_unpack(int bits, const value words[], int index);

#endif
