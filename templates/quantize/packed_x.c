#include "templates/quantize/packed_x.h"

#include "runtime/base/arithmetic.h"
#include "runtime/problem/groups.h"
#include "templates/common/templates.h"
#include "templates/quantize/cast.h"
#include "templates/weights/scaled_layout.h"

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

value tile_x_panel_address(const context *c, const tile *t, value panel) {
    (void)panel;
    const mx_packing *p = &c->blueprint->x_packing;
    value index = x_panel_index(c, &t->x);
    return row_address(argument(c, MX_IN_X, IR_GLOBAL), index,
                       ir_literal((int64_t)p->chunks * p->chunk_bytes));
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
    scale = fold_sign(&x, scale, code_words(&x, p.block), words);
    value scales[SCALED_RUN_SPANS] = {scale, scale, scale, scale};
    int count = (int)mx_min(p.block, SCALED_RUN);
    for (int i = 0; i < p.block; i += count)
        store_run(&x, panel, token, add(mul(block, p.block), i), count, &words[code_words(&x, i)],
                  scales);

    value zeros[SCALED_RUN_WORDS];
    for (int i = 0; i < SCALED_RUN_WORDS; i++)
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
    const placement *place = placement_of(&k.c);
    value rows =
        place->read_entry ? mul(place->most_tiles(&k.c), tiles.tile_m) : launch_input(ir, MX_IN_M);
    spot at = cast_take_own_block(&k, rows, MX_IN_COLUMNS);
    value index = quot(at.row, tiles.tile_m);
    value token = rem(at.row, tiles.tile_m);
    IF (place->read_entry ? lt(index, place->count_tiles(&k.c)) : lt(at.row, k.rows)) {
        token_tile t = {.group = VALUE(0), .first_token = sub(at.row, token)};
        if (place->read_entry)
            t = find_token_tile(&k.c, index);
        IF (place->read_entry ? lt(token, t.tokens) : VALUE(true)) {
            value words[MX_MAX_BLOCK / 4];
            value scale = cast_read_codes(&k, (spot){add(t.first_token, token), at.block}, words);
            pack_x_block(&k.c, &t, token, at.block, scale, words);
        }
    }
}
