/* The x loader for an x that is packed (templates/quantize/packed_x.h): one thread, and the copy
 * engine. */
#ifndef MX_TEMPLATES_GEMM_PACKED_X_LOADER_H
#define MX_TEMPLATES_GEMM_PACKED_X_LOADER_H

#include "templates/gemm/x_loader.h"

/* The steps must divide the chunks evenly. */
x_loader packed_x_loader_open(const context *c);

#endif
