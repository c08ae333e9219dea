#include "templates/walker.h"

#include "runtime/arithmetic.h"
#include "runtime/groups.h"

int cluster_rows(const context *c) {
    return c->config->cluster_n * c->config->tile_n;
}

static int row_tiles(const context *c) {
    return (int)mx_ceil_div(mx_weight_rows(&c->blueprint->problem), cluster_rows(c));
}

static bool shares_tiles(const context *c) {
    return c->config->split_k > 1;
}

static bool is_persistent(const context *c) {
    return c->config->blocks > 0;
}

/* Whether only the device knows how many tiles there are. A block may then have none. */
static bool is_listed(const context *c) {
    return mx_traits_of(c->blueprint->problem.op)->has_experts;
}

/* Cuts the last wave into runs, where that pays. Returns how many there are. The operands are host
 * values or device values, and so are the results. */
static value share_last_wave(walker *walk, value tiles, value clusters, value *whole_tiles) {
    const mx_config *config = walk->c->config;
    int steps = walk->c->blueprint->steps;
    value last_wave = rem(tiles, clusters);
    value run_steps =
        most(ceil_div(mul(last_wave, steps), clusters), mx_ceil_div(steps, config->split_k));
    value pays = lt(config->split_gain, mul(sub(steps, run_steps), config->tile_k));
    value shared_tiles = pick(pays, last_wave, 0);
    value shared_steps = mul(shared_tiles, steps);
    *whole_tiles = sub(tiles, shared_tiles);

    value all_steps = on_device(shared_steps);
    walk->run_steps = on_device(run_steps);
    walk->run_begin = least(mul(walk->c->cluster, walk->run_steps), all_steps);
    walk->run_end = least(add(walk->run_begin, walk->run_steps), all_steps);
    return ceil_div(shared_steps, run_steps);
}

static value resident_clusters(const context *c) {
    value blocks = mul(launch_input(c->ir, MX_IN_COMPUTE_UNITS), c->config->blocks);
    return c->blueprint->cluster_blocks > 1 ? most(quot(blocks, c->blueprint->cluster_blocks), 1)
                                            : blocks;
}

walker walker_open(const context *c) {
    const mx_config *config = c->config;
    value token_tiles = placement_of(c)->count_tiles(c);
    walker walk = {.c = c, .token_tiles = on_device(token_tiles)};
    walk.all_tiles = mul(placement_of(c)->most_tiles(c), row_tiles(c));
    walk.most_clusters = is_persistent(c) ? resident_clusters(c) : walk.all_tiles;

    value tiles = mul(token_tiles, row_tiles(c));
    if (is_listed(c)) {
        if (shares_tiles(c))
            share_last_wave(&walk, tiles, on_device(walk.most_clusters), &tiles);
        walk.clusters = least(mul(walk.all_tiles, config->split_k), walk.most_clusters);
    } else {
        value runs =
            shares_tiles(c) ? share_last_wave(&walk, tiles, walk.most_clusters, &tiles) : VALUE(0);
        walk.clusters = most(least(tiles, walk.most_clusters), runs);
    }
    walk.whole_tiles = on_device(tiles);
    /* Where there is room for the successor's blocks, idle ones fill the gaps in the grid. Or the
     * successor would put two of its own on one unit, and run at half speed. */
    if (is_persistent(c) && config->occupancy > config->blocks)
        walk.clusters = walk.most_clusters;
    return walk;
}

tile_cursor walker_start(const walker *walk) {
    tile_cursor cursor = {.walk = walk, .next_whole = declare(walk->c->cluster)};
    cursor.is_fresh = declare(is_listed(walk->c) ? lt(walk->c->cluster, walk->whole_tiles)
                                                 : ir_constant(walk->c->ir, IR_BOOL, true));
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

    t->x = placement_of(c)->find_tile(c, down);
    if (c->config->cluster_n > 1)
        across = add(mul(across, c->config->cluster_n), c->rank);
    t->first_strip = mul(across, c->blueprint->tile_strips);
    t->packed = row_address(argument(c, MX_IN_PACKED, IR_GLOBAL), t->x.group,
                            ir_literal(c->packing->group_bytes));
}

tile next_tile(const tile_cursor *cursor) {
    const walker *walk = cursor->walk;
    int steps = walk->c->blueprint->steps;
    tile t = {.first_step = VALUE(0), .end_step = VALUE(steps), .is_shared = VALUE(false)};
    value index = get(cursor->next_whole);
    set(cursor->is_fresh, VALUE(false));
    set(cursor->next_whole, add(index, parameter(walk->most_clusters, IR_I32)));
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
    int cluster_k = walk->c->config->cluster_k;
    if (cluster_k > 1) {
        t.first_step = quot(mul(walk->c->rank, steps), cluster_k);
        t.end_step = quot(mul(add(walk->c->rank, 1), steps), cluster_k);
    }
    place_tile(walk, index, &t);
    return t;
}

void launch_over_tiles(const walker *walk, value workspace_bytes) {
    const mx_blueprint *blueprint = walk->c->blueprint;
    /* Even with no tiles at all, the kernel must not end before its predecessor. */
    IF (is_listed(walk->c) ? eq(walk->c->cluster, 0) : VALUE(false))
        await_predecessor(walk->c);
    set_launch(walk->c->ir, &(ir_launch){.blocks = mul(walk->clusters, blueprint->cluster_blocks),
                                         .workspace_bytes = workspace_bytes,
                                         .threads = blueprint->resources.threads,
                                         .shared_bytes = blueprint->resources.shared_bytes,
                                         .occupancy = blueprint->config.occupancy,
                                         .cluster_blocks = blueprint->cluster_blocks,
                                         .overlaps = blueprint->target->overlaps_launches});
}

value tile_x_row(const context *c, const tile *t, value token) {
    return placement_of(c)->x_row(c, &t->x, token);
}

value tile_y_row(const context *c, const tile *t, value token) {
    return placement_of(c)->y_row(c, &t->x, token);
}

value tile_strip(const context *c, const tile *t, value strip) {
    value index = add(t->first_strip, strip);
    bool overhangs = row_tiles(c) * cluster_rows(c) > c->packing->strips * c->mma->rows;
    return overhangs ? least(index, c->packing->strips - 1) : index;
}

value tile_panel_address(const context *c, const tile *t, value panel) {
    const mx_packing *p = c->packing;
    int panel_strips = MX_PANEL_ROWS / c->mma->rows;
    value index = quot(tile_strip(c, t, mul(panel, panel_strips)), panel_strips);
    return row_address(t->packed, index, ir_literal((int64_t)p->chunks * p->chunk_bytes));
}
