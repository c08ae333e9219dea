/* Seeded Gaussian data. Memory here is for free(). */
#ifndef MX_CLI_COMMON_DATA_H
#define MX_CLI_COMMON_DATA_H

#include <stdbool.h>

#include "mxjit.h"

/* One seed gives each of these an unrelated sequence. */
typedef enum { CLI_X, CLI_WEIGHTS } cli_sequence;

/* Standard normal values of a plain float type. They do not depend on the number of cores. */
void *cli_gaussian(mxjit_type type, int64_t count, int64_t seed, cli_sequence sequence);

/* An NVFP4 global scale that is calibrated for such values: 6 sigma become 6 * 448. */
#define CLI_GAUSSIAN_GLOBAL_SCALE (1.0F / 448)

/* Whether block scales are small floats, which need a global scale, and not powers of two. */
bool cli_has_float_scales(mxjit_type format);

static inline size_t cli_bytes(mxjit_type type, int64_t count) {
    return (size_t)count * (size_t)mxjit_type_bits(type) / 8;
}

#endif
