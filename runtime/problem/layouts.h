/* Layouts of codes and scales, as rows of a table that the host and the templates both read. */
#ifndef MX_RUNTIME_PROBLEM_LAYOUTS_H
#define MX_RUNTIME_PROBLEM_LAYOUTS_H

#include <stdbool.h>

#include "mxjit.h"

/* One place of a number written in mixed radix, and the bytes that a unit of it is worth. */
typedef struct {
    int radix;
    int step;
} mx_digit;

/* Tiles follow one another in row-major order. Within one, a row and a column have two digits
 * each, the low one first. */
typedef struct {
    const char *name;
    bool for_codes; /* otherwise for scales; the linear one is for both */
    int row_multiple;
    int column_multiple;
    mx_digit row[2];
    mx_digit column[2];
} mx_layout;

enum { MX_LAYOUT_COUNT = MXJIT_LAYOUT_AITER_CODES + 1 };

extern const mx_layout mx_layouts[MX_LAYOUT_COUNT];

static inline int mx_tile_extent(const mx_digit digits[2]) {
    return digits[0].radix * digits[1].radix;
}

/* Checks that the layout suits the contents, and that a tiled one was given no stride. Then pads
 * the extents, to those of the dense matrix of bytes that the layout fills. */
mxjit_status mx_layout_pad(const char *name, mxjit_layout layout, bool for_codes, int64_t stride,
                           int64_t *rows, int64_t *row_bytes);

/* `stride` is that of a linear matrix, or the padded row of a tiled one. */
int64_t mx_layout_offset(mxjit_layout layout, int64_t stride, int64_t row, int64_t column);

/* Copy `count` bytes of one row, from byte `first` on, out of or into a matrix on the host. */
void mx_layout_read(uint8_t *bytes, const uint8_t *matrix, mxjit_layout layout, int64_t stride,
                    int64_t row, int64_t first, int64_t count);
void mx_layout_write(const uint8_t *bytes, uint8_t *matrix, mxjit_layout layout, int64_t stride,
                     int64_t row, int64_t first, int64_t count);

#endif
