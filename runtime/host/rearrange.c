/* Moving codes or scales from one layout to another, on the host. */
#include "mxjit_host.h"
#include "runtime/base/status.h"
#include "runtime/host/matrix.h"
#include "runtime/problem/layouts.h"

static mxjit_status resolve(const char *name, const void *data, mxjit_layout layout, int64_t rows,
                            int64_t row_bytes, int64_t *stride) {
    bool for_codes = (unsigned)layout < MX_LAYOUT_COUNT && mx_layouts[layout].for_codes;
    return mx_resolve_laid_out(name, data, layout, for_codes, rows, row_bytes, stride);
}

mxjit_status mxjit_host_rearrange(void *to, mxjit_layout to_layout, const void *from,
                                  mxjit_layout from_layout, int64_t rows, int64_t row_bytes) {
    MX_TRY(mx_check_host_extents(rows, row_bytes));
    int64_t to_stride = 0;
    int64_t from_stride = 0;
    MX_TRY(resolve("to", to, to_layout, rows, row_bytes, &to_stride));
    MX_TRY(resolve("from", from, from_layout, rows, row_bytes, &from_stride));
    if (rows == 0 || row_bytes == 0)
        return MXJIT_OK;
    size_t to_bytes = mxjit_layout_bytes(to_layout, rows, row_bytes);
    size_t from_bytes = mxjit_layout_bytes(from_layout, rows, row_bytes);
    MX_TRY(mx_check_arrays_apart(to, (int64_t)to_bytes, from, (int64_t)from_bytes));
    memset(to, 0, to_bytes);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < row_bytes; i++)
            ((uint8_t *)to)[mx_layout_offset(to_layout, to_stride, row, i)] =
                ((const uint8_t *)from)[mx_layout_offset(from_layout, from_stride, row, i)];
    return MXJIT_OK;
}
