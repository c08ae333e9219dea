#include "runtime/reference/sums.h"

#include <math.h>

#include "runtime/base/arithmetic.h"
#include "runtime/problem/acts.h"
#include "runtime/reference/rounding.h"

enum { COLUMNS = MX_TILE_COLUMNS };

/* One run of the weights, with the columns along the vector lanes. */
typedef struct {
    _Alignas(64) double value[MX_RUN][COLUMNS];
    double magnitude[MX_RUN][COLUMNS];
    double square[MX_RUN][COLUMNS];
    double sign[MX_RUN][COLUMNS];
} panel;

void mx_multiplier_open(const mxjit_problem *problem, mx_scaled_matrix matrix, mx_multiplier *by) {
    by->problem = problem;
    by->matrix = matrix;
    by->wants_squares = problem->flags & MXJIT_PROBLEM_FP8;
    by->least_normal_x = mx_codec_of(mx_format_of(mx_compute_type(problem))->element).least_normal;
    mx_code_values *values = &by->code_values;
    mx_tabulate_codes(matrix.format, values);
    /* The contract makes no difference between an infinite weight and a NaN. */
    for (int code = 0; code < MX_COUNT(values->element); code++)
        if (isinf(values->element[code]))
            values->element[code] = NAN;
}

/* A function of its own, so that compilers keep all of `sum` in vector registers. */
MX_VECTORIZED static void multiply(double *restrict result, const double *restrict x,
                                   const double (*restrict w)[COLUMNS], int count) {
    double sum[COLUMNS] = {0};
    for (int k = 0; k < count; k++)
#pragma GCC unroll COLUMNS
        for (int j = 0; j < COLUMNS; j++)
            sum[j] += x[k] * w[k][j];
    memcpy(result, sum, sizeof sum);
}

MX_INLINE double sign_of(double value) {
    int64_t bits = mx_bits_of_double(value);
    int64_t is_nonzero = -(int64_t)((bits & INT64_MAX) != 0);
    return mx_double_of(((bits & INT64_MIN) | mx_bits_of_double(1)) & is_nonzero);
}

MX_INLINE void add_run(const mx_multiplier *by, mx_row_sums *restrict sums, const float x[MX_RUN],
                       const panel *w, int count) {
    uint32_t least_normal = by->least_normal_x;
    double x_value[MX_RUN];
    double x_magnitude[MX_RUN];
    for (int k = 0; k < MX_RUN; k++) {
        uint32_t bits = mx_bits_of(x[k]) & MX_F32_MAGNITUDE;
        x_value[k] = x[k];
        x_magnitude[k] = mx_float_of(mx_choose(bits - 1 < least_normal, least_normal, bits));
    }
    double sum[COLUMNS];
    double magnitude[COLUMNS];
    multiply(sum, x_value, w->value, count);
    multiply(magnitude, x_magnitude, w->magnitude, count);
    for (int j = 0; j < COLUMNS; j++) {
        sums->sum[j] += sum[j];
        sums->magnitude[j] += magnitude[j];
        sums->run_magnitudes[j] += fabs(sum[j]);
        sums->run_squares[j] += sum[j] * sum[j];
        sums->prefix_squares[j] += sums->sum[j] * sums->sum[j];
    }
}

MX_INLINE void add_squares(mx_row_sums *restrict sums, const float x[MX_RUN], const panel *w,
                           int count) {
    double x_square[MX_RUN];
    for (int k = 0; k < MX_RUN; k++)
        x_square[k] = (double)x[k] * x[k];
    double squares[COLUMNS];
    multiply(squares, x_square, w->square, count);
    for (int j = 0; j < COLUMNS; j++)
        sums->squares[j] += squares[j];
}

MX_INLINE void add_signs(mx_row_sums *restrict sums, const float x[MX_RUN], const panel *w,
                         int count) {
    double x_sign[MX_RUN];
    for (int k = 0; k < MX_RUN; k++)
        x_sign[k] = sign_of(x[k]);
    double signs[COLUMNS];
    multiply(signs, x_sign, w->sign, count);
    for (int j = 0; j < COLUMNS; j++) {
        sums->signs[j] += signs[j];
        sums->run_sign_squares[j] += signs[j] * signs[j];
    }
}

