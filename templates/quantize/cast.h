/* What the kernels that read x block by block have in common.
 *
 * A thread takes a whole block, so its scale needs no word from any other thread. */
#ifndef MX_TEMPLATES_QUANTIZE_CAST_H
#define MX_TEMPLATES_QUANTIZE_CAST_H

#include "templates/common/scaled_matrix.h"
#include "templates/quantize/quantizer.h"

enum { CAST_THREADS = 256 };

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

/* Calls pdl_wait, too. */
cast cast_open(mx_ir *ir, const mx_blueprint *blueprint);

/* Sets the launch: so many blocks of CAST_THREADS threads. */
void cast_launch(const cast *k, value blocks, int shared_bytes);

/* Launches a thread for each block of a matrix with these extents on the host, in row-major order.
 * The last threads get rows past its end. */
spot cast_take_own_block(const cast *k, value rows, mx_input columns);

/* Blocks of plain floats, as so many words and as f32 values. Outside the matrix cast_load_x
 * reads the nearest block instead, which spares a branch. */
int cast_block_words(const cast *k, mxjit_type type);
void cast_load_block(const cast *k, mx_input data, mx_input stride, spot at, value words[]);
void cast_load_x(const cast *k, spot at, value words[]);
void cast_widen_x(const cast *k, const value words[], value values[]);
void cast_narrow(mxjit_type type, int count, const value values[], value words[]);
void cast_store_y(const cast *k, spot at, const value values[]);

/* Loads a block of codes, and multiplies them by its scale. */
void cast_decode_block(const cast *k, const mx_part_inputs inputs[MX_PARTS], spot at,
                       value values[]);

/* Stores a block's codes and its scale. Padding gets zeros, and so do the codes under a void
 * scale. */
void cast_quantize_block(const cast *k, const quantizer *q, bool columnwise, spot at,
                         value values[]);

/* A block of x as packed codes, whether it comes so or as floats. Returns its scale. */
value cast_read_codes(const cast *k, spot at, value words[]);

/* A block of x as f32 values, whether it comes as floats or as codes. */
void cast_read_x(const cast *k, spot at, value values[]);

#endif
