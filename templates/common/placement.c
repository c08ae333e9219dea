#include "templates/common/placement.h"

#include "runtime/base/arithmetic.h"

int cluster_rows(const context *c) {
    return c->config->cluster_n * c->config->tile_n;
}

int row_tiles(const context *c) {
    return (int)mx_ceil_div(c->packing->rows, cluster_rows(c));
}

/* A cluster lies within one GPC. Pairs fill them all, and fours leave up to an eighth idle. */
value resident_clusters(const context *c) {
    int cluster_blocks = c->blueprint->cluster_blocks;
    value units = launch_input(c->ir, MX_IN_COMPUTE_UNITS);
    if (cluster_blocks > 2)
        units = quot(mul(units, 7), 8);
    value blocks = mul(units, c->config->blocks ?: c->config->occupancy);
    return cluster_blocks > 1 ? most(quot(blocks, cluster_blocks), 1) : blocks;
}

/* ---- Tiles that follow from M ---------------------------------------------------------------- */

value tiles_in_m(const context *c) {
    return ceil_div(launch_input(c->ir, MX_IN_M), c->config->tile_m);
}

static int batches(const context *c) {
    if (c->blueprint->placement == MX_PLACE_SEGMENTED)
        return (int)c->blueprint->problem.segments;
    return c->blueprint->placement == MX_PLACE_BATCHED ? c->blueprint->problem.groups : 1;
}

static bool fills_waves(const context *c) {
    return c->config->min_tile_m > 0 && (c->config->blocks > 0 || c->config->cluster_k > 1);
}

static value shortest_tiles_in_m(const context *c) {
    return ceil_div(launch_input(c->ir, MX_IN_M), c->config->min_tile_m);
}

/* Where a shorter tile costs less, M is cut into as many as the same count of waves has room for.
 * If that still leaves an eighth of the last wave empty, stream-K does better with the tall
 * ones. */
static value wave_filling_tiles(const context *c) {
    int64_t across = (int64_t)row_tiles(c) * batches(c);
    value fewest = tiles_in_m(c);
    value clusters = resident_clusters(c);
    value room = mul(ceil_div(mul(fewest, across), clusters), clusters);
    value tiles = least(quot(room, across), shortest_tiles_in_m(c));
    if (c->config->split_k == 1)
        return tiles;
    value empty = sub(room, mul(tiles, across));
    return pick(lt(mul(empty, 8), clusters), tiles, fewest);
}

/* Tiles share the rows evenly, in pairs, so that little of the last one lies past the end. An x
 * that was packed into tiles beforehand is padded, so its tiles stay whole. */
static value even_tokens(const context *c) {
    if (multiplies_codes(c) || (c->config->loader != MX_LOADER_TMA && !c->config->min_tile_m))
        return ir_literal(c->config->tile_m);
    value m = launch_input(c->ir, MX_IN_M);
    value tiles = fills_waves(c) ? wave_filling_tiles(c) : tiles_in_m(c);
    return least(mul(ceil_div(m, mul(tiles, 2)), 2), m);
}

static value even_tiles_in_m(const context *c) {
    if (!fills_waves(c))
        return tiles_in_m(c);
    value tokens = even_tokens(c);
    return ceil_div(launch_input(c->ir, MX_IN_M), tokens);
}

static value most_even_tiles(const context *c) {
    return mul(fills_waves(c) ? shortest_tiles_in_m(c) : tiles_in_m(c), batches(c));
}

static value count_even_tiles(const context *c) {
    return mul(even_tiles_in_m(c), batches(c));
}

static token_tile find_even_tile(const context *c, value index, value entry) {
    (void)entry;
    value group_tiles = parameter(even_tiles_in_m(c), IR_I32);
    token_tile t = {.is_alone = eq(group_tiles, 1)};
    t.group = batches(c) > 1 ? quot(index, group_tiles) : VALUE(0);
    value tokens = on_device(even_tokens(c));
    t.first_token = mul(sub(index, mul(t.group, group_tiles)), tokens);
    t.tokens = least(sub(argument(c, MX_IN_M, IR_I32), t.first_token), tokens);
    return t;
}

/* Segments are tiled as a batch is, but they all have the same x and the same weights. */
static token_tile find_segment_tile(const context *c, value index, value entry) {
    token_tile t = find_even_tile(c, index, entry);
    t.segment = t.group;
    t.group = VALUE(0);
    return t;
}

