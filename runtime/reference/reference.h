/* The fp64 reference of a product, a tile at a time. It shares no code with the kernels. */
#ifndef MX_RUNTIME_REFERENCE_H
#define MX_RUNTIME_REFERENCE_H

#include "runtime/host/floats.h"
#include "runtime/host/matrix.h"

enum {
    MX_REFERENCE_ROWS = 64,
    MX_REFERENCE_COLUMNS = 32,
    MX_RUN = 64, /* kernels take K in aligned runs of this length, in any order */
};

typedef struct {
    mx_float_type x_type;
    const void *x;
    int64_t x_stride;
    mx_scaled_matrix weights;
    mx_code_values code_values;
} mx_operands;

/* Any rows of x against any rows of the weights. */
typedef struct {
    const int32_t *rows;
    int row_count;
    const int32_t *columns;
    int column_count;
} mx_selection;

typedef struct {
    double sum[MX_REFERENCE_COLUMNS]; /* of x * w */
    double
        magnitude[MX_REFERENCE_COLUMNS]; /* of |x * w|, a subnormal x taken as the least normal */
    double runs[MX_REFERENCE_COLUMNS];   /* of the magnitudes of the runs' sums */
} mx_row_sums;

/* Fills in `code_values` from the weights' format. */
void mx_reference_prepare(mx_operands *operands);

/* `tile` is at most MX_REFERENCE_ROWS by MX_REFERENCE_COLUMNS. */
void mx_reference_sums(const mx_operands *operands, mx_selection tile, mx_row_sums *sums);

#endif
