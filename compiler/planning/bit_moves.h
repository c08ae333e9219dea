/* Where the bits of packed codes live, so that few instructions bring them into 16-bit floats.
 *
 * A code becomes a float by having its sign put on top, and its exponent and mantissa put where
 * they meet in the wider type. Each bit gets there by a rotation and a mask, and the repack is free
 * to store it anywhere. So we search for the arrangement that needs the fewest. That of FP4 in bf16
 * is fixed instead, since another decoder reads it too. */
#ifndef MX_COMPILER_PLANNING_BIT_MOVES_H
#define MX_COMPILER_PLANNING_BIT_MOVES_H

#include <stdint.h>

/* pair |= rotl(word, rotation) & mask */
typedef struct {
    int pair;
    int word;
    int rotation;
    uint32_t mask;
} mx_bit_move;

enum { MX_MAX_BIT_MOVES = 48 };

/* The smallest group of 32-bit words that holds a whole number of pairs. */
typedef struct {
    int words;
    int pairs;
    int count;
    mx_bit_move moves[MX_MAX_BIT_MOVES];
} mx_bit_moves;

/* `field` has the bits of a 16-bit float that a code fills: 4, 6 or 8 of them. */
mx_bit_moves mx_bit_moves_find(uint16_t field);

#endif
