/* Checking a quantize or dequantize kernel, which must give the very bytes that the host does; or
 * with an activation, nearly all the same numbers. */
#ifndef MX_RUNTIME_WORKLOAD_CAST_CHECK_H
#define MX_RUNTIME_WORKLOAD_CAST_CHECK_H

#include "mxjit.h"

/* On random values, with up to a few dozen of the rows. */
mxjit_status mx_check_cast(const mxjit_plan *plan, int64_t rows);

#endif
