/* Bringing x into shared memory, a chunk of a tile's tokens at a time.
 *
 * There it is K-major in boxes `swizzle` bytes wide, with the XOR pattern that TMA writes and that
 * wgmma reads. Whatever lies past K is zero; past a tile's tokens it may be anything. */
#ifndef MX_TEMPLATES_GEMM_X_LOADER_H
#define MX_TEMPLATES_GEMM_X_LOADER_H

#include "templates/common/tile_scheduler.h"
#include "templates/gemm/copy.h"

/* Where byte `k_byte` of a token's row lies in a chunk. */
value x_offset(const context *c, value token, value k_byte);

/* Copies one chunk with so many threads, of which this is `member`. Aligned rows are copied
 * asynchronously, and belong to the threads' next group of copies. */
void x_copy_chunk(const context *c, const tile *t, value chunk_index, value to, value member,
                  int threads);

/* The same with the whole block. What goes through registers is left in `staged`. */
void x_start_chunk(const context *c, const tile *t, value chunk_index, value to,
                   register_staging *staged);

/* A group of tokens from a chunk, as the operands of its instructions, one after another. */
void x_read_group(const context *c, value chunk, int group, value operands[]);

/* How the producers of a pipeline fill a stage with x, and signal its mbarrier. */
typedef struct x_loader x_loader;
struct x_loader {
    const context *c;
    int threads;            /* each arrives once */
    bool needs_proxy_fence; /* consumers must fence before wgmma reads the stage */
    value map;
    /* Before a tile's first fill, and after pdl_wait. May be NULL. */
    void (*begin_tile)(const x_loader *loader, const tile *t);
    /* chunk_indices[i] goes to the stage's i-th chunk. */
    void (*fill)(const x_loader *loader, const tile *t, const value chunk_indices[], value stage,
                 value barrier);
};

x_loader x_loader_open(const context *c);

#endif
