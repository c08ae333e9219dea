/* Quantizing a tensor of the conformance vectors. */
#ifndef MX_TEST_VECTORS_H
#define MX_TEST_VECTORS_H

#include <string.h>

#include "mxjit_files.h"
#include "mxjit_quantize.h"

/* The caller adds the places for the results. */
static inline mxjit_quantize_args args_for_vector(mxjit_tensor x, mxjit_type format) {
    return (mxjit_quantize_args){
        .size = sizeof(mxjit_quantize_args),
        .format = format,
        .values_type = strcmp(x.dtype, "F32") == 0 ? MXJIT_F32 : MXJIT_BF16,
        .rows = x.shape[0],
        .columns = x.shape[1],
        .values = x.data,
    };
}

#endif
