/* The matrix that a cast quantizes, where that is not simply x: its rows may be gathered, and it
 * may be an activation of x, or the gradient of an activation's input.
 *
 * A thread's share is one block, or with a gate's gradient two, which need the same inputs. */
#ifndef MX_TEMPLATES_QUANTIZE_CAST_SOURCE_H
#define MX_TEMPLATES_QUANTIZE_CAST_SOURCE_H

#include "templates/quantize/cast.h"

enum { MAX_SHARE_BLOCKS = 2 };

int share_blocks(const cast *k);

/* Where in its row a block of a share lies. The shares past a row's end go on in order. */
value share_block(const cast *k, value share, value which);

/* The blocks one after another, in x's type. What lies outside the matrix is zero. */
void share_read(const cast *k, value row, value share, value words[]);

#endif
