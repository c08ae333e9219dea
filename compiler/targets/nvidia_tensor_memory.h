/* The tcgen05 instructions of sm_100a: tensor memory, and the products into it. */
#ifndef MX_COMPILER_TARGETS_NVIDIA_TENSOR_MEMORY_H
#define MX_COMPILER_TARGETS_NVIDIA_TENSOR_MEMORY_H

#include "compiler/targets/nvidia.h"

/* Tensor memory has 128 lanes of 32-bit columns. An address is the lane times NV_TENSOR_LANE, plus
 * the column. A warp can reach only the quarter of the lanes that goes with its number. */
enum {
    NV_TENSOR_LANES = 128,
    NV_TENSOR_LANE = 1 << 16,
    NV_TENSOR_QUARTERS = 4,
    NV_FEWEST_COLUMNS = 32,
};

/* A scale tile has a word of scales for each of 128 rows. That of row r lies at byte
 * 16 (r % 32) + 4 (r / 32), and goes to column r / 32. */
enum { NV_SCALE_TILE_BYTES = 512, NV_SCALE_TILE_COLUMNS = 4 };

/* For a whole warp. `columns` is a power of two. The address goes to a word of shared memory. */
void nv_tensor_allocate(value word, int columns);
void nv_tensor_free(value address, int columns);

/* These go around any barrier by which tensor memory changes hands. */
void nv_tensor_fence_before(mx_ir *ir);
void nv_tensor_fence_after(mx_ir *ir);

typedef struct {
    const mx_encoding *element;
    value codes;  /* in shared memory: rows of 128 bytes, swizzled */
    value scales; /* in tensor memory: for each word of a row's scales, the tiles of all the rows */
    int rows;
} nv_tensor_operand;

/* One thread starts these. A product follows its earlier copies, and its earlier products into the
 * same accumulators; a copy follows nothing. A product takes the `step`-th 32 bytes of the rows. A
 * commit arrives at the mbarrier once all that came before it is complete. */
void nv_tensor_copy_scales(value to, value tile);
void nv_tensor_mma(const mx_mma *mma, const nv_tensor_operand *weights, const nv_tensor_operand *x,
                   int step, value acc, value accumulates);
void nv_tensor_commit(value barrier);

/* 16-bit weights lie in tensor memory with a row in each lane, and a pair of k in each column. With
 * them a product takes 16 k, and a multiple of NV_TENSOR_TOKENS tokens. */
enum { NV_TENSOR_TOKENS = 16, NV_OPERAND_COLUMNS = 8 };

/* A product as above, of such weights and of x as wgmma takes it. */
void nv_tensor_mma_halves(ir_type pair, value weights, nv_descriptor x, value tokens, value acc,
                          value accumulates);

/* Starts to store the weights of 1, 2 or 4 mma.sync, one after another along k, to 16 lanes. */
enum { NV_MOST_STORED = 4 };
void nv_tensor_store(value address, int instructions, const value weights[]);
void nv_tensor_await_stores(mx_ir *ir);

/* Loads 16 lanes as the accumulators of so many mma.sync side by side, and waits for them. */
void nv_tensor_load(value address, int groups, value acc[]);

#endif
