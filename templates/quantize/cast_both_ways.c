/* The kernel that quantizes a matrix along its rows and down its columns, and reads it only once.
 * Neighbouring threads take neighbouring blocks of the matrix that they write. It also serves the
 * rows alone, if they have a source (cast_source.h). */
#include "runtime/base/arithmetic.h"
#include "templates/common/templates.h"
#include "templates/quantize/cast_source.h"

enum { TILE_ROWS = MX_MAX_BLOCK, TILE_ROW_BYTES = 256 };

/* A tile of x passes through shared memory. Plane i holds piece i of every block, in the threads'
 * order, and each run of rows that makes a columnwise block is followed by one spare piece. So
 * neither the threads that write along rows nor those that read down columns share a bank. */
typedef struct {
    int columns;
    int blocks_across;
    int blocks_down;
    int plane_bytes;
    value first_row;
    value first_share;
} tile;

static value staged_address(const cast *k, const tile *t, value row, value block) {
    value pieces = add(add(mul(row, t->blocks_across), block), quot(row, k->block));
    return add(shared_memory(k->c.ir), mul(pieces, MX_PIECE_BYTES));
}

static tile take_own_tile(const cast *k) {
    mx_ir *ir = k->c.ir;
    tile t = {.columns = (int)mx_max(TILE_ROW_BYTES / type_bytes(k->problem->x), k->block)};
    t.blocks_across = t.columns / k->block;
    t.blocks_down = TILE_ROWS / k->block;
    t.plane_bytes = (TILE_ROWS * t.blocks_across + t.blocks_down) * MX_PIECE_BYTES;
    /* The largest tile fills all of a 64 KiB LDS, so there it does without its last spare piece. */
    int planes = cast_block_words(k, k->problem->x) / MX_PIECE_WORDS;
    if (planes * t.plane_bytes > k->c.blueprint->target->usual_device.shared_bytes)
        t.plane_bytes -= MX_PIECE_BYTES;

    value across = ceil_div(launch_input(ir, MX_IN_SPAN_COLUMNS), t.columns);
    value down = ceil_div(launch_input(ir, MX_IN_SPAN_ROWS), TILE_ROWS);
    cast_launch(k, mul(across, down), planes * t.plane_bytes);
    across = parameter(across, IR_I32);
    t.first_row = mul(quot(k->c.block, across), TILE_ROWS);
    t.first_share = mul(rem(k->c.block, across), t.blocks_across / share_blocks(k));
    return t;
}

static bool is_columnwise(const cast *k) {
    return k->problem->quantize_flags & MXJIT_QUANTIZE_COLUMNWISE;
}

static void quantize_along_row(const cast *k, const quantizer *q, const tile *t, value index) {
    int blocks = share_blocks(k), block_words = cast_block_words(k, k->problem->x);
    value row = quot(index, t->blocks_across / blocks);
    value own = rem(index, t->blocks_across / blocks);
    value share = add(t->first_share, own);
    spot at = {.row = add(t->first_row, row)};
    value words[MX_MAX_BLOCK];
    share_read(k, at.row, share, words);

    for (int which = 0; which < blocks; which++) {
        const value *block = &words[which * block_words];
        value staged = staged_address(k, t, row, add(mul(own, blocks), which));
        for (int i = 0; is_columnwise(k) && i < block_words / MX_PIECE_WORDS; i++)
            store_many(add(staged, i * t->plane_bytes), MX_PIECE_WORDS, &block[i * MX_PIECE_WORDS]);
        value values[MX_MAX_BLOCK] = {0};
        cast_widen_x(k, block, values);
        at.block = share_block(k, share, VALUE(which));
        cast_quantize_block(k, q, false, at, values);
    }
}

static void quantize_down_column(const cast *k, const quantizer *q, const tile *t, value index) {
    value column = quot(index, t->blocks_down);
    value block = rem(index, t->blocks_down);
    value byte = mul(rem(column, k->block), type_bytes(k->problem->x));
    value first_row = mul(block, k->block);
    value across = quot(column, k->block);
    value staged = staged_address(k, t, first_row, across);
    staged = add(add(staged, mul(quot(byte, MX_PIECE_BYTES), t->plane_bytes)),
                 rem(byte, MX_PIECE_BYTES));

    value values[MX_MAX_BLOCK] = {0};
    for (int i = 0; i < k->block; i++) {
        value address = add(staged, i * t->blocks_across * MX_PIECE_BYTES);
        values[i] = convert(load(address, float_type(k->problem->x)), IR_F32);
    }
    value share = add(t->first_share, quot(across, share_blocks(k)));
    across = share_block(k, share, rem(across, share_blocks(k)));
    spot at = {.row = add(mul(across, k->block), rem(column, k->block))};
    at.block = add(quot(t->first_row, k->block), block);
    cast_quantize_block(k, q, true, at, values);
}

void mx_emit_quantize_both_ways(mx_ir *ir, const mx_blueprint *blueprint) {
    cast k = cast_open(ir, blueprint);
    tile t = take_own_tile(&k);
    quantizer q = quantizer_open(&k.c, VALUE(0));
    int blocks = TILE_ROWS * t.blocks_across;
    FOR (ir, index, k.c.thread, blocks / share_blocks(&k), CAST_THREADS)
        quantize_along_row(&k, &q, &t, index);
    if (!is_columnwise(&k))
        return;
    k.c.isa->sync_block(ir);
    FOR (ir, index, k.c.thread, blocks, CAST_THREADS)
        quantize_down_column(&k, &q, &t, index);
}
