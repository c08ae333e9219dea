#include "templates/common/tile_scheduler.h"

#include "runtime/base/arithmetic.h"

static bool splits_tiles(const context *c) {
    return c->config->split_k > 1;
}

static bool is_persistent(const context *c) {
    return c->config->blocks > 0;
}

/* Whether only the device knows how many tiles there are. A block may then have none. */
static bool is_listed(const context *c) {
    return placement_of(c)->read_entry != NULL;
}

/* Cuts the last wave into runs, where that pays. Returns how many there are. The operands are host
 * values or device values, and so are the results. */
static value split_last_wave(tile_scheduler *scheduler, value tiles, value clusters,
                             value *whole_tiles) {
    const mx_config *config = scheduler->c->config;
    int steps = scheduler->c->blueprint->steps;
    value last_wave = rem(tiles, clusters);
    value run_steps =
        most(ceil_div(mul(last_wave, steps), clusters), mx_ceil_div(steps, config->split_k));
    value pays = lt(config->split_gain, mul(sub(steps, run_steps), config->tile_k));
    value split_tiles = pick(pays, last_wave, 0);
    value split_steps = mul(split_tiles, steps);
    *whole_tiles = sub(tiles, split_tiles);

    value all_steps = on_device(split_steps);
    scheduler->run_steps = on_device(run_steps);
    scheduler->run_begin = least(mul(scheduler->c->cluster, scheduler->run_steps), all_steps);
    scheduler->run_end = least(add(scheduler->run_begin, scheduler->run_steps), all_steps);
    return ceil_div(split_steps, run_steps);
}

tile_scheduler scheduler_open(const context *c) {
    const mx_config *config = c->config;
    value token_tiles = placement_of(c)->count_tiles(c);
    tile_scheduler scheduler = {.c = c, .token_tiles = on_device(token_tiles)};
    scheduler.all_tiles = mul(placement_of(c)->most_tiles(c), row_tiles(c));
    scheduler.most_clusters = is_persistent(c) ? resident_clusters(c) : scheduler.all_tiles;

    value tiles = mul(token_tiles, row_tiles(c));
    if (is_listed(c)) {
        if (splits_tiles(c))
            split_last_wave(&scheduler, tiles, on_device(scheduler.most_clusters), &tiles);
        scheduler.clusters =
            least(mul(scheduler.all_tiles, config->split_k), scheduler.most_clusters);
    } else {
        value runs = splits_tiles(c)
                         ? split_last_wave(&scheduler, tiles, scheduler.most_clusters, &tiles)
                         : VALUE(0);
        scheduler.clusters = most(least(tiles, scheduler.most_clusters), runs);
    }
    scheduler.whole_tiles = on_device(tiles);
    /* Where PDL has room for the next kernel's blocks, idle blocks fill the gaps in the grid.
     * Otherwise that kernel would put two of its own on one unit, and run at half speed. */
    if (is_persistent(c) && config->occupancy > config->blocks)
        scheduler.clusters = scheduler.most_clusters;
    return scheduler;
}

typedef struct {
    value down; /* among the token tiles */
    value across;
} position;

/* Tiles go down a group of `group_m` token tiles and then across, so that the blocks of a wave
 * find each other's x and weights in L2. An index past the last tile gets some position too. */
static position position_of(const tile_scheduler *scheduler, value index) {
    const context *c = scheduler->c;
    int group_m = c->config->group_m;
    int64_t group_tiles = (int64_t)group_m * row_tiles(c);
    value group_top = mul(quot(index, group_tiles), group_m);
    value in_group = rem(index, group_tiles);
    value height =
        group_m == 1 ? VALUE(1) : clamp(sub(scheduler->token_tiles, group_top), 1, group_m);
    position at = {.across = quot(in_group, height)};
    at.down = add(group_top, sub(in_group, mul(at.across, height)));
    return at;
}

static value upcoming_index(const tile_cursor *cursor) {
    const tile_scheduler *scheduler = cursor->scheduler;
    value index = get(cursor->next_whole);
    if (!splits_tiles(scheduler->c))
        return index;
    value split_index = quot(get(cursor->next_split_step), scheduler->c->blueprint->steps);
    return pick(lt(index, scheduler->whole_tiles), index, add(scheduler->whole_tiles, split_index));
}

/* A short tile takes no longer than a load from L2, so its entry is read one tile ahead. The list
 * has room for the most tiles that there could be, and what lies past its count is never used. */
static value read_ahead(const tile_cursor *cursor) {
    const context *c = cursor->scheduler->c;
    value down = position_of(cursor->scheduler, upcoming_index(cursor)).down;
    value last = on_device(sub(placement_of(c)->most_tiles(c), 1));
    return placement_of(c)->read_entry(c, least(down, last));
}

tile_cursor scheduler_start(const tile_scheduler *scheduler) {
    const context *c = scheduler->c;
    tile_cursor cursor = {.scheduler = scheduler, .next_whole = declare(c->cluster)};
    if (splits_tiles(c))
        cursor.next_split_step = declare(scheduler->run_begin);
    if (is_listed(c))
        cursor.next_entry = declare(read_ahead(&cursor));
    cursor.is_fresh = declare(is_listed(c) ? lt(c->cluster, scheduler->whole_tiles)
                                           : ir_constant(c->ir, IR_BOOL, true));
    return cursor;
}

