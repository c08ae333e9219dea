/* The scheduler. A warp, picked at random, runs until none of its lanes can go on. Warps so drift
 * as far apart as their synchronization allows, which is what brings a race to light. So do the
 * blocks of a cluster. */
#include "simulator/block.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

enum {
    MODEL_STACK_BYTES = 96 << 10,
    ITERATIONS_PER_TURN = 1 << 10, /* a thread that spins must let the others run */
    MAX_ITERATIONS = 1 << 26,      /* of all the loops of all a block's threads */
};

static uint64_t random_below(mx_sim_grid *grid, uint64_t limit) {
    grid->random = grid->random * 6364136223846793005U + 1442695040888963407U;
    uint64_t mixed = (grid->random ^ grid->random >> 29) * 0x9E3779B97F4A7C15U;
    return (mixed >> 32) % limit;
}

static uint64_t lane_bit(const mx_sim_thread *thread) {
    return (uint64_t)1 << thread->lane;
}

/* ---- What a thread can do ------------------------------------------------------------------- */

void mx_sim_fault(mx_sim_thread *thread, const char *format, ...) {
    char cause[MX_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    mx_set_error("thread %d: %s", thread->index, cause);
    thread->block->grid->failed = thread->block;
    for (;;)
        mx_fiber_suspend(&thread->fiber);
}

void mx_sim_sleep(mx_sim_thread *thread, mx_sim_queue *queue, const char *waits_for) {
    thread->waits_for = waits_for;
    thread->next_in_queue = queue->first;
    queue->first = thread;
    thread->warp->runnable &= ~lane_bit(thread);
    mx_fiber_suspend(&thread->fiber);
}

void mx_sim_wake_all(mx_sim_queue *queue) {
    for (mx_sim_thread *thread = queue->first; thread; thread = thread->next_in_queue)
        thread->warp->runnable |= lane_bit(thread);
    queue->first = NULL;
}

void mx_sim_yield(mx_sim_thread *thread) {
    thread->warp->yielded = true;
    mx_fiber_suspend(&thread->fiber);
}

void mx_sim_count_iteration(mx_sim_thread *thread) {
    if (++thread->block->iterations > MAX_ITERATIONS)
        mx_sim_fault(thread, "a runaway loop: the block has made %d iterations", MAX_ITERATIONS);
    if (++thread->iterations % ITERATIONS_PER_TURN == 0)
        mx_sim_yield(thread);
}

static const char *const other_lanes = "the rest of its warp";

/* The lane that finds the warp complete runs the model for all. */
static void execute_together(mx_sim_thread *thread, const mx_sim_site *site) {
    mx_sim_warp *warp = thread->warp;
    if (warp->gathered && warp->site != site)
        mx_sim_fault(thread, "the warp has diverged: this lane is at %s, and others at another %s",
                     site->model->pattern, warp->site->model->pattern);
    warp->site = site;
    warp->gathered |= lane_bit(thread);
    uint64_t collective = warp->collectives;
    while (warp->gathered != warp->live) {
        mx_sim_sleep(thread, &warp->gathering, other_lanes);
        if (warp->collectives != collective)
            return;
    }
    if (site->model->scope == MX_SIM_FULL_WARP &&
        __builtin_popcountll(warp->live) != thread->block->warp_lanes)
        mx_sim_fault(thread, "the warp has diverged: %s needs every lane, but some have exited",
                     site->model->pattern);
    site->model->run(thread);
    warp->gathered = 0;
    warp->collectives++;
    mx_sim_wake_all(&warp->gathering);
}

void mx_sim_execute(mx_sim_thread *thread, const mx_sim_site *site) {
    thread->site = site;
    if (site->model->scope == MX_SIM_THREAD)
        site->model->run(thread);
    else
        execute_together(thread, site);
}

#ifdef __clang__
__attribute__((no_sanitize("function"))) /* it looks for a signature before the entry's code */
#endif
static void run_thread(void *argument) {
    mx_sim_thread *thread = argument;
    mx_sim_warp *warp = thread->warp;
    const mx_sim_grid *grid = thread->block->grid;
    grid->kernel->entry(thread, grid->arguments);
    warp->live &= ~lane_bit(thread);
    warp->runnable &= ~lane_bit(thread);
    /* If the others were waiting for this lane alone, one of them must now act. */
    mx_sim_thread *waiter = warp->gathering.first;
    if (waiter && warp->gathered == warp->live) {
        warp->gathering.first = waiter->next_in_queue;
        warp->runnable |= lane_bit(waiter);
    }
}

/* ---- Scheduling ----------------------------------------------------------------------------- */

/* NULL if no warp can run. Those that have yielded wait until no other can. */
static mx_sim_warp *pick_warp(mx_sim_block *block) {
    for (int attempt = 0; attempt < 2; attempt++) {
        mx_sim_warp *ready[MX_SIM_MAX_WARPS];
        int count = 0;
        for (int i = 0; i < block->warp_count; i++)
            if (block->warps[i].runnable && !block->warps[i].yielded)
                ready[count++] = &block->warps[i];
        if (count > 0)
            return ready[random_below(block->grid, count)];
        for (int i = 0; i < block->warp_count; i++)
            block->warps[i].yielded = false;
    }
    return NULL;
}

static void run_warp(mx_sim_block *block, mx_sim_warp *warp) {
    int order = (int)random_below(block->grid, block->warp_lanes);
    while (warp->runnable && !warp->yielded)
        for (int i = 0; i < block->warp_lanes; i++) {
            int lane = i ^ order;
            if (warp->runnable >> lane & 1)
                mx_fiber_resume(&warp->lanes[lane].fiber);
            if (block->grid->failed)
                return;
        }
}

/* The lane that says most about why its warp is stuck. */
static const mx_sim_thread *stuck_lane(const mx_sim_warp *warp) {
    for (uint64_t rest = warp->live; rest; rest &= rest - 1)
        if (warp->lanes[__builtin_ctzll(rest)].waits_for != other_lanes)
            return &warp->lanes[__builtin_ctzll(rest)];
    return warp->live ? &warp->lanes[__builtin_ctzll(warp->live)] : NULL;
}

/* For when nothing can run any more. */
static mxjit_status check_all_exited(const mx_sim_block *block) {
    const char *reported = NULL;
    for (int i = 0; i < block->warp_count; i++) {
        const mx_sim_thread *thread = stuck_lane(&block->warps[i]);
        if (!thread || thread->waits_for == reported)
            continue;
        mx_set_error("%s thread %d waits for %s;",
                     reported ? mxjit_last_error() : "deadlock:", thread->index, thread->waits_for);
        reported = thread->waits_for;
    }
    return reported ? MX_FAIL(MXJIT_DEVICE_FAILED, "%s nothing else can run", mxjit_last_error())
                    : MXJIT_OK;
}

/* As far as it can go. Returns whether it got anywhere. */
static bool run_block(mx_sim_block *block) {
    bool has_moved = false;
    for (; !block->grid->failed; has_moved = true) {
        mx_sim_warp *warp = pick_warp(block);
        if (warp)
            run_warp(block, warp);
        else if (!block->grid->kernel->machine->advance(block))
            break;
    }
    return has_moved;
}

static mxjit_status check_exit(mx_sim_block *block) {
    const mx_sim_machine *machine = block->grid->kernel->machine;
    MX_TRY(check_all_exited(block));
    const char *amiss = machine->check_exit ? machine->check_exit(block) : NULL;
    return amiss ? MX_FAIL(MXJIT_DEVICE_FAILED, "%s", amiss) : MXJIT_OK;
}

static mxjit_status blame(const mx_sim_block *block) {
    return MX_FAIL(MXJIT_DEVICE_FAILED, "block %" PRId64 ", %s", block->index, mxjit_last_error());
}

static mxjit_status run_cluster(mx_sim_grid *grid, mx_sim_block cluster[]) {
    int blocks = grid->cluster_blocks;
    int rank = blocks > 1 ? (int)random_below(grid, blocks) : 0;
    for (int idle = 0; idle < blocks && !grid->failed; rank = (rank + 1) % blocks)
        idle = run_block(&cluster[rank]) ? 1 : idle + 1;
    if (grid->failed)
        return blame(grid->failed);
    for (rank = 0; rank < blocks; rank++)
        if (check_exit(&cluster[rank]) != MXJIT_OK)
            return blame(&cluster[rank]);
    return MXJIT_OK;
}

static mxjit_status start_threads(mx_sim_block *block) {
    const mx_sim_grid *grid = block->grid;
    for (int i = 0; i < grid->launch->threads; i++) {
        mx_sim_thread *thread = &block->threads[i];
        thread->block = block;
        thread->warp = &block->warps[i / block->warp_lanes];
        thread->index = i;
        thread->lane = i % block->warp_lanes;
        thread->follows_previous = !grid->launch->overlap;
        thread->iterations = 0;
        if (thread->lane == 0)
            *thread->warp = (mx_sim_warp){.index = i / block->warp_lanes, .lanes = thread};
        thread->warp->live |= lane_bit(thread);
        thread->warp->runnable |= lane_bit(thread);
        if (!mx_fiber_prepare(&thread->fiber, grid->kernel->frame_bytes + MODEL_STACK_BYTES,
                              run_thread, thread))
            return MX_OUT_OF_MEMORY();
    }
    return MXJIT_OK;
}

static mxjit_status start_block(mx_sim_grid *grid, mx_sim_block *block, int64_t index) {
    const mx_sim_machine *machine = grid->kernel->machine;
    block->grid = grid;
    block->index = index;
    block->warp_lanes = machine->warp_lanes;
    block->warp_count = (int)mx_ceil_div(grid->launch->threads, machine->warp_lanes);
    block->shared_begin = machine->shared_base;
    block->shared_end = machine->shared_base + grid->launch->shared_bytes;
    block->clock = 1;
    block->iterations = 0;
    memset(block->shared, MX_SIM_POISON, block->shared_end);
    memset(block->granules, 0,
           mx_ceil_div(block->shared_end, MX_SIM_GRANULE) * sizeof(mx_sim_granule));
    MX_TRY(start_threads(block));

    block->state = calloc(1, machine->state_bytes);
    return block->state ? MXJIT_OK : MX_OUT_OF_MEMORY();
}

static mxjit_status start_and_run(mx_sim_grid *grid, mx_sim_block cluster[], int64_t index) {
    const mx_sim_machine *machine = grid->kernel->machine;
    mxjit_status status = MXJIT_OK;
    for (int rank = 0; rank < grid->cluster_blocks && status == MXJIT_OK; rank++) {
        cluster[rank].cluster = cluster;
        status = start_block(grid, &cluster[rank], index * grid->cluster_blocks + rank);
    }
    if (status == MXJIT_OK)
        status = run_cluster(grid, cluster);
    for (mx_sim_block *block = cluster; block < cluster + grid->cluster_blocks; block++) {
        if (block->state && machine->clean_up)
            machine->clean_up(block);
        free(block->state);
        block->state = NULL;
    }
    return status;
}

static bool are_coprime(uint64_t a, uint64_t b) {
    while (b) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a == 1;
}

mxjit_status mx_sim_run_grid(mx_sim_grid *grid, mx_sim_block cluster[MX_SIM_MAX_CLUSTER]) {
    grid->cluster_blocks = (int)mx_max(grid->kernel->bounds.cluster_blocks, 1);
    if (grid->cluster_blocks > MX_SIM_MAX_CLUSTER || grid->launch->blocks % grid->cluster_blocks)
        return MX_FAIL(MXJIT_DEVICE_FAILED, "the grid must be whole clusters of up to %d blocks",
                       MX_SIM_MAX_CLUSTER);
    uint64_t clusters = grid->launch->blocks / grid->cluster_blocks;
    uint64_t index = random_below(grid, clusters);
    uint64_t step = 1 + random_below(grid, clusters);
    while (!are_coprime(step, clusters))
        step++;
    for (uint64_t i = 0; i < clusters; i++, index = (index + step) % clusters)
        MX_TRY(start_and_run(grid, cluster, (int64_t)index));
    if (grid->launch->overlap && !grid->has_waited)
        return MX_FAIL(MXJIT_DEVICE_FAILED, "it ends without waiting for the previous launch");
    return MXJIT_OK;
}
