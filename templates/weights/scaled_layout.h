/* Where codes and scales lie in a chunk, for an instruction that takes them as they are. The
 * context's packing, and its instruction, are those of the weights or those of x. */
#ifndef MX_TEMPLATES_WEIGHTS_SCALED_LAYOUT_H
#define MX_TEMPLATES_WEIGHTS_SCALED_LAYOUT_H

#include "templates/common/context.h"

enum { SCALED_RUN = 64, MAX_CHUNK_STEPS = 2 };
enum { SCALED_RUN_WORDS = SCALED_RUN / 4, SCALED_RUN_SPANS = SCALED_RUN / MX_MIN_BLOCK };

int code_words(const context *c, int codes);

/* The instruction's scales have no sign, so that goes into the codes, which have 4 bits. */
value fold_sign(const context *c, value scale, int count, value words[]);

/* Stores `count` codes of a row, from a multiple of that on, and a scale for each span of them.
 * The weights come SCALED_RUN at a time, and x in whole spans up to that. */
void store_run(const context *c, value panels, value row, value first_k, int count, value words[],
               const value scales[]);

/* Its inverse, for the weights. */
void load_run(const context *c, value panels, value row, value first_k,
              value words[SCALED_RUN_WORDS], value scales[SCALED_RUN_SPANS]);

/* A lane's share of a strip in a stage, for each instruction along its index-th chunk. */
void load_operands(const context *c, value panels, value strip, int index,
                   mx_scaled_operand operands[MAX_CHUNK_STEPS]);

/* With MX_IN_LANES, a strip's codes alone; and from the chunk `at`, one word with the scales of
 * four strips, if its panel has whole quads of them. */
void load_lane_codes(const context *c, value panels, value strip, int index, value words[]);
value load_quad_scales(const context *c, value at, int quad);

#endif
