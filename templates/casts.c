/* The kernels that go between plain floats and a block-scaled format.
 *
 * A thread takes a whole block, so its scale needs no word from any other thread. Neighbouring
 * threads take neighbouring blocks of the matrix that they write. */
#include "runtime/acts.h"
#include "runtime/arithmetic.h"
#include "templates/cast.h"
#include "templates/elements.h"
#include "templates/quantizer.h"
#include "templates/scaled_matrix.h"
#include "templates/templates.h"

enum {
    THREADS = 256,
    VECTOR_BYTES = 16,
    VECTOR_WORDS = 4,
    DECODED_AT_ONCE = 16, /* with more, each store of a warp would touch too many lines */
    TILE_ROWS = MX_MAX_BLOCK,
    TILE_ROW_BYTES = 256,
};

cast cast_open(mx_ir *ir, const mx_blueprint *blueprint) {
    const mxjit_problem *problem = &blueprint->problem;
    cast k = {.c = context_open(ir, blueprint),
              .problem = problem,
              .format = mx_format_of(problem->acts),
              .block = problem->acts_block,
              .scale_block = problem->acts_block};
    k.rows = argument(&k.c, MX_IN_M, IR_I32);
    k.columns = argument(&k.c, MX_IN_COLUMNS, IR_I32);
    begin_overlapped(&k.c);
    await_predecessor(&k.c);
    return k;
}

static void cast_launch(const cast *k, value blocks, int shared_bytes) {
    int resident = k->problem->quantize_flags & MXJIT_QUANTIZE_HADAMARD ? 3 : 4; /* or it spills */
    set_launch(k->c.ir, &(ir_launch){.blocks = blocks,
                                     .threads = THREADS,
                                     .shared_bytes = shared_bytes,
                                     .occupancy = (int)mx_min(MX_MAX_BLOCK / k->block, resident),
                                     .overlaps = k->c.plan->target->overlaps_launches});
}

spot cast_take_own_block(const cast *k, mx_input rows, mx_input columns) {
    value row_blocks = quot(launch_input(k->c.ir, columns), k->block);
    cast_launch(k, ceil_div(mul(launch_input(k->c.ir, rows), row_blocks), THREADS), 0);
    value index = add(mul(convert(k->c.block, IR_I64), THREADS), k->c.thread);
    value across = parameter(row_blocks, IR_I32);
    value row = convert(quot(index, across), IR_I32);
    return (spot){row, sub(convert(index, IR_I32), mul(row, across))};
}

/* ---- Plain floats --------------------------------------------------------------------------- */

static int bytes_of(mxjit_type type) {
    return mxjit_type_bits(type) / 8;
}

static int block_words(const cast *k, mxjit_type type) {
    return k->block * bytes_of(type) / 4;
}

static int alignment_of(const cast *k, int if_aligned, int otherwise) {
    return k->problem->flags & MXJIT_PROBLEM_UNALIGNED ? otherwise : if_aligned;
}

static value floats_address(const cast *k, mx_input data, mx_input stride, mxjit_type type,
                            spot at) {
    value base = argument(&k->c, data, IR_GLOBAL);
    value row = row_address(base, at.row, argument(&k->c, stride, IR_I64));
    return add(row, mul(at.block, k->block * bytes_of(type)));
}

static value is_within(const cast *k, spot at, value rows, value columns) {
    return band(lt(at.row, rows), lt(mul(at.block, k->block), columns));
}

/* Outside the matrix it reads the nearest block instead, which spares a branch. */
static void load_x(const cast *k, spot at, value words[]) {
    mxjit_type type = k->problem->x;
    at.row = least(at.row, sub(k->rows, 1));
    at.block = least(at.block, sub(quot(k->columns, k->block), 1));
    load_words(floats_address(k, MX_IN_X, MX_IN_X_STRIDE, type, at),
               alignment_of(k, VECTOR_BYTES, bytes_of(type)), block_words(k, type), words);
}

