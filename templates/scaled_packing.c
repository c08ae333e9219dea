#include "templates/scaled_packing.h"

#include "runtime/arithmetic.h"
#include "runtime/groups.h"
#include "templates/cast.h"
#include "templates/repack_source.h"
#include "templates/scaled_layout.h"
#include "templates/templates.h"

enum { NAN_SCALE = 0xFF, RUN_WORDS = SCALED_RUN / 4, RUN_SPANS = SCALED_RUN / MX_MIN_BLOCK };

static int words_of(const context *c, int codes) {
    return codes * mx_encoding_bits(c->packing->element) / 32;
}

/* The instruction's scales have no sign, so that goes into the codes, which have 4 bits. */
static value fold_sign(const context *c, value scale, int count, value words[]) {
    if (!c->packing->scale->sign_bits)
        return scale;
    value signs = pick(lt(0x7F, scale), 0x88888888, 0);
    for (int i = 0; i < count; i++)
        words[i] = bxor(words[i], signs);
    return band(scale, 0x7F);
}

/* ---- The weights ---------------------------------------------------------------------------- */

/* The instruction would let an infinity through, where the contract has a NaN. */
static value has_special_code(const context *c, int count, const value words[]) {
    const mx_encoding *element = c->packing->element;
    value largest = VALUE(0);
    if (mx_encoding_bits(element) == 8)
        for (int i = 0; i < 4 * count; i++)
            largest = most(band(shr(words[i / 4], i % 4 * 8), 0x7F), largest);
    return lt(mx_largest_code(element), largest);
}

static void repack_run(const context *c, const source *s, value packed, value row, value first_k) {
    int unit_words = words_of(c, s->unit_k);
    int unit_spans = s->unit_k / c->packing->scale_span;
    value words[RUN_WORDS];
    value scales[RUN_SPANS];
    for (int i = 0; i < SCALED_RUN / s->unit_k; i++) {
        source_unit unit = source_read_unit(c, s, add(quot(first_k, s->unit_k), i));
        value scale = fold_sign(c, unit.scale_byte, unit_words, unit.words);
        scale = pick(has_special_code(c, unit_words, unit.words), NAN_SCALE, scale);
        for (int j = 0; j < unit_words; j++)
            words[i * unit_words + j] = unit.words[j];
        for (int j = 0; j < unit_spans; j++)
            scales[i * unit_spans + j] = scale;
    }
    store_run(c, packed, row, first_k, SCALED_RUN, words, scales);
}

/* A block takes a strip. */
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
    FOR (ir, k, mul(s.turn, SCALED_RUN), p->chunks * p->chunk_k, s.row_threads * SCALED_RUN)
        repack_run(&c, &s, packed, row, k);
    IF (eq(s.turn, 0))
        store(add(add(packed, p->factors_offset), mul(row, 4)), ir_constant(ir, IR_F32, 1));
    set_launch(ir,
               &(ir_launch){.blocks = ir_literal((int64_t)p->strips * blueprint->problem.groups),
                            .threads = WARPS * c.isa->lanes,
                            .occupancy = 2});
}

/* ---- x -------------------------------------------------------------------------------------- */

static bool is_batched(const context *c) {
    return mx_traits_of(c->blueprint->problem.op)->is_batched;
}

value x_panel_count(const context *c) {
    int groups = c->blueprint->problem.groups;
    return is_batched(c) ? mul(tiles_in_m(c), groups) : add(tiles_in_m(c), groups - 1);
}

/* An expert's rows may begin anywhere, so it skips a panel for each expert before it. */
value x_panel_index(const context *c, const token_tile *t) {
    value skipped = is_batched(c) ? mul(t->group, on_device(tiles_in_m(c))) : t->group;
    return add(quot(t->first_token, c->config->tile_m), skipped);
}

context context_of_x(const context *c, const mx_packing *x_packing) {
    context x = *c;
    x.packing = x_packing;
    x.mma = &x_packing->mma;
    return x;
}

void pack_x_block(const context *c, const token_tile *t, value token, value block, value scale,
                  value words[]) {
    int64_t k = c->blueprint->problem.k;
    mx_packing p = mx_packing_of_x(c->packing, &c->blueprint->problem, c->config->tile_m);
    context x = context_of_x(c, &p);
    value index = x_panel_index(c, t);
    value panel = row_address(argument(c, MX_IN_Y, IR_GLOBAL), index,
                              ir_literal((int64_t)p.chunks * p.chunk_bytes));
    scale = fold_sign(&x, scale, words_of(&x, p.block), words);
    value scales[RUN_SPANS] = {scale, scale, scale, scale};
    int count = (int)mx_min(p.block, SCALED_RUN);
    for (int i = 0; i < p.block; i += count)
        store_run(&x, panel, token, add(mul(block, p.block), i), count, &words[words_of(&x, i)],
                  scales);

    value zeros[RUN_WORDS];
    for (int i = 0; i < RUN_WORDS; i++)
        zeros[i] = ir_constant(c->ir, IR_I32, 0);
    IF (k % p.chunk_k ? eq(block, k / p.block - 1) : VALUE(false)) {
        FOR (c->ir, first_k, k, p.chunks * p.chunk_k, p.scale_span)
            store_run(&x, panel, token, first_k, p.scale_span, zeros, zeros);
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
