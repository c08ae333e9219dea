/* NVIDIA's clusters: a few blocks that run at the same time, and reach each other's shared memory.
 * A block may be reached only after it has arrived, and until it exits. */
#ifndef MX_COMPILER_TARGETS_NVIDIA_CLUSTER_H
#define MX_COMPILER_TARGETS_NVIDIA_CLUSTER_H

#include "compiler/ir/ir.h"

/* Every thread arrives, and so shows the cluster the mbarriers that it has set up. */
void nv_cluster_arrive(mx_ir *ir);

/* Precedes reaching into another block, and takes a whole warp: a lone lane would wait for the
 * others. Under racecheck it also lasts until every other thread has called it or has exited. */
void nv_cluster_wait(mx_ir *ir);

/* The same place in the shared memory of the block with that rank. */
value nv_mapa(value shared, value rank);

void nv_mbarrier_arrive_remote(value barrier);

/* Stores four floats in another block, and counts their bytes at an mbarrier there. */
void nv_st_async(value to, const value values[4], value barrier);

/* Waits for an mbarrier of the block's own, and then sees what was sent to it. */
void nv_await_st_async(value barrier);

#endif
