/* Dot products in fp64, a tile at a time. They share no code with the kernels. */
#ifndef MX_RUNTIME_REFERENCE_SUMS_H
#define MX_RUNTIME_REFERENCE_SUMS_H

#include "runtime/host/matrix.h"

enum {
    MX_TILE_ROWS = 64,
    MX_TILE_COLUMNS = 32,
    MX_RUN = 64, /* kernels take K in aligned runs of this length, in any order */
};

/* One weight matrix of a product, in the linear layout. */
typedef struct {
    const mxjit_problem *problem;
    mx_scaled_matrix matrix;
    mx_code_values code_values;
    uint32_t least_normal_x; /* as f32 bits */
    bool wants_squares;      /* as the FP8 path does */
} mx_multiplier;

void mx_multiplier_open(const mxjit_problem *problem, mx_scaled_matrix matrix, mx_multiplier *by);

/* What one row of x gives with each weight row of a tile: sums over K, of the products x * w. */
typedef struct {
    double sum[MX_TILE_COLUMNS];
    /* A subnormal x counts as the least normal here, as tensor cores align terms by exponent. */
    double magnitude[MX_TILE_COLUMNS];
    double run_magnitudes[MX_TILE_COLUMNS]; /* these two of each run's sum */
    double run_squares[MX_TILE_COLUMNS];
    double prefix_squares[MX_TILE_COLUMNS];   /* of the sum so far, at the end of each run */
    double squares[MX_TILE_COLUMNS];          /* only if `wants_squares` */
    double signs[MX_TILE_COLUMNS];            /* these two only on the FP8 path */
    double run_sign_squares[MX_TILE_COLUMNS]; /* of each run's sum of signs */
} mx_row_sums;

/* Multiplies dense rows of x, a tile's at most, by the chosen rows of the weights. */
void mx_tile_sums(const mx_multiplier *by, const float *x, int rows, const int32_t *weight_rows,
                  int columns, mx_row_sums *sums);

#endif
