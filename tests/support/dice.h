/* Seeded random numbers that are the same on every machine. */
#ifndef MX_DICE_H
#define MX_DICE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t state;
} dice;

static inline uint64_t dice_bits(dice *d) { /* SplitMix64 */
    uint64_t z = d->state += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

/* Both ends included. */
static inline int dice_between(dice *d, int lowest, int highest) {
    return lowest + (int)(dice_bits(d) % (uint64_t)(highest - lowest + 1));
}

static inline bool dice_one_in(dice *d, int n) {
    return dice_between(d, 1, n) == 1;
}

/* A bell curve with a deviation of about 1. */
static inline float dice_normal(dice *d) {
    uint64_t bits = dice_bits(d);
    int sum = 0;
    for (int i = 0; i < 3; i++)
        sum += (int)(bits >> 21 * i & 0x1fffff) - 0x100000;
    return (float)sum / 0x100000;
}

#define DICE_PICK(d, ...)                                                                          \
    ((const int[]){__VA_ARGS__}[dice_bits(d) % (sizeof((const int[]){__VA_ARGS__}) / sizeof(int))])

#endif
