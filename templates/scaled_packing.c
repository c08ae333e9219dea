#include "templates/scaled_packing.h"

#include "runtime/groups.h"
#include "templates/cast.h"
#include "templates/chunk.h"
#include "templates/repack_source.h"
#include "templates/templates.h"

enum { NAN_SCALE = 0xFF };

/* Stores the codes under one of the instruction's scales. They fill one lane, or if they are wide
 * enough to make whole pieces in two lanes, a piece of each: the pieces then go round the lanes. */
static void store_span(const context *c, value panels, value row, value span, const value words[],
                       value scale) {
    const mx_packing *p = c->packing;
    int rows = c->mma->rows;
    int spans = p->chunk_k / p->scale_span;
    int parts = p->code_words == 2 * MX_PIECE_WORDS ? 2 : 1;
    value offset = mul(quot(span, spans), p->chunk_bytes);
    strip_address at = {0};
    for (int part = 0; part < parts; part++) {
        value slot = add(mul(rem(span, spans), parts), part);
        context holder = *c;
        holder.lane = add(rem(row, rows), mul(rem(slot, spans), rows));
        at = strip_locate(&holder, panels, p->chunks, quot(row, rows));
        value first =
            add(add(at.parts[0], offset), mul(quot(slot, spans), p->lanes * MX_PIECE_BYTES));
        store_many(first, MX_PIECE_WORDS, &words[part * MX_PIECE_WORDS]);
    }
    int left = p->code_words - parts * MX_PIECE_WORDS;
    if (left)
        store_many(add(at.parts[1], offset), left, &words[MX_PIECE_WORDS]);
    value byte = add(mul(rem(row, rows), spans), rem(span, spans));
    store(add(add(at.all_scales, offset), byte), convert(scale, IR_I8));
}

/* The instruction would let an infinity through, where the contract has a NaN. */
static value has_special_code(const context *c, const value words[]) {
    const mx_encoding *element = c->packing->element;
    value largest = VALUE(0);
    if (mx_encoding_bits(element) == 8)
        for (int i = 0; i < 4 * c->packing->code_words; i++)
            largest = most(band(shr(words[i / 4], i % 4 * 8), 0x7F), largest);
    return lt(mx_largest_code(element), largest);
}

/* A block takes a strip. The source's units are the instruction's spans. */
void mx_emit_repack_scaled(mx_ir *ir, const mx_blueprint *blueprint) {
    enum { WARPS = 4 };
    context c = context_open(ir, blueprint);
    const mx_packing *p = c.packing;
    value group = quot(c.block, p->strips);
    value strip = rem(c.block, p->strips);
    source s = source_open(&c, WARPS, group, strip, shared_memory(ir));
    value packed =
        row_address(argument(&c, MX_IN_PACKED, IR_GLOBAL), group, ir_literal(p->group_bytes));
    value row = add(mul(strip, c.mma->rows), s.row);
    FOR (ir, span, s.turn, p->chunks * (p->chunk_k / p->scale_span), s.row_threads) {
        source_unit unit = source_read_unit(&c, &s, span);
        value scale = pick(has_special_code(&c, unit.words), NAN_SCALE, unit.scale_byte);
        store_span(&c, packed, row, span, unit.words, scale);
    }
    IF (eq(s.turn, 0))
        store(add(add(packed, p->factors_offset), mul(row, 4)), ir_constant(ir, IR_F32, 1));
    set_launch(ir,
               &(ir_launch){.blocks = ir_literal((int64_t)p->strips * blueprint->problem.groups),
                            .threads = WARPS * c.isa->lanes,
                            .occupancy = 2});
}

/* ---- x -------------------------------------------------------------------------------------- */

/* An expert's rows may begin anywhere, so it skips a panel for each expert before it. */
value x_panel_index(const context *c, const token_tile *t) {
    int tile_m = c->config->tile_m;
    value index = quot(t->first_token, tile_m);
    if (!mx_traits_of(c->plan->problem.op)->is_batched)
        return add(index, t->group);
    value group_tiles = parameter(ceil_div(launch_input(c->ir, MX_IN_M), tile_m), IR_I32);
    return add(index, mul(t->group, group_tiles));
}

void pack_x_block(const context *c, const token_tile *t, value token, value block, value scale,
                  const value words[]) {
    const mxjit_problem *problem = &c->plan->problem;
    mx_packing p = mx_packing_of_x(c->packing, problem, c->config->tile_m);
    context x = *c;
    x.packing = &p;
    value index = x_panel_index(c, t);
    value panel = row_address(argument(c, MX_IN_Y, IR_GLOBAL), index,
                              ir_literal((int64_t)p.chunks * p.chunk_bytes));
    int spans = p.block / p.scale_span;
    for (int i = 0; i < spans; i++)
        store_span(&x, panel, token, add(mul(block, spans), i), &words[i * p.code_words], scale);

    value zeros[MX_MAX_CODE_WORDS];
    for (int i = 0; i < MX_MAX_CODE_WORDS; i++)
        zeros[i] = ir_constant(c->ir, IR_I32, 0);
    IF (problem->k % p.chunk_k ? eq(block, problem->k / p.block - 1) : VALUE(false)) {
        FOR (c->ir, span, problem->k / p.scale_span, p.chunks * p.chunk_k / p.scale_span, 1)
            store_span(&x, panel, token, span, zeros, zeros[0]);
    }
}

void mx_emit_pack_x(mx_ir *ir, const mx_blueprint *blueprint) {
    cast k = cast_open(ir, blueprint);
    mx_config tiles = {.tile_m = (int)launch_input(ir, MX_IN_TILE_TOKENS).number};
    k.c.config = &tiles;
    spot at = cast_take_own_block(&k, MX_IN_M, MX_IN_COLUMNS);
    IF (lt(at.row, k.rows)) {
        value words[MX_MAX_BLOCK / 4];
        value scale = cast_read_codes(&k, at, words);
        value token = rem(at.row, tiles.tile_m);
        token_tile t = {.group = VALUE(0), .first_token = sub(at.row, token)};
        pack_x_block(&k.c, &t, token, at.block, scale, words);
    }
}
