/* A thread's accesses to memory. Each is checked, and one that breaks a rule does not return. */
#ifndef MX_SIM_ACCESS_H
#define MX_SIM_ACCESS_H

#include "simulator/block.h"

typedef enum { MX_SIM_READ, MX_SIM_WRITE } mx_sim_use;

/* These return where the bytes are on the host. `alignment` is a power of two. */
void *mx_sim_global(mx_sim_thread *thread, uint64_t address, uint64_t bytes, uint64_t alignment,
                    mx_sim_use use);
void *mx_sim_shared(mx_sim_thread *thread, uint64_t address, uint64_t bytes, uint64_t alignment,
                    mx_sim_use use);
/* Shared memory, the thread's stack or global memory: the address tells which. */
void *mx_sim_generic(mx_sim_thread *thread, uint64_t address, uint64_t bytes, uint64_t alignment,
                     mx_sim_use use);

/* Between these two the destination of an asynchronous copy is poison, and nobody may use it.
 * `writer` is the thread whose ordinary store the copy counts as, or NULL for TMA. */
void mx_sim_start_copy(mx_sim_thread *thread, uint32_t address, uint32_t bytes, uint32_t alignment);
void mx_sim_finish_copy(mx_sim_block *block, uint32_t address, uint32_t bytes,
                        const mx_sim_thread *writer);

/* Between these two an asynchronous instruction may read a granule, and nobody may write it. */
const mx_sim_granule *mx_sim_start_read(mx_sim_thread *thread, uint32_t address);
const void *mx_sim_finish_read(mx_sim_block *block, uint32_t address);

#endif
