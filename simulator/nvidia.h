/* What the models of NVIDIA's instructions share. They follow the PTX ISA manual. */
#ifndef MX_SIM_NVIDIA_H
#define MX_SIM_NVIDIA_H

#include "simulator/access.h"
#include "simulator/list.h"

enum {
    MX_PTX_LANES = 32,
    MX_PTX_WARPGROUP = 4, /* warps */
    MX_PTX_BARRIERS = 16,
    MX_PTX_MBARRIERS = 256,
    MX_PTX_ACCUMULATORS = 64,
};

typedef struct {
    int arrived;  /* warps */
    int expected; /* 0 for all that have not exited */
    bool follows_previous;
    mx_sim_queue waiters;
} mx_ptx_barrier;

typedef struct {
    uint32_t address;
    int phase;
    int expected;
    int pending;
    int64_t pending_bytes;
    bool follows_previous;       /* a thread that does has arrived */
    bool phase_follows_previous; /* and the phase in which it did is complete */
    mx_sim_queue waiters;
    char description[40];
} mx_ptx_mbarrier;

/* Bytes on their way to shared memory. Those beyond `source_bytes` are zeros. */
typedef struct {
    const uint8_t *source;
    uint32_t source_bytes;
    uint32_t destination;
    uint32_t bytes;
    int64_t group; /* of cp.async */
} mx_ptx_copy;

/* Something that will signal an mbarrier when it completes. */
typedef struct {
    enum { MX_PTX_BULK_COPY, MX_PTX_TENSOR_COPY, MX_PTX_THREAD_COPIES } kind;
    mx_ptx_mbarrier *mbarrier;
    mx_sim_thread *issuer;
    mx_ptx_copy copy;
    const mx_tensor_map *map;
    int32_t corner[MX_MAX_TENSOR_RANK];
    int64_t thread_copies; /* how many the issuer had started */
} mx_ptx_signal;

/* A fragment of A, as [k][row]. */
typedef struct {
    float at[32][16];
} mx_ptx_fragment;

/* One warp's 16 rows of a wgmma accumulator. */
typedef struct {
    float (*columns)[16];
    int width;
    int pending; /* products */
    uint32_t version;
    int64_t used_at;
} mx_ptx_accumulator;

typedef struct {
    mx_ptx_fragment a;
    uint64_t b; /* its descriptor */
    int type;
    mx_ptx_accumulator *accumulator;
    int64_t group;
} mx_ptx_product;

typedef struct {
    MX_SIM_LIST(mx_ptx_copy) copies;
    int64_t copies_landed;
    int64_t copy_groups;
    uint32_t proxy_fence_at; /* by the block's clock */
} mx_ptx_thread;

typedef struct {
    int registers;              /* 0 until setmaxnreg */
    uint64_t lanes_in_cluster;  /* those that have arrived at its barrier */
    uint64_t warpgroup_history; /* a hash of what all four warps must do alike */
    MX_SIM_LIST(mx_ptx_product) products;
    int64_t products_started;
    int64_t product_groups;
    bool registers_fenced;
    mx_ptx_accumulator accumulators[MX_PTX_ACCUMULATORS];
} mx_ptx_warp;

typedef struct mx_ptx_tensor_memory mx_ptx_tensor_memory;

typedef struct {
    mx_ptx_barrier barriers[MX_PTX_BARRIERS];
    mx_ptx_mbarrier mbarriers[MX_PTX_MBARRIERS];
    int mbarrier_count;
    MX_SIM_LIST(mx_ptx_signal) signals;
    int spare_registers; /* counted for one lane of each warp */
    mx_sim_queue register_waiters;
    mx_sim_queue cluster_waiters;
    uint32_t proxy_fence_at[MX_SIM_MAX_WARPS / MX_PTX_WARPGROUP];
    bool has_launched_dependents;
    mx_ptx_tensor_memory *tensor_memory; /* NULL until it is used */
    mx_ptx_warp warps[MX_SIM_MAX_WARPS];
    mx_ptx_thread threads[MX_SIM_MAX_THREADS];
} mx_ptx_block;

static inline mx_ptx_block *mx_ptx_block_of(const mx_sim_thread *thread) {
    return thread->block->state;
}

static inline mx_ptx_warp *mx_ptx_warp_of(const mx_sim_thread *thread) {
    return &mx_ptx_block_of(thread)->warps[thread->warp->index];
}

static inline mx_ptx_thread *mx_ptx_thread_of(const mx_sim_thread *thread) {
    return &mx_ptx_block_of(thread)->threads[thread->index];
}

/* Swizzling over `span` bytes: the address bits from 7 up are xored into those from 4 up. */
static inline uint32_t mx_ptx_swizzle(uint32_t address, uint32_t span) {
    return span ? address ^ (address >> 3 & (span - 16)) : address;
}

/* nvidia.c */
void mx_ptx_do_nothing(mx_sim_thread *thread);
/* Notes an instruction that the whole warpgroup must execute, with this same operand. */
void mx_ptx_join_warpgroup(mx_sim_thread *thread, uint64_t operand);

/* nvidia_barriers.c */
extern const mx_sim_model mx_ptx_barrier_models[];
mx_ptx_mbarrier *mx_ptx_find_mbarrier(mx_sim_thread *thread, uint64_t address);
/* Counts arrivals and delivered bytes. Returns whether that completed the phase. */
bool mx_ptx_signal_mbarrier(mx_ptx_mbarrier *mbarrier, const mx_sim_thread *thread, int arrivals,
                            int64_t bytes);
/* A thread's arrivals, and the bytes that it expects. Returns the same. */
bool mx_ptx_arrive(mx_sim_thread *thread, uint64_t address, int64_t arrivals, int64_t bytes);
/* Opens a barrier that lacks only warps that have exited, if there is one. */
bool mx_ptx_open_barrier(mx_sim_block *block);

/* nvidia_cluster.c */
extern const mx_sim_model mx_ptx_cluster_models[];
bool mx_ptx_open_cluster_barrier(mx_sim_block *block);
/* Lets the thread act on the memory of another block. Returns its own, which the model puts back
 * into thread->block before it lets anything else run. */
mx_sim_block *mx_ptx_visit(mx_sim_thread *thread, uint64_t rank);

/* nvidia_copies.c */
extern const mx_sim_model mx_ptx_copy_models[];
mxjit_status mx_ptx_check_tensor_maps(const mx_launch *launch);
/* Completes the oldest copy that a thread is waiting for, if there is one. */
bool mx_ptx_land_copy(mx_sim_block *block);

/* nvidia_matrices.c */
extern const mx_sim_model mx_ptx_mma_models[];
extern const mx_sim_model mx_ptx_wgmma_models[];
/* A product or a copy that reads shared memory through the async proxy starts on a granule. */
void mx_ptx_start_async_read(mx_sim_thread *thread, uint32_t address);

/* nvidia_scaled.c */
extern const mx_sim_model mx_ptx_widening_models[];
extern const mx_sim_model mx_ptx_scaled_mma_models[];

/* nvidia_tensor_memory.c */
extern const mx_sim_model mx_ptx_tensor_memory_models[];
/* Runs what comes before the oldest commit that a thread is waiting for, if there is one. */
bool mx_ptx_finish_tensor_operations(mx_sim_block *block);
/* For the end of a block. Both take NULL, and the first returns what was left amiss. */
const char *mx_ptx_check_tensor_memory(const mx_ptx_tensor_memory *memory);
void mx_ptx_free_tensor_memory(mx_ptx_tensor_memory *memory);

#endif
