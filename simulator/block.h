/* A running block: its threads and warps, and how they wait for one another. */
#ifndef MX_SIM_BLOCK_H
#define MX_SIM_BLOCK_H

#include "simulator/fiber.h"
#include "simulator/kernel.h"
#include "simulator/memory.h"

enum {
    MX_SIM_MAX_THREADS = 1024,
    MX_SIM_MAX_WARPS = 32,
    MX_SIM_MAX_CLUSTER = 4,
    MX_SIM_MAX_SHARED = 1 << 18, /* the end of the shared address space */
    MX_SIM_GRANULE = 16,
};

/* Threads that sleep until something happens. */
typedef struct {
    mx_sim_thread *first;
} mx_sim_queue;

typedef struct {
    int index;
    mx_sim_thread *lanes;
    /* Sets of lanes. */
    uint64_t live;
    uint64_t runnable;
    uint64_t gathered;
    /* The collective instruction that lanes are gathering at, and how many came before it. */
    const mx_sim_site *site;
    uint64_t collectives;
    mx_sim_queue gathering;
    bool yielded;
} mx_sim_warp;

struct mx_sim_thread {
    mx_sim_block *block;
    mx_sim_warp *warp;
    int index;
    int lane;
    bool follows_previous; /* what it does now comes after the whole previous launch */
    uint32_t iterations;
    const mx_sim_site *site; /* the instruction that it is in */
    const char *waits_for;
    mx_sim_thread *next_in_queue;
    mx_fiber fiber;
    mx_sim_value in[MX_SIM_MAX_OPERANDS];
    mx_sim_value out[MX_SIM_MAX_OPERANDS];
};

/* What is known about MX_SIM_GRANULE bytes of shared memory. */
typedef struct {
    uint32_t stored_at; /* the block's clock at the last ordinary store; 0 if there was none */
    uint16_t stored_by;
    uint16_t in_flight; /* one bit for each byte that a copy has yet to deliver */
    uint32_t readers;   /* asynchronous instructions that have yet to read it */
} mx_sim_granule;

/* One launch. */
typedef struct {
    const mx_sim_kernel *kernel;
    const mx_launch *launch;
    mx_sim_memory *memory;
    int cluster_blocks; /* so many neighbours run together */
    uint64_t serial;
    uint64_t random;
    const mx_sim_block *failed; /* whose thread faulted */
    bool has_waited;            /* some thread has, for the previous launch */
    uint64_t arguments[MX_MAX_TENSOR_MAPS + MX_MAX_PARAMETERS];
} mx_sim_grid;

/* Starts zeroed, and serves one block after another. */
struct mx_sim_block {
    mx_sim_grid *grid;
    mx_sim_block *cluster; /* its blocks, by rank */
    int64_t index;
    int warp_lanes;
    int warp_count;
    uint32_t shared_begin;
    uint32_t shared_end;
    uint32_t clock; /* models advance it, to tell later stores from earlier ones */
    int64_t iterations;
    void *state; /* the machine's */
    mx_sim_warp warps[MX_SIM_MAX_WARPS];
    mx_sim_thread threads[MX_SIM_MAX_THREADS];
    mx_sim_granule granules[MX_SIM_MAX_SHARED / MX_SIM_GRANULE];
    _Alignas(1024) uint8_t shared[MX_SIM_MAX_SHARED];
};

/* Runs all the blocks of a grid, in `cluster`, up to the first fault. */
mxjit_status mx_sim_run_grid(mx_sim_grid *grid, mx_sim_block cluster[MX_SIM_MAX_CLUSTER]);

/* The rest is for a running thread to call. */

/* Ends the launch, with an error that names the thread. */
__attribute__((noreturn, format(printf, 2, 3))) void mx_sim_fault(mx_sim_thread *thread,
                                                                  const char *format, ...);

/* `waits_for` is what to say if the thread never wakes. */
void mx_sim_sleep(mx_sim_thread *thread, mx_sim_queue *queue, const char *waits_for);
void mx_sim_wake_all(mx_sim_queue *queue);

/* Lets every other warp go as far as it can. */
void mx_sim_yield(mx_sim_thread *thread);

/* Compiled kernels call these two. */
void mx_sim_execute(mx_sim_thread *thread, const mx_sim_site *site);
void mx_sim_count_iteration(mx_sim_thread *thread);

#endif
