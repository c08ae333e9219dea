#include "runtime/reference/acts.h"

#include <stdlib.h>

#include "runtime/base/status.h"
#include "runtime/problem/acts.h"

static mxjit_status quantize_and_decode(const mxjit_problem *problem, const mxjit_check_args *args,
                                        mxjit_dequantize_args decode) {
    size_t count = (size_t)(args->m * problem->k);
    uint8_t *bytes = malloc(count + count / problem->acts_block);
    if (!bytes)
        return MX_OUT_OF_MEMORY();
    mxjit_status status = mxjit_host_quantize(&(mxjit_quantize_args){
        .size = sizeof(mxjit_quantize_args),
        .format = problem->acts,
        .block = problem->acts_block,
        .scale_rule = problem->scale_rule,
        .values_type = problem->x,
        .rows = args->m,
        .columns = problem->k,
        .values = args->x,
        .values_stride = args->x_stride,
        .global_scale = args->x_global_scale,
        .flags = MXJIT_QUANTIZE_AS_ACTS,
        .codes = bytes,
        .scales = bytes + count,
    });
    decode.codes = bytes;
    decode.scales = bytes + count;
    if (status == MXJIT_OK)
        status = mxjit_host_dequantize(&decode);
    free(bytes);
    return status;
}

mxjit_status mx_host_round_x(const mxjit_problem *problem, const mxjit_check_args *args,
                             void **rounded) {
    *rounded = malloc((size_t)(args->m * problem->k) * sizeof(uint16_t));
    if (!*rounded)
        return MX_OUT_OF_MEMORY();
    mxjit_dequantize_args decode = {.size = sizeof decode,
                                    .format = problem->acts,
                                    .block = problem->acts_block,
                                    .rows = args->m,
                                    .columns = problem->k,
                                    .values_type = MXJIT_BF16,
                                    .values = *rounded};
    if (!mx_x_is_codes(problem))
        return quantize_and_decode(problem, args, decode);
    decode.codes = args->x;
    decode.codes_stride = args->x_stride;
    decode.scales = args->x_scales;
    decode.scales_stride = args->x_scales_stride;
    return mxjit_host_dequantize(&decode);
}