/* With few rows of x this is most of the work. So the codes are first gathered as the panel has
 * them, which lets it fill in order. Columns beyond the tile's get zeros. */
MX_INLINE void decode_run(const mx_multiplier *by, const int32_t *weight_rows, int columns,
                          int64_t first, int count, panel *restrict w) {
    const mx_scaled_matrix *m = &by->matrix;
    int bits = mx_format_bits(m->format);
    uint8_t codes[COLUMNS][MX_RUN] = {0};
    for (int j = 0; j < columns; j++)
        mx_unpack_codes(codes[j], m->codes + weight_rows[j] * m->codes_stride + first * bits / 8,
                        bits, count);
    for (int start = 0; start < count; start += MX_MIN_BLOCK) {
        const uint8_t *of_block = m->scales + (first + start) / m->block;
        double scales[COLUMNS] = {0};
        for (int j = 0; j < columns; j++)
            scales[j] = by->code_values.scale[of_block[weight_rows[j] * m->scales_stride]];
        for (int k = start; k < start + MX_MIN_BLOCK; k++)
#pragma GCC unroll COLUMNS
            for (int j = 0; j < COLUMNS; j++)
                w->value[k][j] = by->code_values.element[codes[j][k]] * scales[j];
    }
}

/* From the values in a panel, all that follows. `grids` are those of the FP8 path, or NULL. */
MX_INLINE void complete_panel(const mx_multiplier *by, const mx_grid *restrict grids,
                              panel *restrict w) {
    for (int k = 0; grids && k < MX_RUN; k++)
        for (int j = 0; j < COLUMNS; j++) {
            w->value[k][j] = mx_round_to_grid(w->value[k][j], grids[j]);
            w->sign[k][j] = sign_of(w->value[k][j]);
        }
    for (int k = 0; k < MX_RUN; k++)
        for (int j = 0; j < COLUMNS; j++)
            w->magnitude[k][j] = fabs(w->value[k][j]);
    for (int k = 0; by->wants_squares && k < MX_RUN; k++)
        for (int j = 0; j < COLUMNS; j++)
            w->square[k][j] = w->value[k][j] * w->value[k][j];
}

MX_VECTORIZED static void add_runs(const mx_multiplier *by, const float *x, int rows,
                                   const int32_t *weight_rows, int columns, mx_row_sums *sums) {
    int64_t depth = by->matrix.columns;
    bool in_fp8 = by->problem->flags & MXJIT_PROBLEM_FP8;
    mx_grid grids[COLUMNS] = {0};
    for (int j = 0; in_fp8 && j < columns; j++)
        grids[j] = mx_weight_grid(by->problem, &by->matrix, &by->code_values, weight_rows[j]);
    float x_runs[MX_TILE_ROWS][MX_RUN] = {0};
    panel w = {0};
    for (int64_t first = 0; first < depth; first += MX_RUN) {
        int count = (int)mx_min(MX_RUN, depth - first);
        decode_run(by, weight_rows, columns, first, count, &w);
        complete_panel(by, in_fp8 ? grids : NULL, &w);
        for (int i = 0; i < rows; i++)
            memcpy(x_runs[i], x + i * depth + first, count * sizeof *x);
        /* In turns, so that the part of the panel in use stays in the nearest cache. */
        for (int i = 0; i < rows; i++)
            add_run(by, &sums[i], x_runs[i], &w, count);
        for (int i = 0; by->wants_squares && i < rows; i++)
            add_squares(&sums[i], x_runs[i], &w, count);
        for (int i = 0; in_fp8 && i < rows; i++)
            add_signs(&sums[i], x_runs[i], &w, count);
    }
}

void mx_tile_sums(const mx_multiplier *by, const float *x, int rows, const int32_t *weight_rows,
                  int columns, mx_row_sums *sums) {
    memset(sums, 0, rows * sizeof *sums);
    add_runs(by, x, rows, weight_rows, columns, sums);
}
