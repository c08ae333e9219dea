/* Staging: copies the rows of x that a product will read into the workspace, which is this
 * kernel's y. On the way they are gathered, weighted, and rounded or packed as codes.
 *
 * It follows the product's own token tiles, so it touches no row that the product would not. */
#include "runtime/base/arithmetic.h"
#include "runtime/problem/groups.h"
#include "templates/common/placement.h"
#include "templates/common/templates.h"
#include "templates/common/vectors.h"
#include "templates/quantize/packed_x.h"
#include "templates/quantize/quantizer.h"

enum { THREADS = 256, BLOCK_TOKENS = 4, BATCH = 3 };

static quantizer quantizer_of(const context *c, const token_tile *t) {
    bool has_experts = mx_traits_of(c->blueprint->problem.op)->has_experts;
    quantizer q = quantizer_open(c, has_experts ? t->group : VALUE(0));
    q.scaling.as_acts = true;
    return q;
}

static void store_codes(const context *c, const token_tile *t, value token, value column,
                        value elements[]) {
    quantizer q = quantizer_of(c, t);
    value block = quot(column, q.block);
    value words[MX_MAX_BLOCK / 4];
    value scale = quantize_to_codes(&q, column, block, elements, words).code;
    pack_x_block(c, t, token, block, scale, words);
}

static void store_floats(const context *c, const token_tile *t, value token, value column,
                         int width, value elements[]) {
    const mxjit_problem *problem = &c->blueprint->problem;
    if (problem->acts) {
        quantizer q = quantizer_of(c, t);
        quantize_in_place(&q, elements);
    }
    value row = placement_of(c)->y_row(c, t, token);
    for (int i = 0; i < width; i += VECTOR_ELEMENTS)
        vector_store(row, add(column, i), problem->y, true, &elements[i]);
}

/* A thread takes a vector, or a whole block if it rounds. These are numbered row by row. */
static void stage_tokens(const context *c, const token_tile *t, value first_token, value tokens) {
    const mxjit_problem *problem = &c->blueprint->problem;
    const placement *place = placement_of(c);
    int width = problem->acts ? problem->acts_block : VECTOR_ELEMENTS;
    int64_t row_vectors = problem->k / width;
    int batch =
        (int)mx_min(mx_ceil_div(BLOCK_TOKENS * row_vectors, THREADS), problem->acts ? 1 : BATCH);
    value vectors = mul(tokens, row_vectors);
    FOR (c->ir, first, 0, vectors, batch * THREADS) {
        value index[BATCH];
        value token[BATCH];
        value column[BATCH];
        value elements[BATCH][MX_MAX_BLOCK];
        for (int i = 0; i < batch; i++) {
            index[i] = add(add(first, c->thread), i * THREADS);
            value read = least(index[i], sub(vectors, 1));
            token[i] = add(first_token, quot(read, row_vectors));
            column[i] = mul(rem(read, row_vectors), width);
            value row = place->x_row(c, t, token[i]);
            for (int j = 0; j < width; j += VECTOR_ELEMENTS)
                vector_load(row, add(column[i], j), problem->x,
                            !(problem->flags & MXJIT_PROBLEM_UNALIGNED), &elements[i][j]);
        }
        for (int i = 0; i < batch; i++) {
            weigh_input(c, t, token[i], width, elements[i]);
            IF (lt(index[i], vectors)) {
                if (multiplies_codes(c))
                    store_codes(c, t, token[i], column[i], elements[i]);
                else
                    store_floats(c, t, token[i], column[i], width, elements[i]);
            }
        }
    }
}

void mx_emit_staging(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    mx_config tiles = {.tile_m = (int)launch_input(ir, MX_IN_TILE_TOKENS).number};
    c.config = &tiles;
    const placement *place = placement_of(&c);
    int tile_blocks = tiles.tile_m / BLOCK_TOKENS;
    value index = quot(c.block, tile_blocks);
    value first_token = mul(rem(c.block, tile_blocks), BLOCK_TOKENS);

    pdl_wait(&c);
    IF (lt(index, on_device(place->count_tiles(&c)))) {
        token_tile t = find_token_tile(&c, index);
        IF (lt(first_token, t.tokens))
            stage_tokens(&c, &t, first_token, least(sub(t.tokens, first_token), BLOCK_TOKENS));
    }
    set_launch(ir, &(ir_launch){.blocks = mul(place->most_tiles(&c), tile_blocks),
                                .threads = THREADS,
                                .occupancy = 4,
                                .overlaps = blueprint->target->has_pdl});
}
