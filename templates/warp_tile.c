#include "templates/warp_tile.h"

#include "templates/exact.h"
#include "templates/shared_tile.h"
#include "templates/token_factors.h"

value own_strip(const context *c, int index) {
    int strips = c->blueprint->tile_strips;
    value in_team = c->config->warps > strips ? rem(c->warp, strips) : c->warp;
    return add(mul(in_team, c->blueprint->warp_strips), index);
}

void declare_sums(const context *c, variable sums[]) {
    for (int i = 0; i < c->blueprint->thread_sums; i++)
        sums[i] = declare(ir_constant(c->ir, IR_F32, 0));
}

void read_sums(const context *c, const variable sums[], int strip, value values[]) {
    for (int i = 0; i < c->blueprint->strip_sums; i++)
        values[i] = get(sums[strip * c->blueprint->strip_sums + i]);
}

void multiply_chunk(const context *c, const value weights[], const value x[], const variable sums[],
                    int strip, int group) {
    const mx_mma *mma = c->mma;
    const variable *own = &sums[strip * c->blueprint->strip_sums + group * mma->sums.elements];
    value values[MX_MAX_FRAGMENT];
    for (int i = 0; i < mma->sums.elements; i++)
        values[i] = get(own[i]);
    for (int step = 0; step < c->packing->chunk_k / mma->depth; step++)
        mma->multiply(c->pair, &weights[step * mma->weights.elements / 2],
                      &x[step * mma->x.elements / 2], values);
    for (int i = 0; i < mma->sums.elements; i++)
        set(own[i], values[i]);
}

void warp_tile_load_terms(const context *c, const tile *t, strip_terms terms[]) {
    for (int strip = 0; strip < c->blueprint->warp_strips; strip++)
        terms[strip] = epilogue_load(c, t, own_strip(c, strip));
}

static void store_strips(const context *c, const tile *t, const strip_terms terms[],
                         const variable sums[]) {
    value any_wide = VALUE(false);
    for (int strip = 0; strip < c->blueprint->warp_strips; strip++) {
        value is_wide = strip_is_wide(c, &terms[strip]);
        value values[MX_MAX_SUMS];
        read_sums(c, sums, strip, values);
        IF (negate(is_wide))
            epilogue_store(c, t, &terms[strip], VALUE(0), c->blueprint->token_groups, values);
        any_wide = bor(is_wide, any_wide);
    }
    int fragments = c->blueprint->warp_strips * c->blueprint->token_groups;
    value first = mul(c->warp, fragments);
    IF (any_wide)
        exact_fragments(c, t, first, add(first, fragments), 1);
}

void warp_tile_finish(const walker *walk, const tile *t, const strip_terms terms[],
                      const variable sums[]) {
    apply_token_factors(walk->c, t, sums);
    IF (shared_tile_combine(walk, t, sums))
        store_strips(walk->c, t, terms, sums);
}
