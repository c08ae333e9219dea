/* The tile scheduler: which tiles a block computes, in which order, and where their operands live.
 *
 * Each block has one tile, or blocks persist and take whole tiles in waves. The tiles of a last,
 * partial wave may be shared: their steps along K are laid end to end and cut into equal runs, one
 * for each block. With few tiles that is split-K, and with many it is stream-K.
 *
 * A cluster is scheduled as one block. Its members divide each tile's steps, or take tiles side by
 * side. */
#ifndef MX_TEMPLATES_COMMON_TILE_SCHEDULER_H
#define MX_TEMPLATES_COMMON_TILE_SCHEDULER_H

#include "templates/common/placement.h"

typedef struct {
    token_tile x;
    value first_strip;
    value first_step;
    value end_step;
    value is_split;    /* other blocks have the rest of its steps */
    value split_index; /* among the shared tiles */
    value packed;      /* the weights that it multiplies */
    value is_empty;    /* only with segments: it has no elements, and its sums are void */
} tile;

typedef struct {
    const context *c;
    value token_tiles;
    value whole_tiles;
    value run_steps;
    value run_begin; /* this block's run of the shared tiles' steps */
    value run_end;
    /* Host values. */
    value clusters;
    value all_tiles; /* at most */
    value most_clusters;
} tile_scheduler;

/* Each role of a kernel goes through the same tiles with a cursor of its own. */
typedef struct {
    const tile_scheduler *scheduler;
    variable is_fresh;
    variable next_whole;
    variable next_split_step;
    variable next_entry;
} tile_cursor;

/* After pdl_begin, since it may read a list of tiles. */
tile_scheduler scheduler_open(const context *c);
tile_cursor scheduler_start(const tile_scheduler *scheduler);
value has_next_tile(const tile_cursor *cursor);
tile next_tile(const tile_cursor *cursor);

/* Ends the kernel, and sets its launch: as many blocks as have work. */
void launch_over_tiles(const tile_scheduler *scheduler, value workspace_bytes);

/* The tile of these tokens and the `across`-th tile of their weights' rows. */
void tile_place(const context *c, token_tile x, value across, tile *t);

/* The rows of a token, counted from the tile's first. */
value tile_x_row(const context *c, const tile *t, value token);
value tile_y_row(const context *c, const tile *t, value token);

/* A strip or panel of the tile. Past the weights' end the last panel repeats, and the epilogue
 * drops its accumulators. The two must agree, since a row's factor bounds its scales. */
value tile_strip(const context *c, const tile *t, value strip);
value tile_panel_address(const context *c, const tile *t, value panel);

#endif
