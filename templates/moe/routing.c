/* From routing to tile lists (placement.h): out of the caller's counts of rows, or by sorting the
 * pairs of a token and one of its experts.
 *
 * A thread stands for an expert. The sort is stable, so results repeat. Its blocks are independent:
 * each counts all the pairs for itself, and then places its own. */
#include "runtime/base/arithmetic.h"
#include "runtime/problem/groups.h"
#include "templates/common/placement.h"
#include "templates/common/templates.h"

/* What is summed over the experts: rows, and then tiles for each list. */
enum { ROWS, TILES, MAX_SUMMED = TILES + MX_MAX_PRODUCTS };

/* Shared memory has these arrays, with a word for each thread. */
typedef enum { LATER_PAIRS, NEXT_ROWS, HEADS, LINKS, SUMS, ARRAYS = SUMS + 2 * MAX_SUMMED } array;

static const mx_input lists[] = {MX_IN_TILE_LIST, MX_IN_W2_TILE_LIST};
static const mx_input tile_sizes[] = {MX_IN_TILE_TOKENS, MX_IN_W2_TILE_TOKENS};

static int experts(const context *c) {
    return c->blueprint->problem.groups;
}

/* Tall tiles are for many pairs, where throughput counts. Otherwise latency does. */
static bool expects_many_pairs(const context *c) {
    return launch_input(c->ir, MX_IN_TILE_TOKENS).number > 16;
}

static int threads(const context *c) {
    return expects_many_pairs(c) ? 1024 : (int)mx_max(mx_round_up(experts(c), c->isa->lanes), 256);
}

static value slot(const context *c, int array_index, value index) {
    return add(shared_memory(c->ir), mul(add(index, array_index * threads(c)), 4));
}

static value word_of(const context *c, mx_input words, value index) {
    return add(argument(c, words, IR_GLOBAL), mul(convert(index, IR_I64), 4));
}

/* Gives each expert the sums over those before it. They stop rising at `limit`. */
static void sum_earlier(const context *c, int count, const value own[], value limit,
                        value earlier[]) {
    for (int i = 0; i < count; i++)
        earlier[i] = ir_constant(c->ir, IR_I32, 0);
    /* Two sets of arrays take turns, so that one barrier serves each round. */
    for (int reach = 1, set = 0; reach < experts(c); reach *= 2, set ^= 1) {
        int first = SUMS + set * MAX_SUMMED;
        for (int i = 0; i < count; i++)
            store(slot(c, first + i, c->thread), add(earlier[i], own[i]));
        c->isa->sync_block(c->ir);
        value reaches = le(reach, c->thread);
        value other = pick(reaches, sub(c->thread, reach), 0);
        for (int i = 0; i < count; i++) {
            value found = pick(reaches, load(slot(c, first + i, other), IR_I32), 0);
            earlier[i] = least(add(earlier[i], found), limit);
        }
    }
}

static value tile_size(const context *c, int list) {
    return launch_input(c->ir, tile_sizes[list]);
}

/* The blocks take an expert's tiles in turn. These share its rows evenly, since a tile of very few
 * wastes the decoding of its weights; but x that is packed into tiles has whole ones. */
static void write_list(const context *c, int list, value first_row, value rows, value first_tile,
                       value blocks) {
    value address = argument(c, lists[list], IR_GLOBAL);
    value tiles = ceil_div(rows, tile_size(c, list));
    IF (band(eq(c->thread, experts(c) - 1), eq(c->block, 0)))
        list_tile_count(address, add(first_tile, tiles));
    value size = multiplies_codes(c)
                     ? tile_size(c, list)
                     : mul(ceil_div(rows, mul(most(tiles, 1), c->mma->tokens)), c->mma->tokens);
    FOR (c->ir, index, c->block, tiles, blocks) {
        value skipped = mul(index, size);
        token_tile t = {.group = c->thread, .first_token = add(first_row, skipped)};
        t.tokens = least(sub(rows, skipped), size);
        t.is_alone = eq(tiles, 1);
        list_tile(address, add(first_tile, index), &t);
    }
}

static void launch_routing(const context *c, value blocks) {
    set_launch(c->ir, &(ir_launch){.blocks = blocks,
                                   .threads = threads(c),
                                   .shared_bytes = ARRAYS * threads(c) * 4,
                                   .occupancy = 1,
                                   .overlaps = c->blueprint->target->has_pdl});
}

/* ---- From counts ---------------------------------------------------------------------------- */

void mx_emit_tile_list(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    pdl_wait(&c);
    value m = argument(&c, MX_IN_M, IR_I32);
    value given = load(word_of(&c, MX_IN_COUNTS, least(c.thread, experts(&c) - 1)), IR_I32);
    value counts = band(lt(c.thread, experts(&c)), le(given, INT32_MAX));
    value rows = pick(counts, least(given, m), 0);
    value first_row = ir_constant(ir, IR_I32, 0);
    if (!mx_traits_of(blueprint->problem.op)->is_batched) {
        int step = mx_group_step(&blueprint->problem);
        sum_earlier(&c, 1, (value[]){mul(ceil_div(rows, step), step)}, m, &first_row);
        rows = least(rows, sub(m, first_row));
        c.isa->sync_block(ir);
    }
    value tiles = ceil_div(rows, tile_size(&c, 0));
    value first_tile;
    sum_earlier(&c, 1, &tiles, VALUE(INT32_MAX), &first_tile);
    write_list(&c, 0, first_row, rows, first_tile, VALUE(1));
    launch_routing(&c, VALUE(1));
}

/* ---- By sorting ----------------------------------------------------------------------------- */

