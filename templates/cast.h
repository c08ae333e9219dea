/* What the kernels that read x block by block have in common. */
#ifndef MX_CAST_H
#define MX_CAST_H

#include "templates/context.h"

typedef struct {
    context c;
    const mxjit_problem *problem;
    const mx_format *format;
    int block;       /* the elements that a thread takes */
    int scale_block; /* and those that share a scale, which in decoding may be more */
    value rows;
    value columns;
} cast;

/* A block: its row, and its index in that row. */
typedef struct {
    value row;
    value block;
} spot;

/* Waits for the predecessor, too. */
cast cast_open(mx_ir *ir, const mx_blueprint *blueprint);

/* Launches a thread for each block of a matrix whose extents are these inputs, in row-major order.
 * The last threads get rows past its end. */
spot cast_take_own_block(const cast *k, mx_input rows, mx_input columns);

/* A block of x as packed codes, whether it comes so or as floats. Returns its scale. */
value cast_read_codes(const cast *k, spot at, value words[]);

/* A block of x as f32 values, whether it comes as floats or as codes. */
void cast_read_x(const cast *k, spot at, value values[]);

#endif
