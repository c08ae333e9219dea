#include "templates/epilogue.h"

static int lane_rows(const context *c) {
    return mx_fragment_rows(&c->mma->sums);
}

static value load_float(const context *c, mx_input array, mxjit_type type, value index) {
    value address = add(argument(c, array, IR_GLOBAL), mul(index, mxjit_type_bits(type) / 8));
    return load(address, float_type(type));
}

strip_terms epilogue_load(const context *c, const tile *t, value strip) {
    const mxjit_problem *problem = &c->plan->problem;
    value lane_row = mx_fragment_row(&c->mma->sums, c->lane);
    strip_terms terms = {0};
    terms.first_row = add(mul(add(t->first_strip, strip), c->mma->rows), lane_row);

    value packed_row = add(mul(tile_strip(c, t, strip), c->mma->rows), lane_row);
    load_many(add(add(t->packed, c->packing->factors_offset), mul(packed_row, 4)), IR_F32,
              lane_rows(c), terms.factor);
    for (int i = 0; i < lane_rows(c); i++) {
        value row = least(add(terms.first_row, i), problem->n - 1);
        bool by_column = problem->global_scale == MXJIT_GLOBAL_SCALE_COLUMN;
        if (problem->global_scale)
            terms.global_scale[i] =
                load_float(c, MX_IN_GLOBAL_SCALE, MXJIT_F32, by_column ? row : VALUE(0));
        if (problem->bias)
            terms.bias[i] = load_float(c, MX_IN_BIAS, problem->bias, row);
    }
    return terms;
}

value strip_is_wide(const context *c, const strip_terms *terms) {
    if (!c->packing->may_be_wide)
        return VALUE(false);
    return lt(INT32_MAX, c->isa->broadcast(reinterpret(terms->factor[0], IR_I32)));
}

static value finish(const context *c, const strip_terms *terms, int row, value sum) {
    const mxjit_problem *problem = &c->plan->problem;
    value factor = reinterpret(band(reinterpret(terms->factor[row], IR_I32), INT32_MAX), IR_F32);
    if (problem->global_scale) {
        /* Not one product: that of the two factors could leave f32's range where y does not. */
        sum = mul(sum, factor);
        factor = terms->global_scale[row];
    }
    return problem->bias ? fmadd(sum, factor, convert(terms->bias[row], IR_F32)) : mul(sum, factor);
}

/* Neighbouring columns of y go out together wherever they are known to be aligned. */
static int store_width(const context *c) {
    const mxjit_problem *problem = &c->plan->problem;
    return problem->n % 2 == 0 && !(problem->flags & MXJIT_PROBLEM_UNALIGNED) ? 2 : 1;
}

static void store_columns(const context *c, value address, const value results[]) {
    mxjit_type type = c->plan->problem.y;
    if (float_type(type) == IR_F32)
        store_many(address, store_width(c), results);
    else if (store_width(c) == 2)
        store(address, pair_from_floats(results[0], results[1], pair_type(type)));
    else
        store(address, convert(results[0], float_type(type)));
}

/* The element of a fragment at this offset from the lane's first. */
static int element_at(const mx_fragment *fragment, int row, int column) {
    int element = 0;
    for (;; element++) {
        mx_coordinate offset = mx_fragment_offset(fragment, element);
        if (offset.row == row && offset.column == column)
            return element;
    }
}

void epilogue_store(const context *c, const tile *t, const strip_terms *terms, value first_token,
                    int groups, const value sums[]) {
    const mx_fragment *fragment = &c->mma->sums;
    int lane_tokens = fragment->elements / lane_rows(c);
    int element_bytes = mxjit_type_bits(c->plan->problem.y) / 8;
    value token = add(first_token, mx_fragment_column(fragment, c->lane));
    value stride = argument(c, MX_IN_Y_STRIDE, IR_I64);

    for (int row = 0; row < lane_rows(c); row += store_width(c)) {
        value column = add(terms->first_row, row);
        value exists = within(column, c->plan->problem.n, c->config->tile_n);
        value tokens_left = pick(exists, sub(most(t->tokens, token), token), 0);
        value group_address = add(tile_y_row(c, t, token), mul(column, element_bytes));
        for (int group = 0; group < groups; group++) {
            value address = group_address;
            for (int i = 0; i < lane_tokens; i++) {
                value results[2];
                for (int j = 0; j < store_width(c); j++) {
                    int element = group * fragment->elements + element_at(fragment, row + j, i);
                    results[j] = finish(c, terms, row + j, sums[element]);
                }
                IF (lt(group * c->mma->tokens + i, tokens_left))
                    store_columns(c, address, results);
                address = add(address, stride);
            }
            group_address = add(group_address, mul(stride, c->mma->tokens));
        }
    }
}