/* ---- Tiles that an earlier kernel has listed ------------------------------------------------- */

/* A kernel may read the routing before pdl_wait, unless the previous kernel wrote it. Only the wait
 * clears the unit's own cache, so these loads go past it. */

/* An entry's low word is the first token, and its high word has these. */
enum { TOKENS_BIT = 16, IS_ALONE_BIT = 31 };

static value listed_address(value list, value index) {
    return add(list, mul(add(index, 1), MX_LISTED_TILE_BYTES));
}

void list_tile_count(value list, value count) {
    store(list, count);
}

void list_tile(value list, value index, const token_tile *t) {
    value high = bor(bor(t->group, shl(t->tokens, TOKENS_BIT)),
                     shl(convert(t->is_alone, IR_I32), IS_ALONE_BIT));
    store_many(listed_address(list, index), 2, (value[]){t->first_token, high});
}

/* Each group may end in a partial tile, and each tile has a row. */
static value most_tiles_in_runs(const context *c) {
    int tile_m = c->config->tile_m;
    value rows = launch_input(c->ir, MX_IN_M);
    return least(quot(add(rows, c->blueprint->problem.groups * (tile_m - 1)), tile_m), rows);
}

static value most_masked_tiles(const context *c) {
    return mul(tiles_in_m(c), c->blueprint->problem.groups);
}

static value tokens_in_m(const context *c) {
    return least(launch_input(c->ir, MX_IN_M), c->config->tile_m);
}

static value count_listed_tiles(const context *c) {
    return load_atomic(argument(c, MX_IN_TILE_LIST, IR_GLOBAL), IR_I32);
}

static value read_listed_entry(const context *c, value index) {
    return load_atomic(listed_address(argument(c, MX_IN_TILE_LIST, IR_GLOBAL), index), IR_I64);
}

static token_tile find_listed_tile(const context *c, value index, value entry) {
    (void)c, (void)index;
    value high = convert(shr(entry, 32), IR_I32);
    token_tile t = {.first_token = convert(entry, IR_I32)};
    t.group = band(high, (1 << TOKENS_BIT) - 1);
    t.tokens = shr(band(high, INT32_MAX), TOKENS_BIT);
    t.is_alone = ne(shr(high, IS_ALONE_BIT), 0);
    return t;
}

/* ---- A tile for each pair -------------------------------------------------------------------- */

static value read_routing(const context *c, mx_input words, value index) {
    return load_atomic(add(argument(c, words, IR_GLOBAL), mul(convert(index, IR_I64), 4)), IR_I32);
}

void experts_of_pairs(const context *c, int count, const value pairs[], value experts[]) {
    variable found[MAX_PAIRS_AT_ONCE];
    value id_words = add(argument(c, MX_IN_TOPK_IDS_ARE_WIDE, IR_I32), 1);
    for (int i = 0; i < count; i++)
        found[i] = declare(read_routing(c, MX_IN_TOPK_IDS, mul(pairs[i], id_words)));
    IF (eq(id_words, 2)) {
        for (int i = 0; i < count; i++) {
            value high = read_routing(c, MX_IN_TOPK_IDS, add(mul(pairs[i], 2), 1));
            set(found[i], pick(eq(high, 0), get(found[i]), -1));
        }
    }
    value entries = argument(c, MX_IN_EXPERT_MAP_COUNT, IR_I32);
    IF (ne(entries, 0)) {
        for (int i = 0; i < count; i++) {
            value id = get(found[i]);
            value local = read_routing(c, MX_IN_EXPERT_MAP, least(id, sub(entries, 1)));
            set(found[i], pick(lt(id, entries), local, -1));
        }
    }
    for (int i = 0; i < count; i++)
        experts[i] = get(found[i]);
}

static value count_pairs(const context *c) {
    return launch_input(c->ir, MX_IN_M);
}

static value one_token(const context *c) {
    (void)c;
    return VALUE(1);
}

