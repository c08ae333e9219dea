/* The fp64 reference of a product, a tile at a time. */
#include "runtime/host/reference.h"

#include <math.h>

#include "runtime/arithmetic.h"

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

MX_INLINE void add_run(mx_row_sums *restrict sums, const float *x, float least_normal,
                       const panel *restrict w, int count) {
    double sum[COLUMNS] = {0};
    double magnitude[COLUMNS] = {0};
    for (int k = 0; k < count; k++) {
        double value = x[k];
        double size = value != 0 && fabs(value) < least_normal ? least_normal : fabs(value);
#pragma GCC unroll COLUMNS
        for (int j = 0; j < COLUMNS; j++) {
            sum[j] += value * w->value[k][j];
            magnitude[j] += size * w->magnitude[k][j];
        }
    }
    for (int j = 0; j < COLUMNS; j++) {
        sums->sum[j] += sum[j];
        sums->magnitude[j] += magnitude[j];
        sums->runs[j] += fabs(sum[j]);
    }
}

MX_VECTORIZED static void add_runs(const mx_operands *operands, mx_selection tile,
                                   mx_row_sums *sums) {
    float least_normal = mx_float_of(operands->x_type.codec.least_normal);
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
            float x[MX_RUN];
            mx_read_floats(&operands->x_type, x, operands->x,
                           tile.rows[i] * operands->x_stride + first, count);
            add_run(&sums[i], x, least_normal, &w, count);
        }
    }
}

void mx_reference_sums(const mx_operands *operands, mx_selection tile, mx_row_sums *sums) {
    memset(sums, 0, tile.row_count * sizeof *sums);
    add_runs(operands, tile, sums);
}
