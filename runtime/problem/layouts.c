#include "runtime/problem/layouts.h"

#include <string.h>

#include "mxjit_quantize.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

// clang-format off
const mx_layout mx_layouts[MX_LAYOUT_COUNT] = {
    /*                              name     codes  padding  row                  column */
    [MXJIT_LAYOUT_LINEAR]       = {"linear", true,  1,   1,  {{1, 0},   {1, 0}}, {{1, 0},  {1, 0}}},
    [MXJIT_LAYOUT_128X4]        = {"128x4",  false, 128, 4,  {{32, 16}, {4, 4}}, {{4, 1},  {1, 0}}},
    [MXJIT_LAYOUT_8X4]          = {"8x4",    false, 8,   4,  {{8, 4},   {1, 0}}, {{4, 1},  {1, 0}}},
    [MXJIT_LAYOUT_AITER_SCALES] = {"aiter",  false, 256, 8,  {{16, 4},  {2, 1}}, {{4, 64}, {2, 2}}},
    [MXJIT_LAYOUT_AITER_CODES]  = {"aiter",  true,  16,  32, {{16, 16}, {1, 0}}, {{16, 1}, {1, 0}}},
};
// clang-format on

mxjit_status mx_layout_pad(const char *name, mxjit_layout layout, bool for_codes, int64_t stride,
                           int64_t *rows, int64_t *row_bytes) {
    if (layout == MXJIT_LAYOUT_LINEAR)
        return MXJIT_OK;
    if ((unsigned)layout >= MX_LAYOUT_COUNT || mx_layouts[layout].for_codes != for_codes)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the layout of %s is %d, which is not one for %s",
                       name, (int)layout, for_codes ? "codes" : "scales");
    if (stride != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s has the layout %s, which takes no stride", name,
                       mx_layouts[layout].name);
    *rows = mx_round_up(*rows, mx_layouts[layout].row_multiple);
    *row_bytes = mx_round_up(*row_bytes, mx_layouts[layout].column_multiple);
    return MXJIT_OK;
}

static int64_t offset_in_tile(const mx_digit digits[2], int64_t index) {
    return index % digits[0].radix * digits[0].step +
           index / digits[0].radix % digits[1].radix * digits[1].step;
}

int64_t mx_layout_offset(mxjit_layout layout, int64_t stride, int64_t row, int64_t column) {
    if (layout == MXJIT_LAYOUT_LINEAR)
        return row * stride + column;
    const mx_layout *l = &mx_layouts[layout];
    int tile_rows = mx_tile_extent(l->row);
    int tile_columns = mx_tile_extent(l->column);
    return (row - row % tile_rows) * stride + (column - column % tile_columns) * tile_rows +
           offset_in_tile(l->row, row) + offset_in_tile(l->column, column);
}

void mx_layout_read(uint8_t *bytes, const uint8_t *matrix, mxjit_layout layout, int64_t stride,
                    int64_t row, int64_t first, int64_t count) {
    int64_t run = layout == MXJIT_LAYOUT_LINEAR ? count : 1;
    for (int64_t i = 0; i < count; i += run)
        memcpy(bytes + i, matrix + mx_layout_offset(layout, stride, row, first + i), run);
}

void mx_layout_write(const uint8_t *bytes, uint8_t *matrix, mxjit_layout layout, int64_t stride,
                     int64_t row, int64_t first, int64_t count) {
    int64_t run = layout == MXJIT_LAYOUT_LINEAR ? count : 1;
    for (int64_t i = 0; i < count; i += run)
        memcpy(matrix + mx_layout_offset(layout, stride, row, first + i), bytes + i, run);
}

size_t mxjit_layout_bytes(mxjit_layout layout, int64_t rows, int64_t row_bytes) {
    int64_t bytes;
    if ((unsigned)layout >= MX_LAYOUT_COUNT || mx_min(rows, row_bytes) < 0 ||
        mx_max(rows, row_bytes) > INT64_MAX / 2 ||
        __builtin_mul_overflow(mx_round_up(rows, mx_layouts[layout].row_multiple),
                               mx_round_up(row_bytes, mx_layouts[layout].column_multiple), &bytes))
        return 0;
    return (size_t)bytes;
}
