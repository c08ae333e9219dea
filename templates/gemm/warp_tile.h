/* A warp's part of a tile, in the loops that give each warp strips of its own and every token. */
#ifndef MX_TEMPLATES_GEMM_WARP_TILE_H
#define MX_TEMPLATES_GEMM_WARP_TILE_H

#include "templates/gemm/epilogue.h"

/* The warp's index-th strip, counted from the tile's first. Warps that outnumber the strips
 * go round them again. */
value own_strip(const context *c, int index);

/* Accumulators go strip by strip, and within a strip by group of tokens. They start at zero. */
void declare_acc(const context *c, variable acc[]);
void read_acc(const context *c, const variable acc[], int strip, value values[]);

/* accumulators += weights . x, for one strip, one group of tokens and one chunk. */
void multiply_chunk(const context *c, const value weights[], const value x[], const variable acc[],
                    int strip, int group);

/* One of the tile's strips as MX_CHUNK_OPERANDS words, for the index-th chunk of a stage. */
void decode_staged_chunk(const context *c, value weights, value strip, int index, value operands[]);

/* All the warp's strips by at least the tile's first `tokens`, for the index-th chunk of a stage.
 * The weights are decoded, unless the instruction takes codes and scales as they are. */
void multiply_staged_chunk(const context *c, value weights, value x, int index, value tokens,
                           const variable acc[]);

void warp_tile_load_terms(const context *c, const tile *t, strip_terms terms[]);

/* Adds what other blocks have summed, if that falls to this warp, and then stores y. */
void warp_tile_finish(const tile_scheduler *scheduler, const tile *t, const strip_terms terms[],
                      const variable acc[]);

#endif
