/* The kernels that go row by row between plain floats and a block-scaled format. Neighbouring
 * threads take neighbouring blocks. */
#include "runtime/problem/acts.h"
#include "templates/common/templates.h"
#include "templates/quantize/cast.h"

enum { DECODED_AT_ONCE = 16 }; /* with more, each store of a warp would touch too many lines */

void mx_emit_round_x(mx_ir *ir, const mx_blueprint *blueprint) {
    cast k = cast_open(ir, blueprint);
    spot at = cast_take_own_block(&k, launch_input(ir, MX_IN_M), MX_IN_COLUMNS);
    IF (lt(at.row, k.rows)) {
        value values[MX_MAX_BLOCK] = {0};
        cast_read_x(&k, at, values);
        if (!mx_x_is_codes(k.problem)) {
            quantizer q = quantizer_open(&k.c, VALUE(0));
            quantize_in_place(&q, values);
        }
        cast_store_y(&k, at, values);
    }
}

void mx_emit_dequantize(mx_ir *ir, const mx_blueprint *blueprint) {
    cast k = cast_open(ir, blueprint);
    k.block = DECODED_AT_ONCE;
    spot at = cast_take_own_block(&k, launch_input(ir, MX_IN_M), MX_IN_COLUMNS);
    IF (lt(at.row, k.rows)) {
        value global_scale = x_global_scale_or_one(&k.c, VALUE(0));
        value values[MX_MAX_BLOCK] = {0};
        cast_decode_block(&k, mx_row_inputs, at, values);
        for (int i = 0; i < k.block; i++)
            values[i] = mul(values[i], global_scale);
        cast_store_y(&k, at, values);
    }
}

void mx_emit_quantize(mx_ir *ir, const mx_blueprint *blueprint) {
    cast k = cast_open(ir, blueprint);
    spot at = cast_take_own_block(&k, launch_input(ir, MX_IN_SPAN_ROWS), MX_IN_SPAN_COLUMNS);
    value words[MX_MAX_BLOCK];
    value values[MX_MAX_BLOCK] = {0};
    cast_load_x(&k, at, words);
    quantizer q = quantizer_open(&k.c, VALUE(0));
    cast_widen_x(&k, words, values);
    cast_quantize_block(&k, &q, false, at, values);
}