static void widen_x(const cast *k, const value words[], value values[]) {
    ir_type type = float_type(k->problem->x);
    for (int i = 0; i < k->block; i++) {
        value bits = type == IR_F32 ? words[i] : convert(shr(words[i / 2], i % 2 * 16), IR_I16);
        values[i] = convert(reinterpret(bits, type), IR_F32);
    }
}

static void store_y(const cast *k, spot at, const value values[]) {
    mxjit_type type = k->problem->y;
    value words[MX_MAX_BLOCK];
    for (int i = 0; i < block_words(k, type); i++) {
        value word = float_type(type) == IR_F32
                         ? values[i]
                         : pair_from_floats(values[2 * i], values[2 * i + 1], pair_type(type));
        words[i] = reinterpret(word, IR_I32);
    }
    store_words(floats_address(k, MX_IN_Y, MX_IN_Y_STRIDE, type, at),
                alignment_of(k, VECTOR_BYTES, bytes_of(type)), block_words(k, type), words);
}

/* ---- Codes and scales ----------------------------------------------------------------------- */

static scaled_matrix open_scaled(const cast *k, const mx_part_inputs inputs[MX_PARTS], value rows,
                                 value columns) {
    int alignment = alignment_of(k, mx_codes_alignment(k->format, k->block), 1);
    return scaled_matrix_open(&k->c, inputs, k->format, k->block, alignment, rows, columns);
}

