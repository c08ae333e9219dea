#include "templates/exact.h"

#include "templates/decoder.h"
#include "templates/epilogue.h"

/* One instruction's operand of x. A token past the last repeats it, and is never stored. */
static void load_x(const context *c, value row, value first_k, value pairs[]) {
    const mx_fragment *fragment = &c->mma->x;
    value is_real = within(first_k, c->plan->problem.k, c->packing->chunk_k);
    value k = add(pick(is_real, first_k, 0), mx_fragment_column(fragment, c->lane));
    value first = add(row, mul(k, 2));
    for (int i = 0; i < fragment->elements / 2; i++) {
        value address = add(first, 2 * mx_fragment_offset(fragment, 2 * i).column);
        value low = convert(load(address, IR_I16), IR_I32);
        value high = convert(load(add(address, 2), IR_I16), IR_I32);
        pairs[i] = pick(is_real, bor(low, shl(high, 16)), 0);
    }
}

/* Scales `weights`, which are one instruction's operand from pair `first` on, as far as is exact,
 * and gives each row's remaining factor. */
static void scale_partly(const context *c, const chunk *packed, int first, value weights[],
                         value rest[]) {
    for (int i = 0; i < c->mma->weights.elements / 2; i++) {
        mx_coordinate offset = mx_pair_offset(c->packing, first + i);
        value byte = chunk_scale_byte(c, packed, mx_scale_slot(c->packing, offset));
        scale_parts scale = scale_take_apart(c, byte);
        value level = scale_nearest_in_window(c, scale.level);
        value multiplier = reinterpret(scale_multiplier(c, level, scale.fraction), c->pair);
        weights[i] =
            reinterpret(mul(reinterpret(weights[i], c->pair), pair_splat(multiplier, 0)), IR_I32);
        rest[offset.row] = power_of_two(sub(add(scale.level, LEVEL_OF_ONE), level));
    }
}

static void add_chunk(const context *c, const chunk *packed, value x_row, value first_k,
                      const variable sums[]) {
    const mx_mma *mma = c->mma;
    value pairs[MX_CHUNK_OPERANDS];
    spread_codes(c, packed, pairs);
    for (int step = 0; step < c->packing->chunk_k / mma->depth; step++) {
        int first = step * mma->weights.elements / 2;
        value x[MX_MAX_FRAGMENT];
        value rest[MAX_LANE_ROWS];
        value products[MX_MAX_FRAGMENT];
        load_x(c, x_row, add(first_k, step * mma->depth), x);
        scale_partly(c, packed, first, &pairs[first], rest);
        for (int i = 0; i < mma->sums.elements; i++)
            products[i] = ir_constant(c->ir, IR_F32, 0);
        mma->multiply(c->pair, &pairs[first], x, products);
        for (int i = 0; i < mma->sums.elements; i++)
            set(sums[i],
                fmadd(products[i], rest[mx_fragment_offset(&mma->sums, i).row], get(sums[i])));
    }
}

static void compute_fragment(const context *c, const tile *t, value strip, value first_token,
                             value results[]) {
    const mx_packing *p = c->packing;
    strip_address weights = strip_locate(c, t->packed, p->chunks, tile_strip(c, t, strip));
    value token =
        least(add(first_token, mx_fragment_row(&c->mma->x, c->lane)), sub(t->x.tokens, 1));
    value x_row = tile_x_row(c, t, token);
    variable sums[MX_MAX_FRAGMENT];
    for (int i = 0; i < c->mma->sums.elements; i++)
        sums[i] = declare(ir_constant(c->ir, IR_F32, 0));
    FOR (c->ir, index, 0, p->chunks, 1) {
        chunk packed = chunk_load(c, &weights, mul(index, p->chunk_bytes));
        add_chunk(c, &packed, x_row, mul(index, c->packing->chunk_k), sums);
    }
    for (int i = 0; i < c->mma->sums.elements; i++)
        results[i] = get(sums[i]);
}

void exact_fragments(const context *c, const tile *t, value begin, value end, int step) {
    FOR (c->ir, fragment, begin, end, step) {
        value strip = quot(fragment, c->plan->token_groups);
        value first_token = mul(rem(fragment, c->plan->token_groups), c->mma->tokens);
        strip_terms terms = epilogue_load(c, t, strip);
        IF (band(strip_is_wide(c, &terms), lt(first_token, t->x.tokens))) {
            value sums[MX_MAX_FRAGMENT];
            compute_fragment(c, t, strip, first_token, sums);
            epilogue_store(c, t, &terms, first_token, 1, sums);
        }
    }
}
