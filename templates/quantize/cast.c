#include "templates/quantize/cast.h"

#include "runtime/base/arithmetic.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/casts.h"
#include "templates/common/elements.h"

cast cast_open(mx_ir *ir, const mx_blueprint *blueprint) {
    const mxjit_problem *problem = &blueprint->problem;
    cast k = {.c = context_open(ir, blueprint),
              .problem = problem,
              .format = mx_format_of(problem->acts),
              .block = problem->acts_block,
              .scale_block = problem->acts_block};
    k.rows = argument(&k.c, MX_IN_M, IR_I32);
    k.columns = argument(&k.c, MX_IN_COLUMNS, IR_I32);
    pdl_wait(&k.c);
    return k;
}

void cast_launch(const cast *k, value blocks, int shared_bytes) {
    bool is_heavy =
        k->problem->quantize_flags & MXJIT_QUANTIZE_HADAMARD || mx_is_backward(k->problem);
    int resident = is_heavy ? 3 : 4; /* or it spills */
    set_launch(k->c.ir, &(ir_launch){.blocks = blocks,
                                     .threads = CAST_THREADS,
                                     .shared_bytes = shared_bytes,
                                     .occupancy = (int)mx_min(MX_MAX_BLOCK / k->block, resident),
                                     .overlaps = k->c.blueprint->target->has_pdl});
}

spot cast_take_own_block(const cast *k, value rows, mx_input columns) {
    value row_blocks = quot(launch_input(k->c.ir, columns), k->block);
    cast_launch(k, ceil_div(mul(rows, row_blocks), CAST_THREADS), 0);
    value index = add(mul(convert(k->c.block, IR_I64), CAST_THREADS), k->c.thread);
    value across = parameter(row_blocks, IR_I32);
    value row = convert(quot(index, across), IR_I32);
    return (spot){row, sub(convert(index, IR_I32), mul(row, across))};
}

/* ---- Plain floats --------------------------------------------------------------------------- */

int cast_block_words(const cast *k, mxjit_type type) {
    return k->block * type_bytes(type) / 4;
}

static int alignment_of(const cast *k, int if_aligned, int otherwise) {
    return k->problem->flags & MXJIT_PROBLEM_UNALIGNED ? otherwise : if_aligned;
}

static value floats_address(const cast *k, mx_input data, mx_input stride, mxjit_type type,
                            spot at) {
    value base = argument(&k->c, data, IR_GLOBAL);
    value row = row_address(base, at.row, argument(&k->c, stride, IR_I64));
    return add(row, mul(at.block, k->block * type_bytes(type)));
}

static value is_within(const cast *k, spot at, value rows, value columns) {
    return band(lt(at.row, rows), lt(mul(at.block, k->block), columns));
}

void cast_load_block(const cast *k, mx_input data, mx_input stride, spot at, value words[]) {
    mxjit_type type = k->problem->x;
    load_words(floats_address(k, data, stride, type, at),
               alignment_of(k, MX_PIECE_BYTES, type_bytes(type)), cast_block_words(k, type), words);
}

void cast_load_x(const cast *k, spot at, value words[]) {
    at.row = least(at.row, sub(k->rows, 1));
    at.block = least(at.block, sub(quot(k->columns, k->block), 1));
    cast_load_block(k, MX_IN_X, MX_IN_X_STRIDE, at, words);
}

void cast_widen_x(const cast *k, const value words[], value values[]) {
    ir_type type = float_type(k->problem->x);
    for (int i = 0; i < k->block; i++) {
        value bits = type == IR_F32 ? words[i] : convert(shr(words[i / 2], i % 2 * 16), IR_I16);
        values[i] = convert(reinterpret(bits, type), IR_F32);
    }
}

void cast_narrow(mxjit_type type, int count, const value values[], value words[]) {
    for (int i = 0; i < count * type_bytes(type) / 4; i++) {
        value word = float_type(type) == IR_F32
                         ? values[i]
                         : pair_from_floats(values[2 * i], values[2 * i + 1], pair_type(type));
        words[i] = reinterpret(word, IR_I32);
    }
}

void cast_store_y(const cast *k, spot at, const value values[]) {
    mxjit_type type = k->problem->y;
    value words[MX_MAX_BLOCK];
    cast_narrow(type, k->block, values, words);
    store_words(floats_address(k, MX_IN_Y, MX_IN_Y_STRIDE, type, at),
                alignment_of(k, MX_PIECE_BYTES, type_bytes(type)), cast_block_words(k, type),
                words);
}

/* ---- Codes and scales ----------------------------------------------------------------------- */

static scaled_matrix open_scaled(const cast *k, const mx_part_inputs inputs[MX_PARTS], value rows,
                                 value columns) {
    int alignment = alignment_of(k, mx_codes_alignment(k->format, k->block), 1);
    return scaled_matrix_open(&k->c, inputs, k->format, k->block, alignment, rows, columns);
}

void cast_decode_block(const cast *k, const mx_part_inputs inputs[MX_PARTS], spot at,
                       value values[]) {
    scaled_matrix from = open_scaled(k, inputs, k->rows, k->columns);
    value words[MX_MAX_BLOCK / 4];
    scaled_matrix_load_codes(&from, at.row, at.block, words);
    value byte = scaled_matrix_load_scale(&from, at.row, quot(at.block, k->scale_block / k->block));
    value scale = element_value(k->format->scale, byte);
    for (int i = 0; i < k->block; i++) {
        value code = element_unpack(mx_format_bits(k->format), words, i);
        values[i] = mul(element_value(k->format->element, code), scale);
    }
}

void cast_quantize_block(const cast *k, const quantizer *q, bool columnwise, spot at,
                         value values[]) {
    value rows = columnwise ? k->columns : k->rows;
    value columns = columnwise ? k->rows : k->columns;
    scaled_matrix to = open_scaled(k, columnwise ? mx_column_inputs : mx_row_inputs, rows, columns);
    value words[MX_MAX_BLOCK / 4];
    block_scale scale =
        quantize_to_codes(q, add(mul(at.row, 2), columnwise), at.block, values, words);
    value is_real = is_within(k, at, rows, columns);
    value kept = pick(band(is_real, negate(scale.is_void)), -1, 0);
    for (int i = 0; i < to.block_words; i++)
        words[i] = band(words[i], kept);
    scaled_matrix_store(&to, at.row, at.block, pick(is_real, scale.code, 0), words);
}

/* ---- Either kind of x ------------------------------------------------------------------------ */

void cast_read_x(const cast *k, spot at, value values[]) {
    if (mx_x_is_codes(k->problem)) {
        cast_decode_block(k, mx_x_inputs, at, values);
        return;
    }
    value words[MX_MAX_BLOCK];
    cast_load_x(k, at, words);
    cast_widen_x(k, words, values);
}

value cast_read_codes(const cast *k, spot at, value words[]) {
    if (mx_x_is_codes(k->problem)) {
        scaled_matrix from = open_scaled(k, mx_x_inputs, k->rows, k->columns);
        scaled_matrix_load_codes(&from, at.row, at.block, words);
        return scaled_matrix_load_scale(&from, at.row, at.block);
    }
    value values[MX_MAX_BLOCK] = {0};
    cast_read_x(k, at, values);
    quantizer q = quantizer_open(&k->c, VALUE(0));
    return quantize_to_codes(&q, mul(at.row, 2), at.block, values, words).code;
}
