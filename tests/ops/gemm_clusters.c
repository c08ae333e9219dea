/* The corners of Hopper's clusters that random problems seldom reach. */
#include "tests/ops/product.h"

static const struct {
    const char *fields;
    int64_t m, n, k;
    int compute_units;
} corners[] = {
    /* The last pair's second tile lies wholly past N, though N is whole tiles. */
    {"warps=4, cluster_n=2", 9, 192, 256, 0},
    /* Fewer units than a pair has blocks, and an odd count with a shared last wave. */
    {"warps=4, cluster_n=2", 20, 200, 192, 1},
    {"warps=4, cluster_n=2, split_k=4", 40, 320, 448, 5},
    /* Fewer steps than stages; and a last step that moves back, in three chunks for two blocks. */
    {"warps=4, cluster_n=2, stages=4", 9, 128, 64, 0},
    {"warps=4, cluster_n=2, tile_k=192, lookahead=1", 20, 256, 416, 2},
    /* k-slices within a cluster of either kind. */
    {"warps=8, tile_k=128, cluster_n=2", 20, 136, 416, 2},
    {"warps=8, tile_k=128, blocks=0, cluster_k=4", 20, 72, 608, 0},
    /* One step for each block, and threads that load x behind a lookahead. */
    {"warps=4, blocks=0, cluster_k=4", 9, 64, 256, 0},
    {"warps=4, blocks=0, cluster_k=2, loader='threads', lookahead=1", 9, 72, 416, 0},
    /* Lower tiles that fill the GPU, and a GPU with room for no cluster at all. */
    {"warps=4, blocks=0, cluster_k=2, min_tile_m=8, m_step=8", 37, 64, 416, 15},
    {"warps=4, blocks=0, cluster_k=4, min_tile_m=8, m_step=8", 37, 72, 416, 3},
};

LOOP_TEST(a_corner_agrees_with_the_reference, MX_COUNT(corners)) {
    if (!has_specialized_loop())
        test_skip("needs sm_90a");
    product p = product_open((product_spec){
        .problem = {.weights = MXJIT_MXFP4, .n = corners[_i].n, .k = corners[_i].k},
        .m = corners[_i].m,
        .config = test_format("{loop='specialized', tile_m=16, tile_n=64, stages=2, %s}",
                              corners[_i].fields),
        .compute_units = corners[_i].compute_units,
    });
    product_run(&p, p.spec.m);

    /* A tiny scale beside the others sends its strip down the exact path. */
    for (int64_t row = 0; row < p.scales.rows; row += 48)
        *buffer_at(&p.scales, row, 1) = 1;
    p.spec.launch_flags = MXJIT_LAUNCH_CONSTANT_WEIGHTS;
    product_run(&p, p.spec.m);
    product_close(&p);
}

TEST(every_block_needs_a_step_of_k) {
    if (!has_specialized_loop())
        test_skip("needs sm_90a");
    product_spec spec = usual_spec(
        "{loop='specialized', tile_m=16, tile_n=64, tile_k=128, warps=4, stages=2, blocks=0, "
        "cluster_k=4}",
        9);
    mxjit_plan *plan;
    ASSERT_REFUSED(plan_spec(shared_device(0), spec, &plan), MXJIT_BAD_SCHEDULE, "only 3 steps");
}
