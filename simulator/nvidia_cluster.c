/* Models of NVIDIA's clusters: their barrier, and one block's reach into another's memory. */
#include "simulator/nvidia.h"

#include <inttypes.h>

/* An address in the cluster's space has its block's rank here, plus 1. Without that it is in the
 * block of the thread that uses it. */
enum { RANK_SHIFT = 24, OFFSET_MASK = (1 << RANK_SHIFT) - 1 };

static bool has_exited(const mx_sim_block *block) {
    for (int i = 0; i < block->warp_count; i++)
        if (block->warps[i].live)
            return false;
    return true;
}

/* Threads that have exited count as arrived. */
static bool has_arrived(const mx_sim_block *block) {
    const mx_ptx_block *state = block->state;
    for (int i = 0; i < block->warp_count; i++)
        if (block->warps[i].live & ~state->warps[i].lanes_in_cluster)
            return false;
    return true;
}

static bool all_have_arrived(const mx_sim_block *block) {
    for (int rank = 0; rank < block->grid->cluster_blocks; rank++)
        if (!has_arrived(&block->cluster[rank]))
            return false;
    return true;
}

static void arrive(mx_sim_thread *thread) {
    uint64_t *lanes = &mx_ptx_warp_of(thread)->lanes_in_cluster;
    if (*lanes >> thread->lane & 1)
        mx_sim_fault(thread, "only one phase of the cluster's barrier is modeled");
    *lanes |= (uint64_t)1 << thread->lane;
}

static void wait_for_cluster(mx_sim_thread *thread) {
    while (!all_have_arrived(thread->block))
        mx_sim_sleep(thread, &mx_ptx_block_of(thread)->cluster_waiters, "the rest of its cluster");
}

bool mx_ptx_open_cluster_barrier(mx_sim_block *block) {
    mx_ptx_block *state = block->state;
    if (!state->cluster_waiters.first || !all_have_arrived(block))
        return false;
    mx_sim_wake_all(&state->cluster_waiters);
    return true;
}

static void check_rank(mx_sim_thread *thread, uint64_t rank) {
    int blocks = thread->block->grid->cluster_blocks;
    if (blocks == 1 || rank >= (uint64_t)blocks)
        mx_sim_fault(thread, "the kernel has no cluster with a block of rank %" PRIu64, rank);
}

static void map_address(mx_sim_thread *thread) {
    check_rank(thread, thread->in[1].bits);
    thread->out[0].bits = (thread->in[0].bits & OFFSET_MASK) | (thread->in[1].bits + 1)
                                                                   << RANK_SHIFT;
}

mx_sim_block *mx_ptx_visit(mx_sim_thread *thread, uint64_t rank) {
    mx_sim_block *home = thread->block;
    check_rank(thread, rank);
    if (has_exited(&home->cluster[rank]))
        mx_sim_fault(thread, "it reaches into a block that has exited");
    thread->block = &home->cluster[rank];
    return home;
}

static mx_sim_block *visit_owner(mx_sim_thread *thread, uint64_t address) {
    uint32_t tag = (uint32_t)address >> RANK_SHIFT;
    return tag ? mx_ptx_visit(thread, tag - 1) : thread->block;
}

static void arrive_remote(mx_sim_thread *thread) {
    mx_sim_block *home = visit_owner(thread, thread->in[0].bits);
    mx_ptx_arrive(thread, thread->in[0].bits & OFFSET_MASK, (int64_t)thread->in[1].bits, 0);
    thread->block = home;
}

/* Operands: destination, four floats, mbarrier. They land at once; a block that runs ahead of the
 * sender still finds poison unless it waits. */
static void send(mx_sim_thread *thread) {
    enum { WORDS = 4, BYTES = 4 * WORDS };
    uint32_t to = thread->in[0].bits;
    uint32_t barrier = thread->in[1 + WORDS].bits;
    if (to >> RANK_SHIFT != barrier >> RANK_SHIFT)
        mx_sim_fault(thread, "st.async needs an mbarrier in the block that it writes to");
    mx_sim_block *home = visit_owner(thread, to);
    uint32_t *words = mx_sim_shared(thread, to & OFFSET_MASK, BYTES, BYTES, MX_SIM_WRITE);
    for (int i = 0; i < WORDS; i++)
        words[i] = thread->in[1 + i].real_bits;
    mx_ptx_signal_mbarrier(mx_ptx_find_mbarrier(thread, barrier & OFFSET_MASK), thread, 0, BYTES);
    thread->block = home;
}

const mx_sim_model mx_ptx_cluster_models[] = {
    {"llvm.nvvm.fence.mbarrier_init.release.cluster", .run = mx_ptx_do_nothing},
    {"llvm.nvvm.barrier.cluster.arrive.relaxed", .run = arrive},
    {"llvm.nvvm.barrier.cluster.wait", MX_SIM_FULL_WARP, .run = wait_for_cluster},
    {"llvm.nvvm.mapa.shared.cluster", .run = map_address},
    {"llvm.nvvm.mbarrier.arrive.scope.cta.space.cluster", .run = arrive_remote},
    {"st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [$0], {$1, $2, $3, $4}, "
     "[$5];",
     .run = send},
    {0},
};
