/* Models of NVIDIA's barriers, mbarriers and proxy fences. */
#include "simulator/nvidia.h"

#include <inttypes.h>
#include <stdio.h>

/* ---- Barriers ------------------------------------------------------------------------------- */

static bool any_lane_follows_previous(const mx_sim_warp *warp) {
    for (uint64_t rest = warp->live; rest; rest &= rest - 1)
        if (warp->lanes[__builtin_ctzll(rest)].follows_previous)
            return true;
    return false;
}

static void follow_previous(mx_sim_warp *warp) {
    for (uint64_t rest = warp->live; rest; rest &= rest - 1)
        warp->lanes[__builtin_ctzll(rest)].follows_previous = true;
}

static void synchronize_warp(mx_sim_thread *thread) {
    if (thread->in[0].bits != UINT32_MAX)
        mx_sim_fault(thread, "only barriers of the whole warp are modeled");
    if (any_lane_follows_previous(thread->warp))
        follow_previous(thread->warp);
}

static bool open_if_complete(const mx_sim_block *block, mx_ptx_barrier *barrier) {
    int expected = barrier->expected;
    for (int i = 0; i < block->warp_count && barrier->expected == 0; i++)
        expected += block->warps[i].live != 0;
    if (barrier->arrived == 0 || barrier->arrived < expected)
        return false;
    if (barrier->follows_previous)
        for (mx_sim_thread *it = barrier->waiters.first; it; it = it->next_in_queue)
            follow_previous(it->warp);
    mx_sim_wake_all(&barrier->waiters);
    *barrier = (mx_ptx_barrier){0};
    return true;
}

bool mx_ptx_open_barrier(mx_sim_block *block) {
    mx_ptx_block *state = block->state;
    for (int i = 0; i < MX_PTX_BARRIERS; i++)
        if (state->barriers[i].arrived && open_if_complete(block, &state->barriers[i]))
            return true;
    return false;
}

/* Operands: the barrier, and the count of threads unless it is all of them. */
static void synchronize_block(mx_sim_thread *thread) {
    uint64_t number = thread->in[0].bits;
    bool counted = thread->site->operand_count > 1;
    uint64_t threads = counted ? thread->in[1].bits : 0;
    if (number >= MX_PTX_BARRIERS || threads % MX_PTX_LANES != 0 || (counted && threads == 0))
        mx_sim_fault(thread, "there is no barrier %" PRIu64 " for %" PRIu64 " threads", number,
                     threads);
    mx_ptx_barrier *barrier = &mx_ptx_block_of(thread)->barriers[number];
    int expected = (int)(threads / MX_PTX_LANES);
    if (barrier->arrived && barrier->expected != expected)
        mx_sim_fault(thread, "warps disagree on how many meet at barrier %" PRIu64, number);
    barrier->expected = expected;
    barrier->arrived++;
    barrier->follows_previous |= any_lane_follows_previous(thread->warp);
    bool follows = barrier->follows_previous;
    if (!open_if_complete(thread->block, barrier)) {
        mx_sim_sleep(thread, &barrier->waiters, "other warps at a barrier");
        return;
    }
    if (follows)
        follow_previous(thread->warp);
    mx_sim_yield(thread); /* or the last to arrive would always be the first to leave */
}

/* ---- mbarriers ------------------------------------------------------------------------------ */

enum { MAX_COUNT = (1 << 20) - 1 };

/* The state is kept aside. Shared memory holds this plus its index, so a stray store shows. */
static const uint64_t mbarrier_mark = 0xBA221E20BA221E00U;

static void initialize(mx_sim_thread *thread) {
    mx_ptx_block *block = mx_ptx_block_of(thread);
    uint32_t address = thread->in[0].bits;
    uint64_t count = thread->in[1].bits;
    uint64_t *object = mx_sim_shared(thread, address, 8, 8, MX_SIM_WRITE);
    if (count < 1 || count > MAX_COUNT)
        mx_sim_fault(thread, "an mbarrier cannot expect %" PRIu64 " arrivals", count);
    int index = 0;
    while (index < block->mbarrier_count && block->mbarriers[index].address != address)
        index++;
    if (index == MX_PTX_MBARRIERS)
        mx_sim_fault(thread, "only %d mbarriers are modeled", MX_PTX_MBARRIERS);
    if (block->mbarriers[index].waiters.first)
        mx_sim_fault(thread, "an mbarrier is initialized while a thread waits for it");
    block->mbarrier_count += index == block->mbarrier_count;
    block->mbarriers[index] =
        (mx_ptx_mbarrier){.address = address, .expected = (int)count, .pending = (int)count};
    *object = mbarrier_mark + index;
}

