/* Checking a caller's description of a matrix, and reading a block-scaled one. */
#include "runtime/host/matrix.h"

#include <inttypes.h>

#include "mxjit_quantize.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/layouts.h"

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

mxjit_status mx_resolve_laid_out(const char *name, const void *data, mxjit_layout layout,
                                 bool for_codes, int64_t rows, int64_t row_bytes, int64_t *stride) {
    MX_TRY(mx_layout_pad(name, layout, for_codes, *stride, &rows, &row_bytes));
    return mx_resolve_rows(name, data, rows, row_bytes, stride);
}

mx_region mx_host_region(const char *name, const void *data, int64_t rows, int64_t row_bytes,
                         int64_t stride) {
    return (mx_region){name,
                       (uintptr_t)data,
                       row_bytes,
                       row_bytes ? rows : 0,
                       stride,
                       .matrices = 1,
                       .group_stride = rows * stride};
}

static mx_region laid_out(const char *name, const void *data, mxjit_layout layout, int64_t rows,
                          int64_t row_bytes, int64_t stride) {
    if (layout == MXJIT_LAYOUT_LINEAR || rows == 0)
        return mx_host_region(name, data, rows, row_bytes, stride);
    int64_t bytes = (int64_t)mxjit_layout_bytes(layout, rows, row_bytes);
    return mx_host_region(name, data, 1, bytes, bytes);
}

void mx_scaled_regions(const mx_scaled_matrix *m, mx_region regions[2]) {
    regions[0] = laid_out("codes", m->codes, m->codes_layout, m->rows,
                          m->columns * mx_format_bits(m->format) / 8, m->codes_stride);
    regions[1] = laid_out("scales", m->scales, m->scales_layout, m->rows, m->columns / m->block,
                          m->scales_stride);
}

mxjit_status mx_check_arrays_apart(const void *to, int64_t to_bytes, const void *from,
                                   int64_t from_bytes) {
    mx_region written = mx_host_region("to", to, 1, to_bytes, to_bytes);
    mx_region read = mx_host_region("from", from, 1, from_bytes, from_bytes);
    return mx_region_check_apart(&written, &read, 1);
}

mxjit_status mx_check_host_extents(int64_t rows, int64_t columns) {
    if (rows < 0 || columns < 0 || rows > MAX_SPAN || columns > MAX_SPAN)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "no matrix has %" PRId64 " rows and %" PRId64 " columns", rows, columns);
    return MXJIT_OK;
}

mxjit_status mx_resolve_scaled_shape(mx_scaled_matrix *matrix) {
    MX_TRY(mx_resolve_block("format", matrix->format, &matrix->block));
    MX_TRY(mx_check_host_extents(matrix->rows, matrix->columns));
    if (matrix->columns % matrix->block != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "a row of %" PRId64 " elements is not a multiple of the block, %d",
                       matrix->columns, matrix->block);
    return MXJIT_OK;
}

mxjit_status mx_resolve_scaled_matrix(mx_scaled_matrix *matrix) {
    MX_TRY(mx_resolve_scaled_shape(matrix));
    MX_TRY(mx_resolve_laid_out("codes", matrix->codes, matrix->codes_layout, true, matrix->rows,
                               matrix->columns * mx_format_bits(matrix->format) / 8,
                               &matrix->codes_stride));
    return mx_resolve_laid_out("scales", matrix->scales, matrix->scales_layout, false, matrix->rows,
                               matrix->columns / matrix->block, &matrix->scales_stride);
}

void mx_read_scaled(const mx_scaled_matrix *matrix, const mx_code_values *values, int64_t row,
                    int64_t first, int count, double *to) {
    int bits = mx_format_bits(matrix->format);
    uint8_t bytes[MX_MAX_BLOCK];
    uint8_t codes[MX_MAX_BLOCK];
    mx_layout_read(bytes, matrix->codes, matrix->codes_layout, matrix->codes_stride, row,
                   first * bits / 8, count * bits / 8);
    mx_unpack_codes(codes, bytes, bits, count);
    for (int group = 0; group < count; group += MX_LANES) {
        int64_t at = mx_layout_offset(matrix->scales_layout, matrix->scales_stride, row,
                                      (first + group) / matrix->block);
        double scale = values->scale[matrix->scales[at]];
        for (int i = group; i < group + MX_LANES; i++)
            to[i] = values->element[codes[i]] * scale;
    }
}
