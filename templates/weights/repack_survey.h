/* The first half of a repack for a decoder. A block takes one strip, reads all of it, and chooses
 * each row's factor from the row's scales. */
#ifndef MX_TEMPLATES_WEIGHTS_REPACK_SURVEY_H
#define MX_TEMPLATES_WEIGHTS_REPACK_SURVEY_H

#include "templates/weights/chunk.h"
#include "templates/weights/repack_source.h"

enum { MOST_WARPS = 32 };

/* Sets the launch, and gives the block's strip. */
source repack_open(const context *c, int warps);
strip_address repack_destination(const context *c);

/* Stores the factors, and returns whether the strip needs the exact path. */
value repack_survey(const context *c, const source *s);

/* The level of a row's factor, which brings its highest scale to the top of the window. */
value row_shift(const context *c, value row);

/* The level of a row's largest scale, as far as the FP8 path follows it down. Only the scale of
 * zeros can exceed it. */
value row_top(const context *c, value row);

value level_shifted(value level, value shift);

#endif
