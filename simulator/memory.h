/* The simulated device's global memory: allocations that cost nothing until they are touched. */
#ifndef MX_SIM_MEMORY_H
#define MX_SIM_MEMORY_H

#include <stdbool.h>

#include "mxjit.h"

/* What nobody has written yet. It is a NaN in every float format that has one. */
enum { MX_SIM_POISON = 0xFF };

/* From the first address that a launch touched to the last. */
typedef struct {
    uint64_t serial;
    uint64_t begin;
    uint64_t end;
} mx_sim_span;

typedef struct mx_sim_allocation {
    struct mx_sim_allocation *next;
    uint8_t *start;
    size_t bytes;

    /* What the latest launches to use it did, and the launch that the running one overlaps. */
    mx_sim_span read, written;
    mx_sim_span previous_read, previous_written;

    int16_t owed_fill[]; /* for each chunk, the byte that it is yet to be filled with, or -1 */
} mx_sim_allocation;

typedef struct {
    mx_sim_allocation *allocations; /* the most recently used comes first */
    bool takes_host;                /* an address outside them all is the host's, and no fault */
} mx_sim_memory;

mxjit_status mx_sim_allocate(mx_sim_memory *memory, size_t bytes, void **start);
void mx_sim_release(mx_sim_memory *memory, void *start);

/* The allocation that holds the whole range. If none does: NULL, and the error says why. */
mx_sim_allocation *mx_sim_find(mx_sim_memory *memory, uint64_t address, uint64_t bytes);

/* Makes a range of the allocation ready to be read or written, and returns it. */
uint8_t *mx_sim_touch(mx_sim_allocation *allocation, uint64_t address, uint64_t bytes);

void mx_sim_fill(mx_sim_allocation *allocation, uint64_t address, uint8_t byte, uint64_t bytes);

#endif
