/* Placements: how an op's rows are cut into token tiles, and where a tile's rows live. This is all
 * that the main loops know of the difference between a GEMM, a batch and a layer of experts. */
#ifndef MX_TEMPLATES_COMMON_PLACEMENT_H
#define MX_TEMPLATES_COMMON_PLACEMENT_H

#include "templates/common/context.h"

/* Up to tile_m rows of x that are multiplied by the same weights. */
typedef struct {
    value group;
    value first_token;
    value tokens;   /* those that exist */
    value is_alone; /* no other token tile has these weights */
    value segment;  /* of K, if the problem has segments */
} token_tile;

typedef struct {
    /* A bound on the count of tiles: a host value, which never falls as M rises. */
    value (*most_tiles)(const context *c);
    /* A host value, or a device value if the tiles were listed on the device. */
    value (*count_tiles)(const context *c);
    /* In any one tile: a host value, or a literal. */
    value (*most_tokens)(const context *c);
    /* Loads the 64 bits that describe a listed tile. NULL if tiles are not listed. It stands apart
     * from find_tile so that a kernel can ask for the next tile while it works on this one. */
    value (*read_entry)(const context *c, value index);
    token_tile (*find_tile)(const context *c, value index, value entry);
    /* `token` counts from the tile's first. */
    value (*x_row)(const context *c, const token_tile *t, value token);
    value (*y_row)(const context *c, const token_tile *t, value token);
} placement;

const placement *placement_of(const context *c);

/* read_entry and find_tile at once. */
token_tile find_token_tile(const context *c, value index);

/* How many tiles M rows fill, as a host value. */
value tiles_in_m(const context *c);

/* The rows of the weights that a cluster takes at once, and how many such tiles a matrix has. */
int cluster_rows(const context *c);
int row_tiles(const context *c);

/* The clusters that run at once, as a host value. */
value resident_clusters(const context *c);

/* A pair is an index into the top-k ids and weights. This gives the local experts of some pairs,
 * and for a pair that has none, the count of experts or more. */
enum { MAX_PAIRS_AT_ONCE = 16 };
void experts_of_pairs(const context *c, int count, const value pairs[], value experts[]);

/* On the FP8 path, each row of y has a factor. */
value token_factor_address(const context *c, const token_tile *t, value token);

/* The pair that a token of a gathered tile stands for. */
value routed_pair(const context *c, const token_tile *t, value token);

/* With MXJIT_PROBLEM_WEIGHT_ON_INPUT, scales elements of such a token, and rounds them to x's
 * type. */
void weigh_input(const context *c, const token_tile *t, value token, int count, value elements[]);

/* A tile list is in the workspace: the count of tiles, and after it the tiles. */
enum { MX_LISTED_TILE_BYTES = 8 };
void list_tile_count(value list, value count);
void list_tile(value list, value index, const token_tile *t);

/* Where a row of the packed weights was stored. Packed, each gate row is followed by its up row. */
value stored_row(const context *c, value packed_row);

#endif
