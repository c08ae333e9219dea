/* Copying the chunks of an operand that is packed in rows (MX_IN_ROWS) into a stage.
 *
 * There each row has 128 bytes, swizzled, and the chunk's tiles of scales follow the rows. */
#ifndef MX_TEMPLATES_GEMM_ROW_COPIES_H
#define MX_TEMPLATES_GEMM_ROW_COPIES_H

#include "templates/common/context.h"

/* The tensor map for so many chunks, one after another. The count is a host value. */
value map_of_rows(const context *c, const mx_packing *p, mx_input operand, value chunks);

/* Arrives at the barrier, and starts the copies that will complete it. */
void copy_rows(const context *c, const mx_packing *p, mx_input operand, value map,
               value chunk_index, value to, value barrier);

#endif
