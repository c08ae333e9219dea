#include "templates/common/placement.h"

#include "runtime/problem/groups.h"

/* ---- Tiles that follow from M ---------------------------------------------------------------- */

value tiles_in_m(const context *c) {
    return ceil_div(launch_input(c->ir, MX_IN_M), c->config->tile_m);
}

static value count_even_tiles(const context *c) {
    return mul(tiles_in_m(c), c->blueprint->problem.groups);
}

static value tokens_in_m(const context *c) {
    return least(launch_input(c->ir, MX_IN_M), c->config->tile_m);
}

/* Tiles share the rows evenly, in pairs, so that little of the last one lies past the end. An x
 * that was packed into tiles beforehand has no end to meet. */
static value even_tokens(const context *c) {
    if (multiplies_codes(c) || c->config->loader != MX_LOADER_TMA)
        return ir_literal(c->config->tile_m);
    value m = launch_input(c->ir, MX_IN_M);
    return least(mul(ceil_div(m, mul(tiles_in_m(c), 2)), 2), m);
}

static token_tile find_even_tile(const context *c, value index) {
    value group_tiles = parameter(tiles_in_m(c), IR_I32);
    token_tile t = {.is_alone = eq(group_tiles, 1)};
    t.group = c->blueprint->problem.groups > 1 ? quot(index, group_tiles) : VALUE(0);
    value tokens = on_device(even_tokens(c));
    t.first_token = mul(sub(index, mul(t.group, group_tiles)), tokens);
    t.tokens = least(sub(argument(c, MX_IN_M, IR_I32), t.first_token), tokens);
    return t;
}

/* ---- Tiles that an earlier kernel has listed ------------------------------------------------- */

/* A kernel may read its list before it waits, if the list is older than its predecessor. Only the
 * wait clears the unit's own cache, so these loads go past it. */

enum { GROUP, FIRST_TOKEN, TOKENS, IS_ALONE, WORDS };

static value listed_address(value list, value index) {
    return add(list, mul(add(index, 1), MX_LISTED_TILE_BYTES));
}

void list_tile_count(value list, value count) {
    store(list, count);
}

void list_tile(value list, value index, const token_tile *t) {
    value words[WORDS] = {t->group, t->first_token, t->tokens, convert(t->is_alone, IR_I32)};
    store_many(listed_address(list, index), WORDS, words);
}

/* Each group may end in a partial tile, and each tile has a row. */
static value most_tiles_in_runs(const context *c) {
    int tile_m = c->config->tile_m;
    value rows = launch_input(c->ir, MX_IN_M);
    return least(quot(add(rows, c->blueprint->problem.groups * (tile_m - 1)), tile_m), rows);
}

static value count_listed_tiles(const context *c) {
    return load_atomic(argument(c, MX_IN_TILE_LIST, IR_GLOBAL), IR_I32);
}

static token_tile find_listed_tile(const context *c, value index) {
    value address = listed_address(argument(c, MX_IN_TILE_LIST, IR_GLOBAL), index);
    value words[WORDS];
    for (int i = 0; i < WORDS; i += 2) {
        value both = load_atomic(add(address, 4 * i), IR_I64);
        words[i] = convert(both, IR_I32);
        words[i + 1] = convert(shr(both, 32), IR_I32);
    }
    return (token_tile){words[GROUP], words[FIRST_TOKEN], words[TOKENS], ne(words[IS_ALONE], 0)};
}

/* ---- Rows ------------------------------------------------------------------------------------ */

static value step_by(const context *c, value address, value index, mx_input stride) {
    return row_address(address, index, argument(c, stride, IR_I64));
}

static value plain_x_row(const context *c, const token_tile *t, value token) {
    value row = add(t->first_token, token);
    return step_by(c, argument(c, MX_IN_X, IR_GLOBAL), row, MX_IN_X_STRIDE);
}

static value plain_y_row(const context *c, const token_tile *t, value token) {
    value row = add(t->first_token, token);
    return step_by(c, argument(c, MX_IN_Y, IR_GLOBAL), row, MX_IN_Y_STRIDE);
}

static value batched_x_row(const context *c, const token_tile *t, value token) {
    return step_by(c, plain_x_row(c, t, token), t->group, MX_IN_X_GROUP_STRIDE);
}

static value batched_y_row(const context *c, const token_tile *t, value token) {
    return step_by(c, plain_y_row(c, t, token), t->group, MX_IN_Y_GROUP_STRIDE);
}

value routed_pair(const context *c, const token_tile *t, value token) {
    value pairs = argument(c, MX_IN_SORTED_PAIRS, IR_GLOBAL);
    return load(add(pairs, mul(add(t->first_token, token), 4)), IR_I32);
}

static value gathered_x_row(const context *c, const token_tile *t, value token) {
    value row = quot(routed_pair(c, t, token), c->blueprint->problem.top_k);
    return step_by(c, argument(c, MX_IN_X, IR_GLOBAL), row, MX_IN_X_STRIDE);
}

const placement *placement_of(const context *c) {
    static const placement placements[] = {
        [MXJIT_GEMM] = {tiles_in_m, tiles_in_m, even_tokens, find_even_tile, plain_x_row,
                        plain_y_row},
        [MXJIT_BMM] = {count_even_tiles, count_even_tiles, even_tokens, find_even_tile,
                       batched_x_row, batched_y_row},
        [MXJIT_GROUPED] = {most_tiles_in_runs, count_listed_tiles, tokens_in_m, find_listed_tile,
                           plain_x_row, plain_y_row},
        [MXJIT_MASKED] = {count_even_tiles, count_listed_tiles, tokens_in_m, find_listed_tile,
                          batched_x_row, batched_y_row},
        [MXJIT_MOE] = {most_tiles_in_runs, count_listed_tiles, tokens_in_m, find_listed_tile,
                       gathered_x_row, plain_y_row},
    };
    return &placements[c->blueprint->problem.op];
}

value stored_row(const context *c, value packed_row) {
    const mxjit_problem *problem = &c->blueprint->problem;
    if (!mx_is_gated(problem) || problem->gate == MXJIT_GATE_INTERLEAVED)
        return packed_row;
    value half = bxor(rem(packed_row, 2), problem->gate == MXJIT_GATE_SECOND);
    return add(quot(packed_row, 2), mul(half, problem->n));
}
