/* How Hopper's tensor cores add, for tests of the checker. The simulator sums in f32 instead. */
#ifndef MX_TESTS_TENSOR_CORE_H
#define MX_TESTS_TENSOR_CORE_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

static inline double cut_to(double value, double unit) {
    return (double)(int64_t)(value * (1 / unit)) * unit;
}

/* An instruction cuts its products and the accumulator toward zero, so many bits below the largest
 * of them, and then cuts their sum. One accumulator takes all of K, which is the worst case. */
static inline float tensor_core_sum(const float *x, const float *w, int64_t count, bool in_fp8) {
    int depth = in_fp8 ? 32 : 16;
    int aligned_bits = in_fp8 ? 13 : 25;
    int kept_bits = in_fp8 ? 13 : 23;
    double sum = 0;
    for (int64_t first = 0; first < count; first += depth) {
        double largest = fabs(sum);
        int64_t end = first + depth < count ? first + depth : count;
        for (int64_t k = first; k < end; k++) {
            double size = fabs((double)x[k] * w[k]);
            largest = size > largest ? size : largest;
        }
        double unit = largest > 0 ? ldexp(1, ilogb(largest) - aligned_bits) : 1;
        sum = cut_to(sum, unit);
        for (int64_t k = first; k < end; k++)
            sum += cut_to((double)x[k] * w[k], unit);
        sum = sum != 0 ? cut_to(sum, ldexp(1, ilogb(sum) - kept_bits)) : 0;
    }
    return (float)sum;
}

#endif
