/* Seeded Gaussian data, and weights quantized from it. */
#include "cli/data.h"

#include <math.h>
#include <stdlib.h>

#include "cli/console.h"
#include "mxjit_host.h"
#include "runtime/arithmetic.h"
#include "runtime/host/parallel.h"

enum { SAMPLES = 1 << 16, CHUNK = 1 << 12 };

/* The output of SplitMix64 at `position`. */
static uint64_t random_bits(uint64_t position) {
    uint64_t z = position * 0x9E3779B97F4A7C15;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
}

/* A benchmark wants half a billion values, so they are drawn from a table. */
static void *make_samples(mxjit_type type) {
    float *normal = cli_allocate(SAMPLES, sizeof *normal);
    for (uint64_t i = 0; i < SAMPLES; i++) {
        uint64_t bits = random_bits(i + 1);
        double radius = sqrt(-2 * log(((double)(bits >> 32) + 0.5) * 0x1p-32));
        normal[i] = (float)(radius * cos(2 * M_PI * (uint32_t)bits * 0x1p-32));
    }
    void *samples = cli_allocate(SAMPLES, cli_bytes(type, 1));
    cli_must(mxjit_host_convert(samples, type, normal, MXJIT_F32, SAMPLES));
    free(normal);
    return samples;
}

typedef struct {
    void *samples;
    void *values;
    int64_t count;
    uint64_t start;
    bool wide; /* 32 bits, not 16 */
} drawing;

static void draw_chunk(void *context, int64_t chunk) {
    const drawing draw = *(drawing *)context;
    int64_t end = mx_min((chunk + 1) * CHUNK, draw.count);
    for (int64_t i = chunk * CHUNK; i < end; i++) {
        uint64_t sample = random_bits(draw.start + (uint64_t)i) % SAMPLES;
        if (draw.wide)
            ((float *)draw.values)[i] = ((float *)draw.samples)[sample];
        else
            ((uint16_t *)draw.values)[i] = ((uint16_t *)draw.samples)[sample];
    }
}

void *cli_gaussian(mxjit_type type, int64_t count, int64_t seed, cli_sequence sequence) {
    drawing draw = {.samples = make_samples(type),
                    .values = cli_allocate((size_t)count, cli_bytes(type, 1)),
                    .count = count,
                    .start = random_bits(random_bits((uint64_t)seed + 1) + sequence),
                    .wide = mxjit_type_bits(type) == 32};
    mx_parallel_for(mx_ceil_div(count, CHUNK), CHUNK, draw_chunk, &draw);
    free(draw.samples);
    return draw.values;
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
