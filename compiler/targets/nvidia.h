/* NVIDIA's instructions, one function each. The PTX ISA manual has their contracts. */
#ifndef MX_COMPILER_TARGETS_NVIDIA_H
#define MX_COMPILER_TARGETS_NVIDIA_H

#include "compiler/targets/targets.h"
#include "runtime/problem/formats.h"

extern const mx_isa mx_nvidia;

/* True in one lane of the warp. Unlike a test of the lane's index, it lets ptxas keep what follows
 * in uniform registers, where copies and products want their operands. */
value nv_elect(mx_ir *ir);

/* A place in shared memory, plus the unsigned `bytes` times the signed bytes of `strides`. */
value nv_add_dot_product(value address, value bytes, uint32_t strides);

/* A barrier for one warpgroup alone. */
void nv_sync_warpgroup(value warpgroup);

/* A barrier for the block's first `threads` threads alone. */
void nv_sync_first_threads(mx_ir *ir, int threads);

/* A warpgroup gives registers up, or takes those given up. */
void nv_shrink_registers(mx_ir *ir, int registers);
void nv_grow_registers(mx_ir *ir, int registers);

/* mbarriers, of 8 bytes in shared memory. */
enum { NV_MBARRIER_BYTES = 8 };
void nv_mbarrier_init(value barrier, int arrivals);
void nv_mbarrier_arrive(value barrier);
void nv_mbarrier_arrive_expecting(value barrier, value bytes);
void nv_mbarrier_wait(value barrier, value parity);

/* Lets TMA and wgmma see what ordinary instructions wrote to shared memory. */
void nv_fence_async_proxy(mx_ir *ir);

/* TMA. `read_once` marks the lines as the first to leave L2. A tensor copy is multicast to the same
 * place, and the same mbarrier, in each of the cluster's `blocks`. */
void nv_bulk_copy(value to, value from, int bytes, value barrier, value read_once);
void nv_tensor_copy(value to, value map, int rank, const value coordinates[], value barrier,
                    int blocks);
void nv_tensor_map_prefetch(value map);

void nv_prefetch_to_l2(value address);

/* Arrives once the thread's own asynchronous copies so far have landed. */
void nv_async_arrive(value barrier);

/* That lane's word. The whole warp takes part. */
value nv_shuffle(value word, value lane);

/* 2 or 4 matrices of 8 rows of 16 bytes. Each lane names one row, and gets a word of each. */
void nv_load_matrices(value row, int count, value words[]);

void nv_mma_m16n8k16(ir_type pair, const value weights[], const value x[], value acc[]);

/* Where a matrix lies in shared memory. The words stay apart until an instruction takes them,
 * because ptxas 13.0 can lose the upper one in 64-bit sums. */
typedef struct {
    value low;
    uint32_t high;
} nv_descriptor;

value nv_descriptor_joined(nv_descriptor descriptor);

/* Warpgroup products. x is K-major in shared memory, in rows of `swizzle` bytes. */
nv_descriptor nv_wgmma_descriptor(value x, int swizzle);
nv_descriptor nv_wgmma_advance(nv_descriptor descriptor, int bytes);
void nv_wgmma(const mx_encoding *type, int tokens, const value weights[4], nv_descriptor descriptor,
              value acc[]);
void nv_wgmma_fence(mx_ir *ir);
void nv_wgmma_commit(mx_ir *ir);
void nv_wgmma_wait(mx_ir *ir, int pending);

/* LLVM does not know that wgmma touches its registers late. This makes the values pass through
 * here, so that what computes them stays above a fence and what reads them stays below a wait. */
void nv_pin(int count, value values[]);

#endif
