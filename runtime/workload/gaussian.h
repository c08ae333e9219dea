/* Seeded random data, which does not depend on the number of cores. */
#ifndef MX_RUNTIME_WORKLOAD_GAUSSIAN_H
#define MX_RUNTIME_WORKLOAD_GAUSSIAN_H

#include "mxjit.h"

/* The output of SplitMix64 at `position`. */
static inline uint64_t mx_random_bits(uint64_t position) {
    uint64_t z = position * 0x9E3779B97F4A7C15;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
}

/* Normal values of a plain float type around 0, for free(). NULL if memory ran out. */
void *mx_gaussian(mxjit_type type, int64_t count, double deviation, uint64_t seed);

#endif
