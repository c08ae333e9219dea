/* The fp64 reference of a product, a tile at a time. */
#include "runtime/reference/reference.h"

#include <math.h>

#include "runtime/base/arithmetic.h"

enum { COLUMNS = MX_REFERENCE_COLUMNS };

/* One run of the weights, with the columns along the vector lanes. */
typedef struct {
    _Alignas(64) double value[MX_RUN][COLUMNS];
    double magnitude[MX_RUN][COLUMNS];
} panel;

void mx_reference_prepare(mx_operands *operands) {
    mx_code_values *values = &operands->code_values;
    mx_tabulate_codes(operands->weights.format, values);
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

MX_VECTORIZED static void add_runs(const mx_operands *operands, mx_selection tile,
                                   mx_row_sums *sums) {
    float x[MX_RUN] = {0};
    panel w = {0};
    for (int64_t first = 0; first < operands->weights.columns; first += MX_RUN) {
        int count = (int)mx_min(MX_RUN, operands->weights.columns - first);
        for (int j = 0; j < tile.column_count; j++)
            mx_read_scaled(&operands->weights, &operands->code_values, tile.columns[j], first,
                           count, &w.value[0][j], COLUMNS);
        for (int k = 0; k < count; k++)
            for (int j = 0; j < COLUMNS; j++)
                w.magnitude[k][j] = fabs(w.value[k][j]);
        for (int i = 0; i < tile.row_count; i++) {
            mx_read_floats(&operands->x_type, x, operands->x,
                           tile.rows[i] * operands->x_stride + first, count);
            add_run(&sums[i], x, operands->x_type.codec.least_normal, &w, count);
        }
    }
}

void mx_reference_sums(const mx_operands *operands, mx_selection tile, mx_row_sums *sums) {
    memset(sums, 0, tile.row_count * sizeof *sums);
    add_runs(operands, tile, sums);
}
