#include "runtime/workload/gaussian.h"

#include <math.h>
#include <stdlib.h>

#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/parallel.h"

enum { SAMPLES = 1 << 16, CHUNK = 1 << 12 };

/* A benchmark wants half a billion values, so they are drawn from a table. */
typedef struct {
    float normal[SAMPLES];
    uint16_t narrow[SAMPLES];
    void *values;
    int64_t count;
    uint64_t start;
    bool wide; /* 32 bits, not 16 */
} drawing;

static void draw_chunk(void *context, int64_t chunk) {
    const drawing *draw = context;
    int64_t end = mx_min((chunk + 1) * CHUNK, draw->count);
    for (int64_t i = chunk * CHUNK; i < end; i++) {
        uint64_t sample = mx_random_bits(draw->start + (uint64_t)i) % SAMPLES;
        if (draw->wide)
            ((float *)draw->values)[i] = draw->normal[sample];
        else
            ((uint16_t *)draw->values)[i] = draw->narrow[sample];
    }
}

void *mx_gaussian(mxjit_type type, int64_t count, double deviation, uint64_t seed) {
    drawing *draw = malloc(sizeof *draw);
    if (!draw)
        return NULL;
    for (uint64_t i = 0; i < SAMPLES; i++) {
        uint64_t bits = mx_random_bits(i + 1);
        double radius = deviation * sqrt(-2 * log(((double)(bits >> 32) + 0.5) * 0x1p-32));
        draw->normal[i] = (float)(radius * cos(2 * M_PI * (uint32_t)bits * 0x1p-32));
    }
    draw->wide = mxjit_type_bits(type) == 32;
    if (!draw->wide)
        (void)mxjit_host_convert(draw->narrow, type, draw->normal, MXJIT_F32, SAMPLES);
    void *values = calloc((size_t)mx_max(count, 1), draw->wide ? 4 : 2);
    draw->values = values;
    draw->count = values ? count : 0;
    draw->start = mx_random_bits(seed);
    mx_parallel_for(mx_ceil_div(draw->count, CHUNK), CHUNK, draw_chunk, draw);
    free(draw);
    return values;
}
