#include "templates/walker.h"

#include "runtime/arithmetic.h"

static int row_tiles(const context *c) {
    return (int)mx_ceil_div(c->plan->problem.n, c->config->tile_n);
}

static bool shares_tiles(const context *c) {
    return c->config->split_k > 1;
}

static bool is_persistent(const context *c) {
    return c->config->blocks > 0;
}

walker walker_open(const context *c) {
    const mx_config *config = c->config;
    int steps = c->plan->steps;
    value token_tiles = ceil_div(launch_input(c->ir, MX_IN_M), config->tile_m);
    walker walk = {.c = c};
    walk.token_tiles = parameter(token_tiles, IR_I32);
    walk.all_tiles = mul(token_tiles, row_tiles(c));
    walk.most_blocks = is_persistent(c)
                           ? mul(launch_input(c->ir, MX_IN_COMPUTE_UNITS), config->blocks)
                           : walk.all_tiles;

    value whole_tiles = walk.all_tiles;
    value runs = VALUE(0);
    if (shares_tiles(c)) {
        value last_wave = rem(walk.all_tiles, walk.most_blocks);
        value run_steps = most(ceil_div(mul(last_wave, steps), walk.most_blocks),
                               mx_ceil_div(steps, config->split_k));
        value pays = lt(config->split_gain, mul(sub(steps, run_steps), config->tile_k));
        value shared_tiles = pick(pays, last_wave, 0);
        value shared_steps = mul(shared_tiles, steps);
        whole_tiles = sub(whole_tiles, shared_tiles);
        runs = ceil_div(shared_steps, run_steps);

        value all_steps = parameter(shared_steps, IR_I32);
        walk.run_steps = parameter(run_steps, IR_I32);
        walk.run_begin = least(mul(c->block, walk.run_steps), all_steps);
        walk.run_end = least(add(walk.run_begin, walk.run_steps), all_steps);
    }
    walk.whole_tiles = parameter(whole_tiles, IR_I32);
    walk.blocks = most(least(whole_tiles, walk.most_blocks), runs);
    /* Where there is room for the successor's blocks, idle ones fill the gaps in the grid. Or the
     * successor would put two of its own on one unit, and run at half speed. */
    if (is_persistent(c) && config->occupancy > config->blocks)
        walk.blocks = walk.most_blocks;
    return walk;
}

tile_cursor walker_start(const walker *walk) {
    tile_cursor cursor = {.walk = walk, .next_whole = declare(walk->c->block)};
    cursor.is_fresh = declare(ir_constant(walk->c->ir, IR_BOOL, true));
    if (shares_tiles(walk->c))
        cursor.next_shared_step = declare(walk->run_begin);
    return cursor;
}

value has_next_tile(const tile_cursor *cursor) {
    const walker *walk = cursor->walk;
    if (!is_persistent(walk->c))
        return get(cursor->is_fresh);
    value has_whole = lt(get(cursor->next_whole), walk->whole_tiles);
    if (!shares_tiles(walk->c))
        return has_whole;
    return bor(has_whole, lt(get(cursor->next_shared_step), walk->run_end));
}

/* Tiles go down a group of `group_m` token tiles and then across, so that the blocks of a wave
 * find each other's x and weights in L2. */
static void place_tile(const walker *walk, value index, tile *t) {
    const context *c = walk->c;
    int group_m = c->config->group_m;
    int64_t group_tiles = (int64_t)group_m * row_tiles(c);
    value group_top = mul(quot(index, group_tiles), group_m);
    value in_group = rem(index, group_tiles);
    value height = group_m == 1 ? VALUE(1) : least(sub(walk->token_tiles, group_top), group_m);
    value across = quot(in_group, height);
    value down = add(group_top, sub(in_group, mul(across, height)));

    t->first_token = mul(down, c->config->tile_m);
    t->tokens = least(sub(argument(c, MX_IN_M, IR_I32), t->first_token), c->config->tile_m);
    t->first_strip = mul(across, c->plan->tile_strips);
    t->packed = argument(c, MX_IN_PACKED, IR_GLOBAL);
}

tile next_tile(const tile_cursor *cursor) {
    const walker *walk = cursor->walk;
    int steps = walk->c->plan->steps;
    tile t = {.first_step = VALUE(0), .end_step = VALUE(steps), .is_shared = VALUE(false)};
    value index = get(cursor->next_whole);
    set(cursor->is_fresh, VALUE(false));
    set(cursor->next_whole, add(index, parameter(walk->most_blocks, IR_I32)));
    if (shares_tiles(walk->c)) {
        value at = get(cursor->next_shared_step);
        value first_step = rem(at, steps);
        value length = least(sub(steps, first_step), sub(walk->run_end, at));
        t.is_shared = le(walk->whole_tiles, index);
        t.shared_index = quot(at, steps);
        t.first_step = pick(t.is_shared, first_step, 0);
        t.end_step = pick(t.is_shared, add(first_step, length), steps);
        index = pick(t.is_shared, add(walk->whole_tiles, t.shared_index), index);
        set(cursor->next_shared_step, pick(t.is_shared, add(at, length), at));
    }
    place_tile(walk, index, &t);
    return t;
}

void launch_over_tiles(const walker *walk, value workspace_bytes) {
    const mx_blueprint *plan = walk->c->plan;
    set_launch(walk->c->ir, &(ir_launch){.blocks = walk->blocks,
                                         .workspace_bytes = workspace_bytes,
                                         .threads = plan->resources.threads,
                                         .shared_bytes = plan->resources.shared_bytes,
                                         .occupancy = plan->config.occupancy,
                                         .overlaps = plan->target->overlaps_launches});
}

static value token_row(const context *c, const tile *t, value token, mx_input base,
                       mx_input stride) {
    value first = argument(c, base, IR_GLOBAL);
    value bytes = argument(c, stride, IR_I64);
    return row_address(first, add(t->first_token, token), bytes);
}

value tile_x_row(const context *c, const tile *t, value token) {
    return token_row(c, t, token, MX_IN_X, MX_IN_X_STRIDE);
}

value tile_y_row(const context *c, const tile *t, value token) {
    return token_row(c, t, token, MX_IN_Y, MX_IN_Y_STRIDE);
}

value tile_strip(const context *c, const tile *t, value strip) {
    value index = add(t->first_strip, strip);
    bool overhangs = row_tiles(c) * c->plan->tile_strips > c->packing->strips;
    return overhangs ? least(index, c->packing->strips - 1) : index;
}

value tile_panel_address(const context *c, const tile *t, value panel) {
    const mx_packing *p = c->packing;
    int panel_strips = MX_PANEL_ROWS / c->mma->rows;
    value index = quot(tile_strip(c, t, mul(panel, panel_strips)), panel_strips);
    return row_address(t->packed, index, ir_literal((int64_t)p->chunks * p->chunk_bytes));
}
