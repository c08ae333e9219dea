/* A ring of stages in shared memory, for the loops that give their warps different roles.
 *
 * Each stage has two mbarriers: producers complete `full`, and consumers complete `empty`. Every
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
    value phase; /* of the mbarriers: it flips with each pass round the ring */
} stage;

typedef struct {
    variable index;
    variable phase;
} ring_cursor;

/* Initializes the mbarriers for so many arrivals. It ends in a barrier for the whole block. */
void ring_open(const context *c, int producers, int consumers);

ring_cursor ring_start(const context *c);
stage await_empty_stage(const context *c, const ring_cursor *ring);
stage await_full_stage(const context *c, const ring_cursor *ring);

/* Every lane of every consumer releases a stage, by its `empty` mbarrier. Where x is multicast, the
 * stage is refilled in both blocks at once, so each warp tells the other block too. */
void release_stage(const context *c, value empty);
int release_arrivals(const context *c);

#endif
