/* What only gfx950's weight-only kernels have: loads straight to LDS, conversions, a deeper
 * MFMA. */
#include <math.h>

#include "tests/ops/product.h"

static product open_on_cdna4(mxjit_problem problem, int64_t m, const char *config) {
    problem.y = MXJIT_F32;
    product_spec spec = {.problem = problem, .m = m, .config = config, .exact_sizes = true};
    return product_open_on(device_for("gfx950"), spec);
}

/* No tile_k divides its K, and the last K cuts a chunk, so that x goes through registers. */
static const struct {
    mxjit_problem problem;
    const char *config;
} cases[] = {
    {{.weights = MXJIT_MXFP4, .x = MXJIT_F16, .n = 200, .k = 704},
     "{loop='pipelined', tile_m=48, tile_n=128, tile_k=192, warps=2, stages=3, swizzle=32}"},
    {{.weights = MXJIT_MXFP8_E5M2, .block = 64, .n = 72, .k = 576},
     "{loop='pipelined', tile_m=16, tile_n=64, tile_k=128, warps=1, stages=5, swizzle=64, "
     "split_k=2}"},
    {{.weights = MXJIT_NVFP4, .n = 136, .k = 64},
     "{loop='pipelined', tile_m=32, tile_n=128, tile_k=128, warps=4, stages=2}"},
    {{.weights = MXJIT_MXFP8_E4M3, .block = 16, .n = 136, .k = 400},
     "{loop='pipelined', tile_m=16, tile_n=128, tile_k=128, warps=4, stages=4}"},
};

/* The last chunk stands in for those past K, and an infinity in it must count once. The scales of
 * one strip spread too far for any decoder. */
LOOP_TEST(ragged_steps_and_the_exact_path_are_right, MX_COUNT(cases)) {
    enum { M = 21, WIDE_ROW = 37 };
    product p = open_on_cdna4(cases[_i].problem, M, cases[_i].config);
    product_set_x(&p, 2, cases[_i].problem.k - 1, INFINITY);
    *buffer_at(&p.scales, WIDE_ROW, 0) = 1;
    product_run(&p, M);
    product_close(&p);
}
