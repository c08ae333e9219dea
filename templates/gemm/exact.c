#include "templates/gemm/exact.h"

#include "templates/gemm/epilogue.h"
#include "templates/weights/decoder.h"

/* One instruction's operand of x. A token past the last repeats it, and is never stored. */
static void load_x(const context *c, value row, value first_k, value pairs[]) {
    const mx_fragment *fragment = &c->mma->x;
    value is_real = within(first_k, c->blueprint->problem.k, c->packing->chunk_k);
    value k = add(pick(is_real, first_k, 0), mx_fragment_column(fragment, c->lane));
    value first = add(row, mul(k, 2));
    for (int i = 0; i < fragment->elements / 2; i++) {
        value address = add(first, 2 * mx_fragment_offset(fragment, 2 * i).column);
        pairs[i] = pick(is_real, load_unaligned_pair(address), 0);
    }
}

static scale_parts scale_at(const context *c, const chunk *packed, mx_coordinate offset) {
    return scale_take_apart(c, chunk_scale_byte(c, packed, mx_scale_slot(c->packing, offset)));
}

/* Scales `weights`, which are one instruction's operand from pair `first` on, as far as is
 * exact. */
static void scale_partly(const context *c, const chunk *packed, int first, value weights[]) {
    for (int i = 0; i < c->mma->weights.elements / 2; i++) {
        scale_parts scale = scale_at(c, packed, mx_pair_offset(c->packing, first + i));
        scale.level = scale_share_of_decoder(c, scale.level);
        weights[i] = decoder_of(c)->apply_scale(c, weights[i], first + i, &scale);
    }
}

/* A lane may accumulate other rows than it decodes. These have their scales, as their decoders hold
 * them. */
typedef struct {
    chunk holders[MAX_LANE_ROWS];
} summed_scales;

static summed_scales load_summed_scales(const context *c, const strip_address *strip, value offset,
                                        const chunk *own) {
    int lane_rows = c->packing->lane_rows;
    if (mx_fragment_rows(&c->mma->acc) == lane_rows)
        return (summed_scales){{*own}};
    value first_row = mx_fragment_row(&c->mma->acc, c->lane);
    summed_scales scales = {0};
    for (int row = 0; row < mx_fragment_rows(&c->mma->acc); row += lane_rows)
        scales.holders[row / lane_rows] = chunk_load_scales(c, strip, offset, add(first_row, row));
    return scales;
}

/* What scale_partly has left over for one of the rows that the lane accumulates. */
static value remaining_factor(const context *c, const summed_scales *scales, int row, int k) {
    int lane_rows = c->packing->lane_rows;
    value level =
        scale_at(c, &scales->holders[row / lane_rows], (mx_coordinate){row % lane_rows, k}).level;
    return power_of_two(sub(add(level, LEVEL_OF_ONE), scale_share_of_decoder(c, level)));
}

static void add_chunk(const context *c, const strip_address *strip, value index, value x_row,
                      const variable acc[]) {
    const mx_mma *mma = c->mma;
    value offset = mul(index, c->packing->chunk_bytes);
    value first_k = mul(index, c->packing->chunk_k);
    chunk packed = chunk_load(c, strip, offset);
    summed_scales scales = load_summed_scales(c, strip, offset, &packed);
    value pairs[MX_CHUNK_OPERANDS];
    decoder_of(c)->spread(c, &packed, pairs);
    for (int step = 0; step < c->packing->chunk_k / mma->depth; step++) {
        int first = step * mma->weights.elements / 2;
        value x[MX_MAX_FRAGMENT];
        value products[MX_MAX_FRAGMENT];
        load_x(c, x_row, add(first_k, step * mma->depth), x);
        scale_partly(c, &packed, first, &pairs[first]);
        for (int i = 0; i < mma->acc.elements; i++)
            products[i] = ir_constant(c->ir, IR_F32, 0);
        mma->multiply(c->pair, &pairs[first], x, products);
        for (int i = 0; i < mma->acc.elements; i++) {
            int row = mx_fragment_offset(&mma->acc, i).row;
            value rest = remaining_factor(c, &scales, row, step * mma->depth);
            set(acc[i], fmadd(products[i], rest, get(acc[i])));
        }
    }
}

void exact_fragment(const context *c, const tile *t, value strip, value first_token,
                    value results[]) {
    const mx_packing *p = c->packing;
    strip_address weights = strip_locate(c, t->packed, p->chunks, tile_strip(c, t, strip));
    value token =
        least(add(first_token, mx_fragment_row(&c->mma->x, c->lane)), sub(t->x.tokens, 1));
    value x_row = tile_x_row(c, t, token);
    variable acc[MX_MAX_FRAGMENT] = {0};
    for (int i = 0; i < c->mma->acc.elements; i++)
        acc[i] = declare(ir_constant(c->ir, IR_F32, 0));
    bool is_whole = !c->blueprint->problem.segments;
    value first = is_whole ? VALUE(0) : mul(t->first_step, c->blueprint->step_chunks);
    value end = is_whole ? VALUE(p->chunks) : mul(t->end_step, c->blueprint->step_chunks);
    FOR (c->ir, index, first, end, 1)
        add_chunk(c, &weights, index, x_row, acc);
    for (int i = 0; i < c->mma->acc.elements; i++)
        results[i] = get(acc[i]);
}

void exact_fragments(const context *c, const tile *t, value begin, value end, int step) {
    FOR (c->ir, fragment, begin, end, step) {
        value strip = quot(fragment, c->blueprint->token_groups);
        value first_token = mul(rem(fragment, c->blueprint->token_groups), c->mma->tokens);
        strip_terms terms = epilogue_load(c, t, strip);
        IF (band(strip_needs_exact(c, &terms), lt(first_token, t->x.tokens))) {
            value acc[MX_MAX_FRAGMENT];
            exact_fragment(c, t, strip, first_token, acc);
            epilogue_store(c, t, &terms, first_token, 1, acc);
        }
    }
}
