/* A ring of stages in shared memory, for the loops that give their warps different roles.
 *
 * Each stage has two barriers: producers complete `full`, and consumers complete `empty`. Every
 * role goes round with a cursor of its own. */
#ifndef MX_TEMPLATES_GEMM_RING_H
#define MX_TEMPLATES_GEMM_RING_H

#include "templates/common/context.h"

typedef struct {
    value index;
    value x;
    value weights; /* panel by panel */
    value full;
    value empty;
    value phase; /* the parity of the passes round the ring so far */
} stage;

typedef struct {
    variable index;
    variable phase;
} ring_cursor;

/* The whole block sets the barriers up, for so many arrivals at each, and meets. */
void ring_open(const context *c, int producers, int consumers);

ring_cursor ring_start(const context *c);
stage await_empty_stage(const context *c, const ring_cursor *ring);
stage await_full_stage(const context *c, const ring_cursor *ring);

/* Every lane of every consumer releases a stage, by its `empty` barrier. Where blocks share x, the
 * stage is refilled in both at once, so each warp tells the other block too. */
void release_stage(const context *c, value empty);
int release_arrivals(const context *c);

#endif