static void decode_block(const cast *k, const mx_part_inputs inputs[MX_PARTS], spot at,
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

/* Padding gets zeros, and so do the codes under a void scale. */
static void quantize_block(const cast *k, const quantizer *q, bool columnwise, spot at,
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

/* ---- Row by row ----------------------------------------------------------------------------- */

void cast_read_x(const cast *k, spot at, value values[]) {
    if (mx_x_is_codes(k->problem)) {
        decode_block(k, mx_x_inputs, at, values);
        return;
    }
    value words[MX_MAX_BLOCK];
    load_x(k, at, words);
    widen_x(k, words, values);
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

void mx_emit_round_x(mx_ir *ir, const mx_blueprint *blueprint) {
    cast k = cast_open(ir, blueprint);
    spot at = cast_take_own_block(&k, MX_IN_M, MX_IN_COLUMNS);
    IF (lt(at.row, k.rows)) {
        value values[MX_MAX_BLOCK] = {0};
        cast_read_x(&k, at, values);
        if (!mx_x_is_codes(k.problem)) {
            quantizer q = quantizer_open(&k.c, VALUE(0));
            quantize_in_place(&q, values);
        }
        store_y(&k, at, values);
    }
}

void mx_emit_dequantize(mx_ir *ir, const mx_blueprint *blueprint) {
    cast k = cast_open(ir, blueprint);
    k.block = DECODED_AT_ONCE;
    spot at = cast_take_own_block(&k, MX_IN_M, MX_IN_COLUMNS);
    IF (lt(at.row, k.rows)) {
        value global_scale = x_global_scale_or_one(&k.c, VALUE(0));
        value values[MX_MAX_BLOCK] = {0};
        decode_block(&k, mx_row_inputs, at, values);
        for (int i = 0; i < k.block; i++)
            values[i] = mul(values[i], global_scale);
        store_y(&k, at, values);
    }
}

void mx_emit_quantize(mx_ir *ir, const mx_blueprint *blueprint) {
    cast k = cast_open(ir, blueprint);
    spot at = cast_take_own_block(&k, MX_IN_SPAN_ROWS, MX_IN_SPAN_COLUMNS);
    value words[MX_MAX_BLOCK];
    value values[MX_MAX_BLOCK] = {0};
    load_x(&k, at, words);
    quantizer q = quantizer_open(&k.c, VALUE(0));
    widen_x(&k, words, values);
    quantize_block(&k, &q, false, at, values);
}

/* ---- Rowwise and columnwise at once --------------------------------------------------------- */

/* A tile of x passes through shared memory. Plane i holds vector i of every block, in the threads'
 * order, and each run of rows that makes a columnwise block is followed by one spare vector. So
 * neither the threads that write along rows nor those that read down columns share a bank. */
typedef struct {
    int columns;
    int blocks_across;
    int blocks_down;
    int plane_bytes;
    value first_row;
    value first_column;
} tile;

static value staged_address(const cast *k, const tile *t, value row, value block) {
    value vectors = add(add(mul(row, t->blocks_across), block), quot(row, k->block));
    return add(shared_memory(k->c.ir), mul(vectors, VECTOR_BYTES));
}

static tile take_own_tile(const cast *k) {
    mx_ir *ir = k->c.ir;
    tile t = {.columns = (int)mx_max(TILE_ROW_BYTES / bytes_of(k->problem->x), k->block)};
    t.blocks_across = t.columns / k->block;
    t.blocks_down = TILE_ROWS / k->block;
    t.plane_bytes = (TILE_ROWS * t.blocks_across + t.blocks_down) * VECTOR_BYTES;

    value across = ceil_div(launch_input(ir, MX_IN_SPAN_COLUMNS), t.columns);
    value down = ceil_div(launch_input(ir, MX_IN_SPAN_ROWS), TILE_ROWS);
    cast_launch(k, mul(across, down), block_words(k, k->problem->x) / VECTOR_WORDS * t.plane_bytes);
    across = parameter(across, IR_I32);
    t.first_row = mul(quot(k->c.block, across), TILE_ROWS);
    t.first_column = mul(rem(k->c.block, across), t.columns);
    return t;
}

static void quantize_along_row(const cast *k, const quantizer *q, const tile *t, value index) {
    value row = quot(index, t->blocks_across);
    value block = rem(index, t->blocks_across);
    spot at = {.row = add(t->first_row, row)};
    at.block = add(quot(t->first_column, k->block), block);
    value words[MX_MAX_BLOCK];
    load_x(k, at, words);

    value staged = staged_address(k, t, row, block);
    value zero = ir_constant(k->c.ir, IR_I32, 0);
    int planes = block_words(k, k->problem->x) / VECTOR_WORDS;
    for (int i = 0; i < planes; i++)
        store_many(add(staged, i * t->plane_bytes), VECTOR_WORDS, &words[i * VECTOR_WORDS]);
    IF (le(k->rows, at.row)) {
        for (int i = 0; i < planes; i++)
            store_many(add(staged, i * t->plane_bytes), VECTOR_WORDS,
                       (value[]){zero, zero, zero, zero});
    }
    value values[MX_MAX_BLOCK] = {0};
    widen_x(k, words, values);
    quantize_block(k, q, false, at, values);
}

static void quantize_down_column(const cast *k, const quantizer *q, const tile *t, value index) {
    value column = quot(index, t->blocks_down);
    value block = rem(index, t->blocks_down);
    value byte = mul(rem(column, k->block), bytes_of(k->problem->x));
    value first_row = mul(block, k->block);
    value staged = staged_address(k, t, first_row, quot(column, k->block));
    staged =
        add(add(staged, mul(quot(byte, VECTOR_BYTES), t->plane_bytes)), rem(byte, VECTOR_BYTES));

    value values[MX_MAX_BLOCK] = {0};
    for (int i = 0; i < k->block; i++) {
        value address = add(staged, i * t->blocks_across * VECTOR_BYTES);
        values[i] = convert(load(address, float_type(k->problem->x)), IR_F32);
    }
    spot at = {.row = add(t->first_column, column)};
    at.block = add(quot(t->first_row, k->block), block);
    quantize_block(k, q, true, at, values);
}

void mx_emit_quantize_both_ways(mx_ir *ir, const mx_blueprint *blueprint) {
    cast k = cast_open(ir, blueprint);
    tile t = take_own_tile(&k);
    quantizer q = quantizer_open(&k.c, VALUE(0));
    int blocks = TILE_ROWS * t.blocks_across;
    FOR (ir, index, k.c.thread, blocks, THREADS)
        quantize_along_row(&k, &q, &t, index);
    k.c.isa->sync_block(ir);
    FOR (ir, index, k.c.thread, blocks, THREADS)
        quantize_down_column(&k, &q, &t, index);
}