/* The experts of `count` pairs, a block's width apart. None is the count of experts, or more. */
static void find_experts(const context *c, value first, value end, int count, value found[]) {
    value pairs[MAX_PAIRS_AT_ONCE] = {0};
    for (int i = 0; i < count; i++)
        pairs[i] = least(add(first, i * threads(c)), sub(end, 1));
    experts_of_pairs(c, count, pairs, found);
    for (int i = 0; i < count; i++)
        found[i] = pick(lt(add(first, i * threads(c)), end), found[i], -1);
}

/* Counts each expert's pairs: those that earlier blocks place, and the rest. */
static void count_pairs(const context *c, value begin) {
    int batch = expects_many_pairs(c) ? 8 : 4;
    value pairs = argument(c, MX_IN_M, IR_I32);
    FOR (c->ir, first, c->thread, pairs, batch * threads(c)) {
        value found[MAX_PAIRS_AT_ONCE];
        find_experts(c, first, pairs, batch, found);
        for (int i = 0; i < batch; i++) {
            value is_earlier = lt(add(first, i * threads(c)), begin);
            value earlier = slot(c, NEXT_ROWS, found[i]);
            value counter = pick(is_earlier, earlier, slot(c, LATER_PAIRS, found[i]));
            IF (lt(found[i], experts(c)))
                update_atomic(IR_ADD, counter, VALUE(1));
        }
    }
}

static void lay_out_experts(const context *c, value blocks) {
    value own[MAX_SUMMED] = {[ROWS] = load(slot(c, NEXT_ROWS, c->thread), IR_I32)};
    own[ROWS] = add(own[ROWS], load(slot(c, LATER_PAIRS, c->thread), IR_I32));
    for (int list = 0; list < MX_MAX_PRODUCTS; list++)
        own[TILES + list] = ceil_div(own[ROWS], tile_size(c, list));
    value earlier[MAX_SUMMED];
    sum_earlier(c, MAX_SUMMED, own, VALUE(INT32_MAX), earlier);
    update_atomic(IR_ADD, slot(c, NEXT_ROWS, c->thread), earlier[ROWS]);
    for (int list = 0; list < MX_MAX_PRODUCTS; list++)
        write_list(c, list, earlier[ROWS], own[ROWS], earlier[TILES + list], blocks);
}

enum { NO_LINK = -1 };

/* How many threads before this one are in the expert's linked list. */
static value rank_in_list(const context *c, value expert) {
    variable rank = declare(ir_constant(c->ir, IR_I32, 0));
    variable other = declare(load(slot(c, HEADS, expert), IR_I32));
    WHILE (c->ir, ne(get(other), NO_LINK)) {
        set(rank, add(get(rank), lt(get(other), c->thread)));
        set(other, load(slot(c, LINKS, get(other)), IR_I32));
    }
    return get(rank);
}

/* Each thread has a pair, and links itself into its expert's list. The order of a list varies from
 * run to run, but a thread's rank among its members does not. */
static void place_pairs(const context *c, value pair, value expert, value end) {
    value is_routed = lt(expert, experts(c));
    IF (is_routed) {
        value next = exchange_atomic(slot(c, HEADS, expert), c->thread);
        store(slot(c, LINKS, c->thread), next);
    }
    c->isa->sync_block(c->ir);

    variable row = declare(ir_constant(c->ir, IR_I32, -1));
    IF (is_routed) {
        set(row, add(load(slot(c, NEXT_ROWS, expert), IR_I32), rank_in_list(c, expert)));
        store(word_of(c, MX_IN_SORTED_PAIRS, get(row)), pair);
    }
    IF (lt(pair, end))
        store(word_of(c, MX_IN_PAIR_ROWS, pair), get(row));
}

static void place_share(const context *c, value begin, value end, value first_expert) {
    variable expert = declare(first_expert);
    FOR (c->ir, first, begin, end, threads(c)) {
        value pair = add(first, c->thread);
        place_pairs(c, pair, get(expert), end);
        IF (lt(add(first, threads(c)), end)) {
            c->isa->sync_block(c->ir);
            store(slot(c, HEADS, c->thread), VALUE(NO_LINK));
            IF (lt(get(expert), experts(c)))
                update_atomic(IR_ADD, slot(c, NEXT_ROWS, get(expert)), VALUE(1));
            value next;
            find_experts(c, add(pair, threads(c)), end, 1, &next);
            set(expert, next);
            c->isa->sync_block(c->ir);
        }
    }
}

void mx_emit_sort(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    value pairs = launch_input(ir, MX_IN_M);
    /* A small share keeps the lists short, even where many tokens name one expert. */
    value blocks = least(ceil_div(pairs, threads(&c) / 2), launch_input(ir, MX_IN_COMPUTE_UNITS));
    value share = parameter(ceil_div(pairs, blocks), IR_I32);
    value begin = mul(c.block, share);
    value end = least(add(begin, share), parameter(pairs, IR_I32));

    store(slot(&c, LATER_PAIRS, c.thread), VALUE(0));
    store(slot(&c, HEADS, c.thread), VALUE(NO_LINK));
    store(slot(&c, NEXT_ROWS, c.thread), VALUE(0));
    c.isa->sync_block(ir);
    pdl_wait(&c);
    value first_expert;
    find_experts(&c, add(begin, c.thread), end, 1, &first_expert);
    count_pairs(&c, begin);
    c.isa->sync_block(ir);
    lay_out_experts(&c, parameter(blocks, IR_I32));
    place_share(&c, begin, end, first_expert);
    launch_routing(&c, blocks);
}
