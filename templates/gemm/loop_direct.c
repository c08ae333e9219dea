/* The direct main loop, for small layers and few tokens.
 *
 * Nothing is specialized and no two blocks meet. The warps of a block take a tile's chunks in turn,
 * each with a pipeline of its own: weights go from global memory straight to registers, and x goes
 * through the warp's own shared memory. At the end the warps add up their accumulators. */
#include "runtime/base/arithmetic.h"
#include "templates/common/templates.h"
#include "templates/gemm/exact.h"
#include "templates/gemm/warp_tile.h"
#include "templates/gemm/x_loader.h"
#include "templates/weights/decoder.h"

enum { MAX_FRAGMENTS = MX_MAX_ACCS / 4 };

typedef struct {
    variable codes[MX_MAX_CODE_WORDS];
    variable scales[MX_MAX_SCALE_WORDS];
} held_chunk;

/* One warp's work on one tile. */
typedef struct {
    const context *c;
    const tile *t;
    strip_address strips[MX_MAX_WARP_STRIPS];
    held_chunk weights[MX_MAX_DIRECT_STAGES][MX_MAX_WARP_STRIPS];
    variable acc[MX_MAX_ACCS]; /* fragment by fragment, numbered as in exact.h */
} pipeline;

static value warp_memory(const context *c, value warp) {
    return add(shared_memory(c->ir), mul(warp, c->blueprint->direct.warp_bytes));
}

static value x_stage(const context *c, int stage) {
    return add(warp_memory(c, c->warp), stage * c->blueprint->x_chunk_bytes);
}

static void pipeline_open(pipeline *p) {
    const context *c = p->c;
    value zero = ir_constant(c->ir, IR_I32, 0);
    for (int strip = 0; strip < c->blueprint->warp_strips; strip++) {
        value index = tile_strip(c, p->t, ir_literal(strip));
        p->strips[strip] = strip_locate(c, p->t->packed, c->packing->chunks, index);
        for (int stage = 0; stage < c->config->stages; stage++) {
            for (int i = 0; i < c->packing->code_words; i++)
                p->weights[stage][strip].codes[i] = declare(zero);
            for (int i = 0; i < c->packing->scale_words; i++)
                p->weights[stage][strip].scales[i] = declare(zero);
        }
    }
    declare_acc(c, p->acc);
}

/* The chunk that this warp takes `turns` turns after `first`. */
static value later_chunk(const context *c, value first, int turns) {
    return add(first, turns * c->config->warps);
}

/* Whether one of the warp's first `stages` chunks, or one a whole round after it, exists. */
static value in_whole_round(const context *c, value chunk_index) {
    return within(chunk_index, c->packing->chunks, (int64_t)c->config->warps * c->config->stages);
}

static void fetch_weights(const pipeline *p, int stage, value first, int turns) {
    const context *c = p->c;
    value offset = add(convert(mul(first, c->packing->chunk_bytes), IR_I64),
                       (int64_t)turns * c->config->warps * c->packing->chunk_bytes);
    for (int strip = 0; strip < c->blueprint->warp_strips; strip++) {
        chunk packed = chunk_load(c, &p->strips[strip], offset);
        for (int i = 0; i < c->packing->code_words; i++)
            set(p->weights[stage][strip].codes[i], packed.codes[i]);
        for (int i = 0; i < c->packing->scale_words; i++)
            set(p->weights[stage][strip].scales[i], packed.scales[i]);
    }
}

static void fetch_x(const pipeline *p, int stage, value chunk_index) {
    const context *c = p->c;
    x_copy_chunk(c, p->t, chunk_index, x_stage(c, stage), c->lane, c->isa->lanes);
}

static void multiply_strip(const pipeline *p, int stage, int strip, value x[][MX_CHUNK_OPERANDS]) {
    const context *c = p->c;
    chunk packed = {0};
    for (int i = 0; i < c->packing->code_words; i++)
        packed.codes[i] = get(p->weights[stage][strip].codes[i]);
    for (int i = 0; i < c->packing->scale_words; i++)
        packed.scales[i] = get(p->weights[stage][strip].scales[i]);
    /* Or LLVM decodes every stage at once, and runs out of registers. */
    c->isa->pin(c->packing->code_words, packed.codes);
    c->isa->pin(c->packing->scale_words, packed.scales);
    value weights[MX_CHUNK_OPERANDS];
    decoder_of(c)->decode(c, &packed, weights);

    for (int group = 0; group < c->blueprint->token_groups; group++)
        multiply_chunk(c, weights, x[group], p->acc, strip, group);
}

/* Multiplies the chunk that a stage holds, and refills the stage for the next round. */
static void take_turn(const pipeline *p, int stage, value round_first) {
    const context *c = p->c;
    int stages = c->config->stages;
    copies_await(c, stages - 1);
    c->isa->sync_warp(c->ir); /* other lanes copied what this one reads */
    value x[MX_MAX_DIRECT_TOKENS / 8][MX_CHUNK_OPERANDS];
    for (int group = 0; group < c->blueprint->token_groups; group++)
        x_read_group(c, x_stage(c, stage), group, x[group]);
    for (int strip = 0; strip < c->blueprint->warp_strips; strip++)
        multiply_strip(p, stage, strip, x);
    c->isa->sync_warp(c->ir); /* and read what it overwrites */

    value refill = later_chunk(c, round_first, stage + stages);
    bool has_more_rounds = c->packing->chunks > stages * c->config->warps;
    IF (has_more_rounds ? lt(refill, c->packing->chunks) : VALUE(false)) {
        fetch_weights(p, stage, round_first, stage + stages);
        fetch_x(p, stage, refill);
    }
    copies_commit(c);
}

/* A fragment's place in the memory of the warp that summed it. */
static value partial_address(const context *c, value warp, value fragment) {
    int lane_bytes = c->mma->acc.elements * 4;
    return add(warp_memory(c, warp), mul(add(mul(fragment, c->isa->lanes), c->lane), lane_bytes));
}

static int tile_fragments(const context *c) {
    return c->blueprint->tile_strips * c->blueprint->token_groups;
}

static void share_partials(const pipeline *p) {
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
    int stages = c->config->stages;
    int round_chunks = stages * c->config->warps;
    pipeline p = {.c = c, .t = t};
    pipeline_open(&p);
    for (int stage = 0; stage < stages; stage++)
        IF (in_whole_round(c, later_chunk(c, c->warp, stage)))
            fetch_weights(&p, stage, c->warp, stage);

    pdl_wait(c);
    for (int stage = 0; stage < stages; stage++) {
        value chunk_index = later_chunk(c, c->warp, stage);
        IF (in_whole_round(c, chunk_index))
            fetch_x(&p, stage, chunk_index);
        copies_commit(c);
    }
    strip_terms terms[MAX_FRAGMENTS];
    for (int i = 0; i < own_fragments(c); i++) {
        value fragment = least(add(c->warp, i * c->config->warps), tile_fragments(c) - 1);
        terms[i] = epilogue_load(c, t, quot(fragment, c->blueprint->token_groups));
    }

    FOR (c->ir, round_first, c->warp, c->packing->chunks, round_chunks) {
        for (int stage = 0; stage < stages; stage++)
            IF (in_whole_round(c, later_chunk(c, round_first, stage)))
                take_turn(&p, stage, round_first);
    }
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
        compute_tile(&c, &t);
        IF (has_next_tile(&tiles))
            c.isa->sync_block(ir); /* the next tile's x overwrites the accumulators */
    }
    launch_over_tiles(&scheduler, VALUE(0));
}