mx_ptx_mbarrier *mx_ptx_find_mbarrier(mx_sim_thread *thread, uint64_t address) {
    mx_ptx_block *block = mx_ptx_block_of(thread);
    uint64_t index = *(uint64_t *)mx_sim_shared(thread, address, 8, 8, MX_SIM_READ) - mbarrier_mark;
    if (index >= (uint64_t)block->mbarrier_count)
        mx_sim_fault(thread, "the mbarrier at offset %u is not initialized, or was overwritten",
                     (uint32_t)address - thread->block->shared_begin);
    return &block->mbarriers[index];
}

bool mx_ptx_signal_mbarrier(mx_ptx_mbarrier *mbarrier, const mx_sim_thread *thread, int arrivals,
                            int64_t bytes) {
    mbarrier->pending -= arrivals;
    mbarrier->pending_bytes -= bytes;
    mbarrier->follows_previous |= thread->follows_previous;
    if (mbarrier->pending != 0 || mbarrier->pending_bytes != 0)
        return false;
    mbarrier->phase ^= 1;
    mbarrier->pending = mbarrier->expected;
    mbarrier->phase_follows_previous = mbarrier->follows_previous;
    mx_sim_wake_all(&mbarrier->waiters);
    return true;
}

bool mx_ptx_arrive(mx_sim_thread *thread, uint64_t address, int64_t arrivals, int64_t bytes) {
    mx_ptx_mbarrier *mbarrier = mx_ptx_find_mbarrier(thread, address);
    if (arrivals < 1 || arrivals > mbarrier->pending || mbarrier->pending_bytes + bytes > MAX_COUNT)
        mx_sim_fault(thread,
                     "the mbarrier at offset %u lacks %d arrivals, and cannot take %" PRId64
                     " with %" PRId64 " bytes",
                     mbarrier->address - thread->block->shared_begin, mbarrier->pending, arrivals,
                     bytes);
    thread->out[0].bits = mbarrier->phase;
    return mx_ptx_signal_mbarrier(mbarrier, thread, (int)arrivals, -bytes);
}

enum { ARRIVALS, EXPECTED_BYTES }; /* what the second operand counts */

static void arrive(mx_sim_thread *thread) {
    int64_t count = (int64_t)thread->in[1].bits;
    bool expects = thread->site->model->variant == EXPECTED_BYTES;
    /* Whoever waited goes first, and so tramples on anything that was released too early. */
    if (mx_ptx_arrive(thread, thread->in[0].bits, expects ? 1 : count, expects ? count : 0))
        mx_sim_yield(thread);
}

/* The hardware may give up after a while. This waits for as long as it takes. */
static void wait_for_parity(mx_sim_thread *thread) {
    mx_ptx_mbarrier *mbarrier = mx_ptx_find_mbarrier(thread, thread->in[0].bits);
    uint64_t parity = thread->in[1].bits;
    if (parity > 1)
        mx_sim_fault(thread, "a phase cannot have parity %" PRIu64, parity);
    while (mbarrier->phase == (int)parity) {
        if (!mbarrier->description[0])
            (void)snprintf(mbarrier->description, sizeof mbarrier->description,
                           "the mbarrier at offset %u",
                           mbarrier->address - thread->block->shared_begin);
        mx_sim_sleep(thread, &mbarrier->waiters, mbarrier->description);
    }
    thread->follows_previous |= mbarrier->phase_follows_previous;
    thread->out[0].bits = true;
}

static void fence_async_proxy(mx_sim_thread *thread) {
    uint32_t now = thread->block->clock++;
    mx_ptx_thread_of(thread)->proxy_fence_at = now;
    mx_ptx_block_of(thread)->proxy_fence_at[thread->warp->index / MX_PTX_WARPGROUP] = now;
}

const mx_sim_model mx_ptx_barrier_models[] = {
    {"llvm.nvvm.bar.warp.sync", MX_SIM_WARP, .run = synchronize_warp},
    {"llvm.nvvm.barrier.cta.sync.aligned.all", MX_SIM_WARP, .run = synchronize_block},
    {"llvm.nvvm.barrier.cta.sync.aligned.count", MX_SIM_WARP, .run = synchronize_block},
    {"llvm.nvvm.mbarrier.init.shared", .run = initialize},
    {"llvm.nvvm.mbarrier.arrive.scope.cta.space.cta", .run = arrive, ARRIVALS},
    {"llvm.nvvm.mbarrier.arrive.expect.tx.scope.cta.space.cta", .run = arrive, EXPECTED_BYTES},
    {"llvm.nvvm.mbarrier.try.wait.parity.scope.cta.space.cta", .run = wait_for_parity},
    {"llvm.nvvm.mbarrier.try.wait.parity.scope.cluster.space.cta", .run = wait_for_parity},
    {"llvm.nvvm.fence.proxy.async", .run = fence_async_proxy},
    {"llvm.nvvm.fence.proxy.async.shared_cta", .run = fence_async_proxy},
    {0},
};
