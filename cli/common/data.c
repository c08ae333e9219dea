/* Seeded Gaussian data, and weights quantized from it. */
#include "cli/common/data.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cli/common/console.h"
#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "runtime/workload/gaussian.h"

void *cli_gaussian(mxjit_type type, int64_t count, int64_t seed, cli_sequence sequence) {
    void *values = mx_gaussian(type, count, 1, mx_random_bits((uint64_t)seed + 1) + sequence);
    if (!values)
        cli_fail("out of memory for %" PRId64 " random values", count);
    return values;
}

bool cli_has_float_scales(mxjit_type format) {
    /* The quantizer proposes a global scale other than 1 only for such formats. */
    static const float block[128] = {1};
    mxjit_quantize_args args = {.size = sizeof args,
                                .format = format,
                                .values_type = MXJIT_F32,
                                .rows = 1,
                                .columns = MX_COUNT(block),
                                .values = block};
    float global_scale;
    cli_must(mxjit_host_global_scale(&args, &global_scale));
    return global_scale != 1;
}

cli_quantized cli_quantize(const mxjit_problem *problem, const void *values) {
    int64_t count = problem->n * problem->k;
    cli_quantized weights = {.codes = cli_allocate(cli_bytes(problem->weights, count), 1),
                             .scales = cli_allocate((size_t)(count / problem->block), 1),
                             .global_scale = 1};
    mxjit_quantize_args args = {.size = sizeof args,
                                .format = problem->weights,
                                .block = problem->block,
                                .values_type = MXJIT_BF16,
                                .rows = problem->n,
                                .columns = problem->k,
                                .values = values,
                                .codes = weights.codes,
                                .scales = weights.scales};
    if (problem->global_scale && cli_has_float_scales(problem->weights)) {
        cli_must(mxjit_host_global_scale(&args, &weights.global_scale));
        args.global_scale = &weights.global_scale;
    }
    cli_must(mxjit_host_quantize(&args));
    return weights;
}
