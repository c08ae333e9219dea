#include "templates/gemm/stream_k.h"

#include "runtime/base/arithmetic.h"
#include "templates/gemm/reduce_k.h"

/* The workspace may hold anything, and clearing it would cost a launch. So a counter is valid only
 * with this tag above its count, and the last to arrive clears it. Both halves are NaNs that no
 * GPU produces; random bytes pass for it once in 2^56. */
static const int64_t tag = 0x7FA5C3D17F96B200;

enum { COUNT_MASK = 0xFF, COUNTER_BYTES = 8 };

/* Blocks that multicast x count as one, with all their warps. */
static int cluster_warps(const context *c) {
    return c->config->warps * c->config->cluster_n;
}

static value warp_index(const context *c, value owner) {
    return add(mul(owner, cluster_warps(c)), add(mul(c->rank, c->config->warps), c->warp));
}

/* The workspace: a counter for each warp of each shared tile, then a slot for each of its runs. */
static value counters_bytes(const tile_scheduler *scheduler) {
    return mul(
        ceil_div(mul(scheduler->most_clusters, cluster_warps(scheduler->c) * COUNTER_BYTES), 128),
        128);
}

value stream_k_workspace(const tile_scheduler *scheduler) {
    const context *c = scheduler->c;
    if (c->config->split_k == 1)
        return VALUE(0);
    value slots =
        least(mul(scheduler->most_clusters, 2), mul(scheduler->all_tiles, c->config->split_k + 1));
    return add(counters_bytes(scheduler), mul(slots, cluster_warps(c) * slot_bytes(c)));
}

static value counter_address(const context *c, value split_index) {
    value index = warp_index(c, split_index);
    return add(argument(c, MX_IN_WORKSPACE, IR_GLOBAL), mul(index, COUNTER_BYTES));
}

/* Run and tile indices both rise along K, so run + tile is unique to each overlap of the two. */
static value slot_address(const tile_scheduler *scheduler, const tile *t, value run) {
    const context *c = scheduler->c;
    value slots =
        parameter(add(launch_input(c->ir, MX_IN_WORKSPACE), counters_bytes(scheduler)), IR_GLOBAL);
    value index = warp_index(c, add(run, t->split_index));
    return own_place(c, row_address(slots, index, ir_literal(slot_bytes(c))));
}

void stream_k_prepare(const tile_scheduler *scheduler) {
    const context *c = scheduler->c;
    if (c->config->split_k == 1)
        return;
    /* A run is shorter than a tile, so it overlaps at most two. Tagging their counters now hides
     * the round trip, and a swap that fails means that somebody else has done it. */
    IF (band(lt(scheduler->run_begin, scheduler->run_end), eq(c->lane, 0))) {
        value counters[2];
        value found[2];
        for (int i = 0; i < 2; i++) {
            value step = i ? sub(scheduler->run_end, 1) : scheduler->run_begin;
            counters[i] = counter_address(c, quot(step, c->blueprint->steps));
            found[i] = load_atomic(counters[i], IR_I64);
        }
        for (int i = 0; i < 2; i++)
            IF (ne(band(found[i], ~(int64_t)COUNT_MASK), tag))
                swap_if_equal(counters[i], found[i], ir_literal(tag));
    }
}

/* How many had arrived at the counter before; `arrive` counts this warp in as well. */
static value count_arrivals(const context *c, value counter, bool arrive) {
    variable count = declare(ir_constant(c->ir, IR_I32, 0));
    c->isa->sync_warp(c->ir);
    IF (eq(c->lane, 0)) {
        value found = arrive ? c->isa->count_in(counter) : load_acquire(counter, IR_I64);
        set(count, band(convert(found, IR_I32), COUNT_MASK));
    }
    return c->isa->broadcast(get(count));
}

/* Small tiles read several runs at once, because their time goes to the latency of L2. */
static void add_runs(const tile_scheduler *scheduler, const tile *t, value begin, value last,
                     const variable acc[]) {
    enum { BUSY_REGISTERS = 32, LARGEST_BATCH = 5 };
    const context *c = scheduler->c;
    int room = (c->blueprint->resources.registers - BUSY_REGISTERS) / c->blueprint->thread_accs - 1;
    int batch = (int)mx_max(mx_min(mx_min(room, LARGEST_BATCH), c->config->split_k), 1);
    FOR (c->ir, first, begin, add(last, 1), batch) {
        for (int b = 0; b < batch; b++) {
            value exists = b ? le(add(first, b), last) : VALUE(true);
            value slot = slot_address(scheduler, t, pick(exists, add(first, b), last));
            add_partials(c, slot, exists, acc);
        }
    }
}

value stream_k_fixup(const tile_scheduler *scheduler, const tile *t, const variable acc[]) {
    const context *c = scheduler->c;
    if (c->config->split_k == 1)
        return VALUE(true);
    variable finishes = declare(ir_constant(c->ir, IR_BOOL, true));
    IF (t->is_split) {
        value first_step = mul(t->split_index, c->blueprint->steps);
        value first_run = quot(first_step, scheduler->run_steps);
        value last_run = quot(add(first_step, c->blueprint->steps - 1), scheduler->run_steps);
        value others = sub(last_run, first_run);
        value is_first = eq(c->cluster, first_run);
        value counter = counter_address(c, t->split_index);

        /* A tile's first steps are the end of their run, so the others have often finished. For
         * a large tile a look costs less than writing accumulators that nobody else will read. */
        set(finishes, VALUE(false));
        IF (c->blueprint->thread_accs >= 64 ? is_first : VALUE(false))
            set(finishes, eq(count_arrivals(c, counter, false), others));
        IF (negate(get(finishes))) {
            store_partials(c, slot_address(scheduler, t, c->cluster), acc);
            set(finishes, eq(count_arrivals(c, counter, true), others));
        }
        IF (get(finishes)) {
            c->isa->sync_warp(c->ir); /* extends what lane 0 acquired to the others */
            IF (eq(c->lane, 0))
                store_atomic(counter, ir_constant(c->ir, IR_I64, 0));
            for (int i = 0; i < c->blueprint->thread_accs; i++)
                set(acc[i], pick(is_first, get(acc[i]), 0));
            add_runs(scheduler, t, add(first_run, is_first), last_run, acc);
        }
    }
    return get(finishes);
}
