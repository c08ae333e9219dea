/* The direct (GEMV-like) main loop, for small layers and few tokens.
 *
 * Nothing is specialized, and blocks are independent. The warps of a block take a tile's chunks in
 * turn, each with a pipeline of its own, and at the end add up their accumulators. */
#include "runtime/base/arithmetic.h"
#include "templates/common/templates.h"
#include "templates/gemm/epilogue.h"
#include "templates/gemm/exact.h"
#include "templates/gemm/warp_pipeline.h"

enum { MAX_FRAGMENTS = MX_MAX_ACCS / 4 };

/* A fragment's place in the memory of the warp that summed it. */
static value partial_address(const context *c, value warp, value fragment) {
    int lane_bytes = c->mma->acc.elements * 4;
    return add(warp_memory(c, warp), mul(add(mul(fragment, c->isa->lanes), c->lane), lane_bytes));
}

static int tile_fragments(const context *c) {
    return c->blueprint->tile_strips * c->blueprint->token_groups;
}

static void share_partials(const warp_pipeline *p) {
    const context *c = p->c;
    int elements = c->mma->acc.elements;
    for (int fragment = 0; fragment < tile_fragments(c); fragment++) {
        value values[MX_MAX_FRAGMENT];
        for (int i = 0; i < elements; i++)
            values[i] = get(p->acc[fragment * elements + i]);
        store_many(partial_address(c, c->warp, ir_literal(fragment)), elements, values);
    }
}

static void finish_fragment(const context *c, const tile *t, const strip_terms *terms,
                            value fragment) {
    int elements = c->mma->acc.elements;
    value acc[MX_MAX_FRAGMENT];
    for (int warp = 0; warp < c->config->warps; warp++) {
        value partial[MX_MAX_FRAGMENT];
        load_many(partial_address(c, ir_literal(warp), fragment), IR_F32, elements, partial);
        for (int i = 0; i < elements; i++)
            acc[i] = warp ? add(acc[i], partial[i]) : partial[i];
    }
    value first_token = mul(rem(fragment, c->blueprint->token_groups), c->mma->tokens);
    epilogue_store(c, t, terms, first_token, 1, acc);
}

/* The warps take the tile's fragments in turn, as they took its chunks. */
static int own_fragments(const context *c) {
    return (int)mx_ceil_div(tile_fragments(c), c->config->warps);
}

static void finish_tile(const context *c, const tile *t, const strip_terms terms[]) {
    value any_exact = VALUE(false);
    for (int i = 0; i < own_fragments(c); i++) {
        value fragment = add(c->warp, i * c->config->warps);
        value needs_exact = strip_needs_exact(c, &terms[i]);
        IF (band(within(fragment, tile_fragments(c), c->config->warps), negate(needs_exact)))
            finish_fragment(c, t, &terms[i], fragment);
        any_exact = bor(needs_exact, any_exact);
    }
    IF (any_exact)
        exact_fragments(c, t, c->warp, ir_literal(tile_fragments(c)), c->config->warps);
}

static void compute_tile(const context *c, const tile *t) {
    warp_pipeline p = {.c = c, .t = t, .turn = c->warp, .turns = c->config->warps};
    pipeline_fetch_weights(&p);
    pdl_wait(c);
    pipeline_fetch_x(&p);
    strip_terms terms[MAX_FRAGMENTS];
    for (int i = 0; i < own_fragments(c); i++) {
        value fragment = least(add(c->warp, i * c->config->warps), tile_fragments(c) - 1);
        terms[i] = epilogue_load(c, t, quot(fragment, c->blueprint->token_groups));
    }
    pipeline_multiply(&p);
    share_partials(&p);
    c->isa->sync_block(c->ir);
    finish_tile(c, t, terms);
}

void mx_emit_direct_loop(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    pdl_begin(&c);
    tile_scheduler scheduler = scheduler_open(&c);
    tile_cursor tiles = scheduler_start(&scheduler);
    WHILE (ir, has_next_tile(&tiles)) {
        tile t = next_tile(&tiles);
        IF (blueprint->placement == MX_PLACE_UNSORTED ? ne(t.x.tokens, 0) : VALUE(true))
            compute_tile(&c, &t);
        IF (has_next_tile(&tiles))
            c.isa->sync_block(ir); /* the next tile's x overwrites the accumulators */
    }
    launch_over_tiles(&scheduler, VALUE(0));
}
