/* Checking a caller's description of a matrix, and reading a block-scaled one. */
#ifndef MX_RUNTIME_HOST_MATRIX_H
#define MX_RUNTIME_HOST_MATRIX_H

#include "runtime/host/codec.h"
#include "runtime/problem/regions.h"

/* Checks `rows` rows of `width` elements at `data`, and makes a stride of 0 the dense one. */
mxjit_status mx_resolve_rows(const char *name, const void *data, int64_t rows, int64_t width,
                             int64_t *stride);

/* The same for bytes in any layout. The stride of a tiled one becomes its padded row. */
mxjit_status mx_resolve_laid_out(const char *name, const void *data, mxjit_layout layout,
                                 bool for_codes, int64_t rows, int64_t row_bytes, int64_t *stride);

/* The memory of rows that were found sound, for mx_region_check_apart. All sizes are in bytes. */
mx_region mx_host_region(const char *name, const void *data, int64_t rows, int64_t row_bytes,
                         int64_t stride);

mxjit_status mx_check_arrays_apart(const void *to, int64_t to_bytes, const void *from,
                                   int64_t from_bytes);

/* Refuses extents that are negative, or absurd. */
mxjit_status mx_check_host_extents(int64_t rows, int64_t columns);

typedef struct {
    const mx_format *format;
    int block;
    int64_t rows;
    int64_t columns;
    const uint8_t *codes;
    int64_t codes_stride;
    const uint8_t *scales;
    int64_t scales_stride;
    mxjit_layout codes_layout;
    mxjit_layout scales_layout;
} mx_scaled_matrix;

/* From the arguments of a quantization or of a dequantization, which name these alike. */
#define MX_SCALED_MATRIX_OF(args)                                                                  \
    ((mx_scaled_matrix){mx_format_of((args)->format), (args)->block, (args)->rows,                 \
                        (args)->columns, (args)->codes, (args)->codes_stride, (args)->scales,      \
                        (args)->scales_stride, (args)->codes_layout, (args)->scales_layout})

/* Checks the format, the block and the extents, and fills in the default block. */
mxjit_status mx_resolve_scaled_shape(mx_scaled_matrix *matrix);

/* The same, and then the codes and scales with their strides. */
mxjit_status mx_resolve_scaled_matrix(mx_scaled_matrix *matrix);

/* Those of its codes and of its scales, once it is resolved. */
void mx_scaled_regions(const mx_scaled_matrix *matrix, mx_region regions[2]);

/* Writes code * scale, which is exact, for `count` columns from `first` on. Both are
 * multiples of 16, and `count` is at most MX_MAX_BLOCK. */
void mx_read_scaled(const mx_scaled_matrix *matrix, const mx_code_values *values, int64_t row,
                    int64_t first, int count, double *to);

#endif
