/* Dot products in fp64, a tile at a time. They share no code with the kernels. */
#ifndef MX_RUNTIME_REFERENCE_SUMS_H
#define MX_RUNTIME_REFERENCE_SUMS_H

#include "runtime/host/matrix.h"

enum {
    MX_TILE_ROWS = 64,
    MX_TILE_COLUMNS = 32,
    MX_RUN = 64, /* kernels take K in aligned runs of this length, in any order */
};

/* One weight matrix of a product. */
typedef struct {
    const mxjit_problem *problem;
    mx_scaled_matrix matrix;
    mx_code_values code_values;
    uint32_t least_normal_x; /* as f32 bits */
} mx_multiplier;

void mx_multiplier_open(const mxjit_problem *problem, mx_scaled_matrix matrix, mx_multiplier *by);

/* What one row of x gives with each weight row of a tile. In magnitudes, a subnormal x counts as
 * the least normal number, since tensor cores align terms by their exponents. */
typedef struct {
    double sum[MX_TILE_COLUMNS];       /* of x * w */
    double magnitude[MX_TILE_COLUMNS]; /* of |x * w| */
    double runs[MX_TILE_COLUMNS];      /* of the magnitudes of the runs' sums */
} mx_row_sums;

/* Multiplies dense rows of x, a tile's at most, by the chosen rows of the weights. */
void mx_tile_sums(const mx_multiplier *by, const float *x, int rows, const int32_t *weight_rows,
                  int columns, mx_row_sums *sums);

#endif
