/* Integer arithmetic on sizes. */
#ifndef MX_RUNTIME_BASE_ARITHMETIC_H
#define MX_RUNTIME_BASE_ARITHMETIC_H

#include <stdbool.h>
#include <stdint.h>

#define MX_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t mx_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t mx_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t mx_ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t mx_round_up(int64_t a, int64_t multiple) {
    return mx_ceil_div(a, multiple) * multiple;
}

static inline bool mx_is_power_of_two(int64_t a) {
    return a > 0 && (a & (a - 1)) == 0;
}

#endif
