#include "runtime/launch/scaled.h"

#include "runtime/base/status.h"
#include "runtime/problem/layouts.h"

const mx_part_inputs mx_row_inputs[MX_PARTS] = {
    {"codes", MX_IN_CODES, MX_IN_CODES_STRIDE, MX_IN_CODES_LAYOUT},
    {"scales", MX_IN_SCALES, MX_IN_SCALES_STRIDE, MX_IN_SCALES_LAYOUT},
};

const mx_part_inputs mx_column_inputs[MX_PARTS] = {
    {"column_codes", MX_IN_COLUMN_CODES, MX_IN_COLUMN_CODES_STRIDE, MX_IN_COLUMN_CODES_LAYOUT},
    {"column_scales", MX_IN_COLUMN_SCALES, MX_IN_COLUMN_SCALES_STRIDE, MX_IN_COLUMN_SCALES_LAYOUT},
};

const mx_part_inputs mx_x_inputs[MX_PARTS] = {
    {"x", MX_IN_X, MX_IN_X_STRIDE, MX_IN_X_LAYOUT},
    {"x_scales", MX_IN_X_SCALES, MX_IN_X_SCALES_STRIDE, MX_IN_X_SCALES_LAYOUT},
};

mxjit_status mx_scaled_read(const mx_scaled *matrix, const mx_part_inputs which[MX_PARTS],
                            mx_operand operands[MX_PARTS], int64_t inputs[MX_INPUT_COUNT]) {
    for (int part = 0; part < MX_PARTS; part++) {
        int block_bytes = part == MX_CODES ? mx_block_bytes(matrix->format, matrix->block) : 1;
        mxjit_layout layout = matrix->parts[part].layout;
        mx_matrix bytes = {.data = matrix->parts[part].data,
                           .rows = matrix->rows,
                           .columns = matrix->columns / matrix->block * block_bytes,
                           .stride = matrix->parts[part].stride,
                           .element_bytes = 1};
        MX_TRY(mx_layout_pad(which[part].name, layout, part == MX_CODES, bytes.stride, &bytes.rows,
                             &bytes.columns));
        MX_TRY(mx_operand_matrix(which[part].name, bytes, &operands[part]));
        inputs[which[part].data] = (intptr_t)bytes.data;
        inputs[which[part].stride] = operands[part].stride;
        inputs[which[part].layout] = layout;
    }
    return MXJIT_OK;
}