value has_next_tile(const tile_cursor *cursor) {
    const tile_scheduler *scheduler = cursor->scheduler;
    if (!is_persistent(scheduler->c))
        return get(cursor->is_fresh);
    value has_whole = lt(get(cursor->next_whole), scheduler->whole_tiles);
    if (!splits_tiles(scheduler->c))
        return has_whole;
    return bor(has_whole, lt(get(cursor->next_split_step), scheduler->run_end));
}

void tile_place(const context *c, token_tile x, value across, tile *t) {
    t->x = x;
    t->first_strip = mul(across, c->blueprint->tile_strips);
    t->packed = row_address(argument(c, MX_IN_PACKED, IR_GLOBAL), x.group,
                            ir_literal(c->packing->group_bytes));
}

/* Takes the next part of the block's run, once the whole tiles are done. */
static void take_split_steps(const tile_cursor *cursor, value index, tile *t) {
    const tile_scheduler *scheduler = cursor->scheduler;
    int steps = scheduler->c->blueprint->steps;
    value at = get(cursor->next_split_step);
    value first_step = rem(at, steps);
    value length = least(sub(steps, first_step), sub(scheduler->run_end, at));
    t->is_split = le(scheduler->whole_tiles, index);
    t->split_index = quot(at, steps);
    t->first_step = pick(t->is_split, first_step, 0);
    t->end_step = pick(t->is_split, add(first_step, length), steps);
    set(cursor->next_split_step, pick(t->is_split, add(at, length), at));
}

/* In steps. As a tile list is, it is read past the unit's own cache. */
static value segment_end(const context *c, value segment) {
    value end =
        load_atomic(add(argument(c, MX_IN_SEGMENT_ENDS, IR_GLOBAL), mul(segment, 4)), IR_I32);
    end = pick(lt(INT32_MAX, end), 0, least(end, c->blueprint->problem.k));
    return mul(quot(end, MXJIT_SEGMENT_STEP), MXJIT_SEGMENT_STEP / c->config->tile_k);
}

/* Every main loop counts on a first step, so an empty segment takes one too. */
static void take_segment_steps(const context *c, tile *t) {
    value segment = t->x.segment;
    value first = c->blueprint->problem.segments == 1
                      ? VALUE(0)
                      : pick(eq(segment, 0), 0, segment_end(c, sub(most(segment, 1), 1)));
    value end = segment_end(c, segment);
    t->is_empty = le(end, first);
    t->first_step = pick(t->is_empty, 0, first);
    t->end_step = pick(t->is_empty, 1, end);
}

tile next_tile(const tile_cursor *cursor) {
    const tile_scheduler *scheduler = cursor->scheduler;
    const context *c = scheduler->c;
    int steps = c->blueprint->steps;
    tile t = {.first_step = VALUE(0), .end_step = VALUE(steps), .is_split = VALUE(false)};
    value index = upcoming_index(cursor);
    set(cursor->is_fresh, VALUE(false));
    set(cursor->next_whole,
        add(get(cursor->next_whole), parameter(scheduler->most_clusters, IR_I32)));
    if (splits_tiles(c))
        take_split_steps(cursor, index, &t);
    if (c->config->cluster_k > 1) {
        t.first_step = quot(mul(c->rank, steps), c->config->cluster_k);
        t.end_step = quot(mul(add(c->rank, 1), steps), c->config->cluster_k);
    }
    position at = position_of(scheduler, index);
    if (c->config->cluster_n > 1)
        at.across = add(mul(at.across, c->config->cluster_n), c->rank);
    value entry = is_listed(c) ? get(cursor->next_entry) : VALUE(0);
    tile_place(c, placement_of(c)->find_tile(c, at.down, entry), at.across, &t);
    if (c->blueprint->problem.segments)
        take_segment_steps(c, &t);
    if (is_listed(c) && is_persistent(c))
        set(cursor->next_entry, read_ahead(cursor));
    return t;
}

void launch_over_tiles(const tile_scheduler *scheduler, value workspace_bytes) {
    const mx_blueprint *blueprint = scheduler->c->blueprint;
    /* Even with no tiles at all, the kernel must not end before the previous one. */
    IF (is_listed(scheduler->c) ? eq(scheduler->c->cluster, 0) : VALUE(false))
        pdl_wait(scheduler->c);
    set_launch(scheduler->c->ir,
               &(ir_launch){.blocks = mul(scheduler->clusters, blueprint->cluster_blocks),
                            .workspace_bytes = workspace_bytes,
                            .threads = blueprint->resources.threads,
                            .shared_bytes = blueprint->resources.shared_bytes,
                            .occupancy = blueprint->config.occupancy,
                            .accumulator_registers = blueprint->accumulator_registers,
                            .cluster_blocks = blueprint->cluster_blocks,
                            .overlaps = blueprint->target->has_pdl});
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
    int panel_strips = c->packing->panel_rows / c->mma->rows;
    value in_last_panel = add(rem(index, panel_strips), c->packing->strips - panel_strips);
    return overhangs ? least(index, in_last_panel) : index;
}

value tile_panel_address(const context *c, const tile *t, value panel) {
    const mx_packing *p = c->packing;
    int panel_strips = MX_PANEL_ROWS / c->mma->rows;
    value index = quot(tile_strip(c, t, mul(panel, panel_strips)), panel_strips);
    return row_address(t->packed, index, ir_literal(p->panel_bytes));
}
