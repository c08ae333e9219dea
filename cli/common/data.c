/* Seeded Gaussian data. */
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
