/* Random operands for a cast that gathers or activates, and the matrix that they stand for. */
#ifndef MX_RUNTIME_WORKLOAD_CAST_SOURCE_H
#define MX_RUNTIME_WORKLOAD_CAST_SOURCE_H

#include "mxjit_quantize.h"
#include "runtime/problem/formats.h"

enum { MX_CAST_ROWS = 70, MX_CAST_COLUMNS = 384 };
enum { MX_CAST_SHARES = MX_CAST_ROWS * MX_CAST_COLUMNS / MX_MIN_BLOCK };

/* Laid out alike on the host and on a device. The first two have room for any type. */
typedef struct {
    float values[MX_CAST_ROWS * 2 * MX_CAST_COLUMNS];
    float gradient[MX_CAST_ROWS * MX_CAST_COLUMNS];
    int32_t row_indices[MX_CAST_ROWS];
    float row_weights[MX_CAST_ROWS];
    float row_weight_gradients[MX_CAST_SHARES];
} mx_cast_source;

/* Draws the operands. From them, in fp64, come the matrix, with the values' type, and any
 * row_weight_gradients. */
mxjit_status mx_cast_source_draw(const mxjit_problem *problem, mx_cast_source *source,
                                 void *matrix);

/* Points the arguments at as much of it as the problem takes. */
void mx_cast_source_use(const mxjit_problem *problem, mx_cast_source *source,
                        mxjit_quantize_args *args);

#endif
