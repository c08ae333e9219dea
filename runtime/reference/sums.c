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
} panel;

void mx_multiplier_open(const mxjit_problem *problem, mx_scaled_matrix matrix, mx_multiplier *by) {
    by->problem = problem;
    by->matrix = matrix;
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

MX_INLINE void add_run(mx_row_sums *restrict sums, const float x[MX_RUN], uint32_t least_normal,
                       const panel *w, int count) {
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
        sums->runs[j] += fabs(sum[j]);
    }
}

MX_VECTORIZED static void add_runs(const mx_multiplier *by, const float *x, int rows,
                                   const int32_t *weight_rows, int columns, mx_row_sums *sums) {
    int64_t depth = by->matrix.columns;
    bool folds = by->problem->flags & MXJIT_PROBLEM_FP8;
    mx_grid grids[COLUMNS] = {0};
    for (int j = 0; folds && j < columns; j++)
        grids[j] = mx_weight_grid(by->problem, &by->matrix, &by->code_values, weight_rows[j]);
    float x_run[MX_RUN] = {0};
    panel w = {0};
    for (int64_t first = 0; first < depth; first += MX_RUN) {
        int count = (int)mx_min(MX_RUN, depth - first);
        for (int j = 0; j < columns; j++)
            mx_read_scaled(&by->matrix, &by->code_values, weight_rows[j], first, count,
                           &w.value[0][j], COLUMNS);
        for (int k = 0; folds && k < count; k++)
            for (int j = 0; j < COLUMNS; j++)
                w.value[k][j] = mx_round_to_grid(w.value[k][j], grids[j]);
        for (int k = 0; k < count; k++)
            for (int j = 0; j < COLUMNS; j++)
                w.magnitude[k][j] = fabs(w.value[k][j]);
        for (int i = 0; i < rows; i++) {
            memcpy(x_run, x + i * depth + first, count * sizeof *x);
            add_run(&sums[i], x_run, by->least_normal_x, &w, count);
        }
    }
}

void mx_tile_sums(const mx_multiplier *by, const float *x, int rows, const int32_t *weight_rows,
                  int columns, mx_row_sums *sums) {
    memset(sums, 0, rows * sizeof *sums);
    add_runs(by, x, rows, weight_rows, columns, sums);
}
