/* Checking a caller's description of a matrix, and reading a block-scaled one. */
#include "runtime/host/matrix.h"

#include <inttypes.h>

#include "runtime/arithmetic.h"
#include "runtime/status.h"

/* More elements than any address space holds, yet far from overflowing an offset. */
#define MAX_SPAN (INT64_C(1) << 56)

mxjit_status mx_resolve_rows(const char *name, const void *data, int64_t rows, int64_t width,
                             int64_t *stride) {
    if (*stride == 0)
        *stride = width;
    if (*stride < width)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "%s_stride is %" PRId64 ", less than the %" PRId64 " of a row", name,
                       *stride, width);
    if (rows > 0 && *stride > MAX_SPAN / rows)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "%" PRId64 " rows of %s, %" PRId64 " apart, do not fit in memory", rows,
                       name, *stride);
    if (!data && rows > 0 && width > 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s is NULL", name);
    return MXJIT_OK;
}

mxjit_status mx_resolve_scaled_shape(mx_scaled_matrix *matrix) {
    MX_TRY(mx_resolve_block("format", matrix->format, &matrix->block));
    if (matrix->rows < 0 || matrix->columns < 0 || matrix->columns > MAX_SPAN)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "no matrix has %" PRId64 " rows and %" PRId64 " columns", matrix->rows,
                       matrix->columns);
    if (matrix->columns % matrix->block != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "a row of %" PRId64 " elements is not a multiple of the block, %d",
                       matrix->columns, matrix->block);
    return MXJIT_OK;
}

mxjit_status mx_resolve_scaled_matrix(mx_scaled_matrix *matrix) {
    MX_TRY(mx_resolve_scaled_shape(matrix));
    MX_TRY(mx_resolve_rows("codes", matrix->codes, matrix->rows,
                           matrix->columns * mx_format_bits(matrix->format) / 8,
                           &matrix->codes_stride));
    return mx_resolve_rows("scales", matrix->scales, matrix->rows, matrix->columns / matrix->block,
                           &matrix->scales_stride);
}

void mx_read_scaled(const mx_scaled_matrix *matrix, const mx_code_values *values, int64_t row,
                    int64_t first, int count, double *to, int64_t step) {
    int bits = mx_format_bits(matrix->format);
    const uint8_t *scales = matrix->scales + row * matrix->scales_stride;
    uint8_t codes[MX_MAX_BLOCK];
    mx_unpack_codes(codes, matrix->codes + row * matrix->codes_stride + first * bits / 8, bits,
                    count);
    for (int group = 0; group < count; group += MX_LANES) {
        double scale = values->scale[scales[(first + group) / matrix->block]];
        for (int i = group; i < group + MX_LANES; i++)
            to[i * step] = values->element[codes[i]] * scale;
    }
}
