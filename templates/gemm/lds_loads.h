/* Direct-to-LDS loads, which fill the pipelined loop's stages on targets where a warp can copy
 * straight to shared memory.
 *
 * Such a copy puts its lanes' pieces side by side, so each lane works back from its place in the
 * stage to its source. That is done once for a tile, and a step only adds an offset. */
#ifndef MX_TEMPLATES_GEMM_LDS_LOADS_H
#define MX_TEMPLATES_GEMM_LDS_LOADS_H

#include "templates/common/tile_scheduler.h"

/* A tile's rows of something packed. */
typedef struct {
    const mx_packing *packing;
    int rows;
    value (*panel_address)(const context *c, const tile *t, value panel);
    int stage_offset;
} panels;

/* One of a thread's pieces of every stage. */
typedef struct {
    value to; /* its warp's first piece, counted from the stage's start */
    value is_wanted;
    value base;
    value offset; /* from `base` to its source in K's first chunk */
    bool is_near; /* the warp shares the base, and offsets fit 32 bits */
    value chunk;  /* which of a step's it lies in */
    int chunk_bytes;
} lds_load;

/* Starts zeroed. */
typedef struct {
    int count;
    int certain; /* those that every warp wants */
    lds_load items[MX_MAX_THREAD_PIECES];
} lds_loads;

void lds_plan_panels(const context *c, const tile *t, panels what, lds_loads *f);

/* Rows of x, laid out as in x_loader.h. They are aligned, and a whole number of chunks long. */
void lds_plan_x(const context *c, const tile *t, lds_loads *f);

/* These copies cannot bring zeros. In the place of a chunk past the end of K comes the last one. */
void lds_loads_start(const context *c, const lds_loads *f, value step, value stage);
void lds_load_start(const context *c, const lds_load *own, value step, value stage);

/* A barrier for the block, once the copies of at most so many steps are still under way. */
void lds_loads_await(const context *c, const lds_loads *f, int pending);

#endif
