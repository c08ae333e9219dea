#include "templates/gemm/epilogue.h"

#include "runtime/problem/acts.h"
#include "runtime/problem/groups.h"
#include "templates/gemm/activation.h"

static int lane_rows(const context *c) {
    return mx_fragment_rows(&c->mma->acc);
}

/* From an array that has `count` floats for each expert, or else just `count`. */
static value load_term(const context *c, const tile *t, mx_input array, mxjit_type type,
                       int64_t count, value index) {
    int bytes = type_bytes(type);
    value first = argument(c, array, IR_GLOBAL);
    if (mx_traits_of(c->blueprint->problem.op)->has_experts)
        first = row_address(first, t->x.group, ir_literal(count * bytes));
    return load(add(first, mul(index, bytes)), float_type(type));
}

static value load_global_scale(const context *c, const tile *t, value row) {
    const mxjit_problem *problem = &c->blueprint->problem;
    int64_t count = mx_global_scale_count(problem);
    bool by_column = problem->global_scale == MXJIT_GLOBAL_SCALE_COLUMN;
    value index = by_column ? stored_row(c, row) : rem(row, count);
    return load_term(c, t, MX_IN_GLOBAL_SCALE, MXJIT_F32, count, index);
}

strip_terms epilogue_load(const context *c, const tile *t, value strip) {
    const mxjit_problem *problem = &c->blueprint->problem;
    int64_t rows = mx_weight_rows(problem);
    value lane_row = mx_fragment_row(&c->mma->acc, c->lane);
    strip_terms terms = {0};
    terms.first_row = add(mul(add(t->first_strip, strip), c->mma->rows), lane_row);

    value packed_row = add(mul(tile_strip(c, t, strip), c->mma->rows), lane_row);
    load_many(add(add(t->packed, c->packing->factors_offset), mul(packed_row, 4)), IR_F32,
              lane_rows(c), terms.factor);
    for (int i = 0; i < lane_rows(c); i++) {
        value row = least(add(terms.first_row, i), rows - 1);
        if (problem->global_scale)
            terms.global_scale[i] = load_global_scale(c, t, row);
        if (problem->bias)
            terms.bias[i] = load_term(c, t, MX_IN_BIAS, problem->bias, rows, stored_row(c, row));
    }
    if (mx_has_x_global_scale(problem))
        terms.x_global_scale = load_term(c, t, MX_IN_X_GLOBAL_SCALE, MXJIT_F32, 1, VALUE(0));
    if (problem->flags & MXJIT_PROBLEM_Y_SCALE)
        terms.y_scale = load_term(c, t, MX_IN_Y_SCALE, MXJIT_F32, 1, VALUE(0));
    return terms;
}

value strip_needs_exact(const context *c, const strip_terms *terms) {
    if (!c->packing->may_need_exact)
        return VALUE(false);
    return lt(INT32_MAX, c->isa->broadcast(reinterpret(terms->factor[0], IR_I32)));
}

static value finish(const context *c, const strip_terms *terms, int row, value sum) {
    const mxjit_problem *problem = &c->blueprint->problem;
    value factor = reinterpret(band(reinterpret(terms->factor[row], IR_I32), INT32_MAX), IR_F32);
    if (mx_has_x_global_scale(problem))
        factor = mul(factor, terms->x_global_scale);
    if (problem->global_scale) {
        /* Not one product: that of the two factors could leave f32's range where y does not. */
        sum = mul(sum, factor);
        factor = terms->global_scale[row];
    }
    return problem->bias ? fmadd(sum, factor, convert(terms->bias[row], IR_F32)) : mul(sum, factor);
}

/* With a gate, two rows make one column of y. */
static int column_rows(const context *c) {
    return mx_is_gated(&c->blueprint->problem) ? 2 : 1;
}

/* Neighbouring columns of y go out together wherever they are known to be aligned. */
static int store_width(const context *c) {
    const mxjit_problem *problem = &c->blueprint->problem;
    bool is_aligned = problem->n % 2 == 0 && !(problem->flags & MXJIT_PROBLEM_UNALIGNED);
    return is_aligned && lane_rows(c) >= 2 * column_rows(c) ? 2 : 1;
}

static void store_columns(const context *c, value address, const value results[]) {
    mxjit_type type = c->blueprint->problem.y;
    /* Each element has one writer; an atomic only spares it the wait for the old value. */
    if (c->blueprint->problem.flags & MXJIT_PROBLEM_ACCUMULATE)
        for (int i = 0; i < store_width(c); i++)
            update_atomic(IR_ADD, add(address, 4 * i), results[i]);
    else if (float_type(type) == IR_F32)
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

/* One element of y, from the fragment that holds its accumulators. */
static value finish_column(const context *c, const strip_terms *terms, const value acc[],
                           int first_row, int token) {
    value rows[2];
    for (int i = 0; i < column_rows(c); i++)
        rows[i] =
            finish(c, terms, first_row + i, acc[element_at(&c->mma->acc, first_row + i, token)]);
    value result = activate(c, rows);
    return terms->y_scale.ir ? mul(result, quot(1, terms->y_scale)) : result;
}

void epilogue_store(const context *c, const tile *t, const strip_terms *terms, value first_token,
                    int groups, const value acc[]) {
    const mx_fragment *fragment = &c->mma->acc;
    int lane_tokens = fragment->elements / lane_rows(c);
    int element_bytes = type_bytes(c->blueprint->problem.y);
    value token = add(first_token, mx_fragment_column(fragment, c->lane));
    value stride = argument(c, MX_IN_Y_STRIDE, IR_I64);

    for (int row = 0; row < lane_rows(c); row += store_width(c) * column_rows(c)) {
        value column = quot(add(terms->first_row, row), column_rows(c));
        value exists = within(column, c->blueprint->problem.n, cluster_rows(c) / column_rows(c));
        value tokens_left = pick(exists, sub(most(t->x.tokens, token), token), 0);
        value group_address = add(tile_y_row(c, t, token), mul(column, element_bytes));
        for (int group = 0; group < groups; group++) {
            value address = group_address;
            for (int i = 0; i < lane_tokens; i++) {
                value results[2];
                for (int j = 0; j < store_width(c); j++)
                    results[j] = finish_column(c, terms, &acc[group * fragment->elements],
                                               row + j * column_rows(c), i);
                IF (lt(group * c->mma->tokens + i, tokens_left))
                    store_columns(c, address, results);
                address = add(address, stride);
            }
            group_address = add(group_address, mul(stride, c->mma->tokens));
        }
    }
}
