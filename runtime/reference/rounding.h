/* What a product does to its operands before it multiplies them: rounding x to its type,
 * quantizing it to `acts`, and on the FP8 path folding both operands (docs/fp8.md). */
#ifndef MX_RUNTIME_REFERENCE_ROUNDING_H
#define MX_RUNTIME_REFERENCE_ROUNDING_H

#include <math.h>

#include "runtime/host/matrix.h"

/* Rounds dense rows of K numbers in place. The results leave x's global scale out. */
mxjit_status mx_round_x(const mxjit_problem *problem, const float *global_scale, float *x,
                        int64_t rows);

/* Writes the E4M3 operands for a row of an x that comes in FP8, and returns the token's factor. Its
 * scales are f32, `scale_stride` bytes apart. */
float mx_fold_fp8_x(const mxjit_problem *problem, const uint8_t *codes, const char *scales,
                    int64_t scale_stride, float *x);

/* The numbers of a narrow float type times a power of two, with no upper limit. */
typedef struct {
    double precision; /* 2^-mantissa bits */
    double least_normal;
} mx_grid;

MX_INLINE int64_t mx_bits_of_double(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

MX_INLINE double mx_double_of(int64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* To nearest even. It compares bits, since compilers do not vectorize a comparison that may
 * trap. */
MX_INLINE double mx_round_to_grid(double value, mx_grid grid) {
    int64_t binade = mx_bits_of_double(value) & mx_bits_of_double(INFINITY);
    int64_t least = mx_bits_of_double(grid.least_normal);
    /* The last place of this is worth one step of the grid, so the addition rounds. */
    double aligner = mx_double_of(binade > least ? binade : least) * grid.precision * 0x1.8p52;
    return value + aligner - aligner;
}

/* What the FP8 path rounds one row of the weights to. */
mx_grid mx_weight_grid(const mxjit_problem *problem, const mx_scaled_matrix *weights,
                       const mx_code_values *values, int64_t row);

#endif