/* A pair with no expert here has no token. */
static token_tile find_pair_tile(const context *c, value index, value entry) {
    (void)entry;
    value expert;
    experts_of_pairs(c, 1, &index, &expert);
    value is_routed = lt(expert, c->blueprint->problem.groups);
    token_tile t = {.first_token = index, .is_alone = VALUE(false)};
    t.group = pick(is_routed, expert, 0);
    t.tokens = convert(is_routed, IR_I32);
    return t;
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

static value segment_y_row(const context *c, const token_tile *t, value token) {
    return step_by(c, plain_y_row(c, t, token), t->segment, MX_IN_Y_GROUP_STRIDE);
}

value token_factor_address(const context *c, const token_tile *t, value token) {
    value row = convert(add(t->first_token, token), IR_I64);
    if (placement_of(c)->y_row == batched_y_row)
        row = add(mul(convert(t->group, IR_I64), argument(c, MX_IN_M, IR_I64)), row);
    return add(argument(c, MX_IN_TOKEN_FACTORS, IR_GLOBAL), mul(row, 4));
}

value routed_pair(const context *c, const token_tile *t, value token) {
    value pairs = argument(c, MX_IN_SORTED_PAIRS, IR_GLOBAL);
    return load(add(pairs, mul(add(t->first_token, token), 4)), IR_I32);
}

void weigh_input(const context *c, const token_tile *t, value token, int count, value elements[]) {
    const mxjit_problem *problem = &c->blueprint->problem;
    if (!(problem->flags & MXJIT_PROBLEM_WEIGHT_ON_INPUT))
        return;
    value weights = argument(c, MX_IN_TOPK_WEIGHTS, IR_GLOBAL);
    value weight = load(add(weights, mul(routed_pair(c, t, token), 4)), IR_F32);
    for (int i = 0; i < count; i++)
        elements[i] = convert(convert(mul(elements[i], weight), float_type(problem->x)), IR_F32);
}

static value gathered_x_row(const context *c, const token_tile *t, value token) {
    value row = quot(routed_pair(c, t, token), c->blueprint->problem.top_k);
    return step_by(c, argument(c, MX_IN_X, IR_GLOBAL), row, MX_IN_X_STRIDE);
}

static value pair_x_row(const context *c, const token_tile *t, value token) {
    (void)token;
    value row = quot(t->first_token, c->blueprint->problem.top_k);
    return step_by(c, argument(c, MX_IN_X, IR_GLOBAL), row, MX_IN_X_STRIDE);
}

const placement *placement_of(const context *c) {
    static const placement placements[] = {
        [MX_PLACE_DENSE] = {most_even_tiles, count_even_tiles, even_tokens, NULL, find_even_tile,
                            plain_x_row, plain_y_row},
        [MX_PLACE_BATCHED] = {most_even_tiles, count_even_tiles, even_tokens, NULL, find_even_tile,
                              batched_x_row, batched_y_row},
        [MX_PLACE_GROUPED] = {most_tiles_in_runs, count_listed_tiles, tokens_in_m,
                              read_listed_entry, find_listed_tile, plain_x_row, plain_y_row},
        [MX_PLACE_MASKED] = {most_masked_tiles, count_listed_tiles, tokens_in_m, read_listed_entry,
                             find_listed_tile, batched_x_row, batched_y_row},
        [MX_PLACE_GATHERED] = {most_tiles_in_runs, count_listed_tiles, tokens_in_m,
                               read_listed_entry, find_listed_tile, gathered_x_row, plain_y_row},
        [MX_PLACE_UNSORTED] = {count_pairs, count_pairs, one_token, NULL, find_pair_tile,
                               pair_x_row, plain_y_row},
        [MX_PLACE_BY_PAIR] = {count_pairs, count_pairs, one_token, NULL, find_pair_tile,
                              plain_x_row, plain_y_row},
        [MX_PLACE_SEGMENTED] = {most_even_tiles, count_even_tiles, even_tokens, NULL,
                                find_segment_tile, plain_x_row, segment_y_row},
    };
    return &placements[c->blueprint->placement];
}

token_tile find_token_tile(const context *c, value index) {
    const placement *place = placement_of(c);
    /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): no blueprint has MX_PLACE_AS_OP */
    return place->find_tile(c, index, place->read_entry ? place->read_entry(c, index) : VALUE(0));
}

value stored_row(const context *c, value packed_row) {
    const mx_packing *p = c->packing;
    if (p->gate == MXJIT_GATE_NONE || p->gate == MXJIT_GATE_INTERLEAVED)
        return packed_row;
    value half = bxor(rem(packed_row, 2), p->gate == MXJIT_GATE_SECOND);
    return add(quot(packed_row, 2), mul(half, p->rows / 2));
}
