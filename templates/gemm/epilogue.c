#include "templates/gemm/epilogue.h"

#include "runtime/base/arithmetic.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/groups.h"
#include "templates/common/activation.h"
#include "templates/weights/decoder_narrow.h"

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
    strip_terms terms = {.is_empty = t->is_empty};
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

value epilogue_scale(const context *c, const strip_terms *terms, int row, value sum) {
    const mxjit_problem *problem = &c->blueprint->problem;
    value factor = terms->factor[row];
    if (c->packing->decoder == MX_DECODE_BY_NARROWING)
        factor = narrow_factor(c, factor);
    factor = reinterpret(band(reinterpret(factor, IR_I32), MX_FACTOR_VALUE), IR_F32);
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
    return mx_activation_inputs(&c->blueprint->problem);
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

/* One element of y, from the fragment that holds its accumulators. */
static value finish_column(const context *c, const strip_terms *terms, const value acc[],
                           int first_row, int token) {
    value rows[2];
    for (int i = 0; i < column_rows(c); i++)
        rows[i] = epilogue_scale(c, terms, first_row + i,
                                 acc[mx_fragment_element(&c->mma->acc, first_row + i, token)]);
    value result = activate(c, rows);
    if (c->blueprint->problem.segments)
        return pick(terms->is_empty, ir_float(c->ir, 0), result);
    return terms->y_scale.ir ? mul(result, quot(1, terms->y_scale)) : result;
}

value epilogue_column(const context *c, const strip_terms *terms) {
    return quot(terms->first_row, column_rows(c));
}

enum { BATCH_GROUPS = 4 };

/* Writes one store's width of columns, for a few groups of tokens. An activation is a long chain of
 * dependent instructions, and left alone each would sink into its own store's branch. */
static void write_batch(const context *c, const strip_terms *terms, int row, destination to,
                        int first_group, int groups, const value acc[]) {
    const mx_fragment *fragment = &c->mma->acc;
    int lane_tokens = fragment->elements / lane_rows(c);
    int width = store_width(c);
    value results[BATCH_GROUPS * MX_MAX_FRAGMENT] = {0};
    int count = 0;
    for (int group = first_group; group < first_group + groups; group++)
        for (int i = 0; i < lane_tokens * width; i++)
            results[count++] = finish_column(c, terms, &acc[group * fragment->elements],
                                             row + i % width * column_rows(c), i / width);
    if (c->blueprint->problem.activation)
        c->isa->pin(count, results);

    for (int group = 0; group < groups; group++) {
        value address = to.address;
        for (int i = 0; i < lane_tokens; i++) {
            IF (lt((first_group + group) * c->mma->tokens + i, to.tokens))
                store_columns(c, address, &results[(group * lane_tokens + i) * width]);
            address = add(address, to.stride);
        }
        to.address = add(to.address, mul(to.stride, c->mma->tokens));
    }
}

void epilogue_write(const context *c, const strip_terms *terms, const destination *to, int groups,
                    const value acc[]) {
    const mxjit_problem *problem = &c->blueprint->problem;
    for (int row = 0; row < lane_rows(c); row += store_width(c) * column_rows(c)) {
        value column = add(epilogue_column(c, terms), row / column_rows(c));
        value exists = to->address.type == IR_SHARED
                           ? VALUE(true)
                           : within(column, problem->n, cluster_rows(c) / column_rows(c));
        destination own = {.stride = to->stride, .tokens = pick(exists, to->tokens, 0)};
        own.address = add(to->address, row / column_rows(c) * type_bytes(problem->y));
        for (int first = 0; first < groups; first += BATCH_GROUPS) {
            /* The tokens of a tall tile of experts often end early. */
            IF (first && problem->activation ? lt(first * c->mma->tokens, own.tokens) : VALUE(true))
                write_batch(c, terms, row, own, first, (int)mx_min(groups - first, BATCH_GROUPS),
                            acc);
            own.address = add(own.address, mul(to->stride, BATCH_GROUPS * c->mma->tokens));
        }
    }
}

void epilogue_store(const context *c, const tile *t, const strip_terms *terms, value first_token,
                    int groups, const value acc[]) {
    value token = add(first_token, mx_fragment_column(&c->mma->acc, c->lane));
    destination y = {.stride = argument(c, MX_IN_Y_STRIDE, IR_I64)};
    y.address = add(tile_y_row(c, t, token),
                    mul(epilogue_column(c, terms), type_bytes(c->blueprint->problem.y)));
    y.tokens = sub(most(t->x.tokens, token), token);
    if (c->blueprint->problem.segments && c->blueprint->problem.flags & MXJIT_PROBLEM_ACCUMULATE)
        y.tokens = pick(t->is_empty, 0, y.tokens);
    epilogue_write(c, terms, &y, groups, acc);
}
