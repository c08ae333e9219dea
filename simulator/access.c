/* The rules of global and shared memory: bounds, alignment, and races with asynchronous work. */
#include "simulator/access.h"

#include <inttypes.h>
#include <string.h>

static const char *const verbs[] = {[MX_SIM_READ] = "read", [MX_SIM_WRITE] = "write"};

static bool meets(mx_sim_span span, uint64_t address, uint64_t bytes) {
    return address < span.end && span.begin < address + bytes;
}

static void extend(mx_sim_span *span, uint64_t serial, uint64_t address, uint64_t bytes) {
    bool is_new = span->serial != serial;
    span->serial = serial;
    span->begin = is_new || address < span->begin ? address : span->begin;
    span->end = is_new || address + bytes > span->end ? address + bytes : span->end;
}

void *mx_sim_global(mx_sim_thread *thread, uint64_t address, uint64_t bytes, uint64_t alignment,
                    mx_sim_use use) {
    const mx_sim_grid *grid = thread->block->grid;
    mx_sim_allocation *allocation = mx_sim_find(grid->memory, address, bytes);
    if (!allocation)
        mx_sim_fault(thread, "a global %s is %s", verbs[use], mxjit_last_error());
    if (address & (alignment - 1))
        mx_sim_fault(thread, "a global %s at 0x%" PRIx64 " is not aligned to %" PRIu64 " bytes",
                     verbs[use], address, alignment);
    bool was_written = meets(allocation->previous_written, address, bytes);
    if (!thread->follows_previous &&
        (was_written || (use == MX_SIM_WRITE && meets(allocation->previous_read, address, bytes))))
        mx_sim_fault(thread,
                     "a global %s comes before the wait for the previous launch, which %s that "
                     "allocation (of %zu bytes)",
                     verbs[use], was_written ? "writes" : "reads", allocation->bytes);
    extend(use == MX_SIM_WRITE ? &allocation->written : &allocation->read, grid->serial, address,
           bytes);
    return mx_sim_touch(allocation, address, bytes);
}

/* The granules that a range overlaps. */
#define FOR_GRANULES(index, address, bytes)                                                        \
    for (uint32_t index = (address) / MX_SIM_GRANULE;                                              \
         (index) * MX_SIM_GRANULE < (address) + (bytes); (index)++)

/* The bytes of a granule that lie in a range, one bit for each. */
static uint16_t overlap(uint32_t granule, uint32_t address, uint32_t bytes) {
    uint32_t start = granule * MX_SIM_GRANULE;
    uint32_t mask = address > start ? 0xFFFFU << (address - start) : 0xFFFFU;
    uint32_t end = address + bytes - start;
    return end < MX_SIM_GRANULE ? mask & ((1U << end) - 1) : mask;
}

static void check_shared(mx_sim_thread *thread, uint32_t address, uint64_t bytes,
                         uint64_t alignment, mx_sim_use use) {
    const mx_sim_block *block = thread->block;
    int offset = (int)(address - block->shared_begin);
    if (address < block->shared_begin || address > block->shared_end ||
        bytes > block->shared_end - address)
        mx_sim_fault(thread, "a shared %s is out of bounds: %" PRIu64 " bytes at offset %d of %u",
                     verbs[use], bytes, offset, block->shared_end - block->shared_begin);
    if (address & (alignment - 1))
        mx_sim_fault(thread, "a shared %s at offset %d is not aligned to %" PRIu64 " bytes",
                     verbs[use], offset, alignment);
    FOR_GRANULES(i, address, bytes) {
        const mx_sim_granule *granule = &block->granules[i];
        if (granule->in_flight && granule->in_flight & overlap(i, address, bytes))
            mx_sim_fault(thread, "a shared %s at offset %d races with a copy that is in flight",
                         verbs[use], offset);
        if (use == MX_SIM_WRITE && granule->readers)
            mx_sim_fault(thread,
                         "a shared write at offset %d races with a product that is in flight",
                         offset);
    }
}

static void note_store(mx_sim_block *block, uint32_t granule, const mx_sim_thread *writer) {
    block->granules[granule].stored_at = writer ? block->clock : 0;
    block->granules[granule].stored_by = writer ? writer->index : 0;
}

void *mx_sim_shared(mx_sim_thread *thread, uint64_t address, uint64_t bytes, uint64_t alignment,
                    mx_sim_use use) {
    uint32_t wrapped = (uint32_t)address; /* the GPU computes it in 32 bits */
    check_shared(thread, wrapped, bytes, alignment, use);
    if (use == MX_SIM_WRITE)
        FOR_GRANULES(i, wrapped, bytes) {
            note_store(thread->block, i, thread);
        }
    return thread->block->shared + wrapped;
}

void *mx_sim_generic(mx_sim_thread *thread, uint64_t address, uint64_t bytes, uint64_t alignment,
                     mx_sim_use use) {
    const mx_fiber *fiber = &thread->fiber;
    uint64_t on_stack = address - (uintptr_t)fiber->stack;
    if (on_stack < fiber->stack_bytes && bytes <= fiber->stack_bytes - on_stack)
        return fiber->stack + on_stack;
    if (address < MX_SIM_MAX_SHARED)
        return mx_sim_shared(thread, address, bytes, alignment, use);
    return mx_sim_global(thread, address, bytes, alignment, use);
}

void mx_sim_start_copy(mx_sim_thread *thread, uint32_t address, uint32_t bytes,
                       uint32_t alignment) {
    check_shared(thread, address, bytes, alignment, MX_SIM_WRITE);
    memset(thread->block->shared + address, MX_SIM_POISON, bytes);
    FOR_GRANULES(i, address, bytes) {
        thread->block->granules[i].in_flight |= overlap(i, address, bytes);
    }
}

void mx_sim_finish_copy(mx_sim_block *block, uint32_t address, uint32_t bytes,
                        const mx_sim_thread *writer) {
    FOR_GRANULES(i, address, bytes) {
        block->granules[i].in_flight &= ~overlap(i, address, bytes);
        note_store(block, i, writer);
    }
}

const mx_sim_granule *mx_sim_start_read(mx_sim_thread *thread, uint32_t address) {
    check_shared(thread, address, MX_SIM_GRANULE, MX_SIM_GRANULE, MX_SIM_READ);
    mx_sim_granule *granule = &thread->block->granules[address / MX_SIM_GRANULE];
    granule->readers++;
    return granule;
}

const void *mx_sim_finish_read(mx_sim_block *block, uint32_t address) {
    block->granules[address / MX_SIM_GRANULE].readers--;
    return block->shared + address;
}
