/* For the checker: the operands that the FP8 path really multiplies (docs/fp8.md). */
#ifndef MX_RUNTIME_REFERENCE_FOLDING_H
#define MX_RUNTIME_REFERENCE_FOLDING_H

#include "runtime/host/matrix.h"

/* Rounds dense bf16 rows to E4M3 times a power of two for each row, in place. */
void mx_fold_x(uint16_t *x, int64_t rows, int64_t columns);

/* Points `weights` at a copy in which no scale lies far below its row's highest. The caller frees
 * `copy`, after a failure too. */
mxjit_status mx_fold_weights(mx_scaled_matrix *weights, void **copy);

#endif
