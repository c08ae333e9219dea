/* Allocations, their bounds, and fills that are put off until the bytes are needed. */
#include "simulator/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime/base/status.h"

enum {
    CHUNK_BYTES = 1 << 16,
    /* Owned by nobody, on both sides, so that an overrun does not land in a neighbor. The odd 256
     * leaves an allocation no better aligned than a GPU's. */
    MARGIN_BYTES = (1 << 20) + 256,
    FILLED = -1,
};

static const size_t largest_allocation = (size_t)128 << 30;

/* It is in no list, so no launch is ever its predecessor. */
static mx_sim_allocation host;

static size_t mapped_bytes(size_t bytes) {
    return MARGIN_BYTES + bytes + MARGIN_BYTES;
}

mxjit_status mx_sim_allocate(mx_sim_memory *memory, size_t bytes, void **start) {
    if (bytes > largest_allocation)
        return MX_FAIL(MXJIT_OUT_OF_MEMORY, "the simulator cannot allocate %zu bytes", bytes);
    size_t chunks = bytes / CHUNK_BYTES + 1;
    mx_sim_allocation *allocation = malloc(sizeof *allocation + chunks * sizeof(int16_t));
    if (!allocation)
        return MX_OUT_OF_MEMORY();
    uint8_t *mapping = mmap(NULL, mapped_bytes(bytes), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) {
        free(allocation);
        return MX_OUT_OF_MEMORY();
    }
    *allocation = (mx_sim_allocation){
        .next = memory->allocations, .start = mapping + MARGIN_BYTES, .bytes = bytes};
    for (size_t i = 0; i < chunks; i++)
        allocation->owed_fill[i] = MX_SIM_POISON;
    memory->allocations = allocation;
    *start = allocation->start;
    return MXJIT_OK;
}

void mx_sim_release(mx_sim_memory *memory, void *start) {
    for (mx_sim_allocation **link = &memory->allocations; *link; link = &(*link)->next) {
        mx_sim_allocation *allocation = *link;
        if (allocation->start == start) {
            *link = allocation->next;
            munmap(allocation->start - MARGIN_BYTES, mapped_bytes(allocation->bytes));
            free(allocation);
            return;
        }
    }
}

mx_sim_allocation *mx_sim_find(mx_sim_memory *memory, uint64_t address, uint64_t bytes) {
    for (mx_sim_allocation **link = &memory->allocations; *link; link = &(*link)->next) {
        mx_sim_allocation *allocation = *link;
        uint64_t offset = address - (uintptr_t)allocation->start;
        if (offset + MARGIN_BYTES >= mapped_bytes(allocation->bytes))
            continue;
        if (offset > allocation->bytes || bytes > allocation->bytes - offset) {
            mx_set_error("out of bounds: %" PRIu64 " bytes at offset %" PRId64
                         " of an allocation of %zu",
                         bytes, (int64_t)offset, allocation->bytes);
            return NULL;
        }
        *link = allocation->next;
        allocation->next = memory->allocations;
        memory->allocations = allocation;
        return allocation;
    }
    if (memory->takes_host)
        return &host;
    mx_set_error("out of bounds: address 0x%" PRIx64 " is in no allocation", address);
    return NULL;
}

uint8_t *mx_sim_touch(mx_sim_allocation *allocation, uint64_t address, uint64_t bytes) {
    if (allocation == &host)
        return (uint8_t *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
    size_t offset = address - (uintptr_t)allocation->start;
    for (size_t chunk = offset / CHUNK_BYTES; chunk * CHUNK_BYTES < offset + bytes; chunk++) {
        if (allocation->owed_fill[chunk] == FILLED)
            continue;
        size_t rest = allocation->bytes - chunk * CHUNK_BYTES;
        memset(allocation->start + chunk * CHUNK_BYTES, allocation->owed_fill[chunk],
               rest < CHUNK_BYTES ? rest : CHUNK_BYTES);
        allocation->owed_fill[chunk] = FILLED;
    }
    return allocation->start + offset;
}

void mx_sim_fill(mx_sim_allocation *allocation, uint64_t address, uint8_t byte, uint64_t bytes) {
    while (bytes > 0) {
        size_t offset = address - (uintptr_t)allocation->start;
        size_t piece = CHUNK_BYTES - offset % CHUNK_BYTES;
        if (piece > bytes)
            piece = bytes;
        if (piece == CHUNK_BYTES)
            allocation->owed_fill[offset / CHUNK_BYTES] = byte;
        else
            memset(mx_sim_touch(allocation, address, piece), byte, piece);
        address += piece;
        bytes -= piece;
    }
}
