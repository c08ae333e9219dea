/* What the loops share in which every warp both copies and multiplies. */
#ifndef MX_TEMPLATES_GEMM_LOOP_PIPELINED_H
#define MX_TEMPLATES_GEMM_LOOP_PIPELINED_H

#include "templates/gemm/lds_loads.h"

typedef struct {
    value x;
    value weights; /* panel by panel */
} pipelined_stage;

pipelined_stage pipelined_stage_at(const context *c, value index);

/* Adds up a tile's steps. It starts with an empty ring, and may leave copies under way. */
typedef void pipelined_multiplier(const context *c, const tile *t, const lds_loads *f,
                                  const variable acc[]);

/* The whole kernel. */
void emit_pipelined_tiles(const context *c, pipelined_multiplier *multiply);

#endif
