/* Placements: how an op's rows are cut into token tiles, and where a tile's rows live. This is all
 * that the main loops know of the difference between a GEMM, a batch and a layer of experts. */
#ifndef MX_TEMPLATES_COMMON_PLACEMENT_H
#define MX_TEMPLATES_COMMON_PLACEMENT_H

#include "templates/common/context.h"

/* Up to tile_m rows of x that meet the same weights. */
typedef struct {
    value group;
    value first_token;
    value tokens;   /* those that exist */
    value is_alone; /* no other token tile has these weights */
} token_tile;

typedef struct {
    /* A host value, which never falls as M rises. */
    value (*most_tiles)(const context *c);
    /* The same, or a device value if the tiles were listed on the device. */
    value (*count_tiles)(const context *c);
    /* In any one tile: a host value, or a literal. */
    value (*most_tokens)(const context *c);
    token_tile (*find_tile)(const context *c, value index);
    /* `token` counts from the tile's first. */
    value (*x_row)(const context *c, const token_tile *t, value token);
    value (*y_row)(const context *c, const token_tile *t, value token);
} placement;

const placement *placement_of(const context *c);

/* How many tiles M rows fill, as a host value. */
value tiles_in_m(const context *c);

/* For MXJIT_MOE: the index into the top-k ids and weights that a token of the tile stands for. */
value routed_pair(const context *c, const token_tile *t, value token);

/* A tile list is in the workspace: the count of tiles, and after it the tiles. */
enum { MX_LISTED_TILE_BYTES = 16 };
void list_tile_count(value list, value count);
void list_tile(value list, value index, const token_tile *t);

/* Where a row of the packed weights was stored. Packed, each gate row is followed by its up row. */
value stored_row(const context *c, value packed_row);

#endif
