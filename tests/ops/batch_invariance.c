/* The batch-invariant mode: a row's bits depend on neither M, its place, nor the tile. */
#include <string.h>

#include "tests/ops/product.h"

/* An f32 y shows any change in the order of the sums. */
static product_spec invariant_spec(mxjit_type weights, const char *config, int64_t m) {
    product_spec spec = usual_spec(config, m);
    spec.problem.weights = weights;
    spec.problem.y = MXJIT_F32;
    spec.problem.flags = MXJIT_PROBLEM_BATCH_INVARIANT;
    spec.problem.max_m = m;
    bool simulated = test_options.backend == MXJIT_BACKEND_SIM;
    spec.problem.n = simulated ? 64 : 512;
    spec.problem.k = simulated ? 512 : 2048;
    return spec;
}

static size_t row_bytes(const buffer *b) {
    return (size_t)(b->width * b->element_bytes);
}

LOOP_TEST(one_row_has_the_same_bits_in_every_batch, test_options.full ? 6 : 2) {
    static const int batches[] = {1, 4, 16, 64, 257};
    product p = product_open(invariant_spec(weight_formats[_i], NULL, 257));
    uint64_t alone = 0;
    for (int i = 0; i < MX_COUNT(batches); i++) {
        int m = batches[i];
        memmove(buffer_at(&p.x, m - 1, 0), buffer_at(&p.x, 0, 0), row_bytes(&p.x));
        product_run(&p, m);
        alone = i == 0 ? buffer_digest(&p.y, 1) : alone;
        ck_assert_msg(buffer_digest(&p.y, 1) == alone, "the first of %d rows differs", m);
        ck_assert_mem_eq(buffer_at(&p.y, m - 1, 0), buffer_at(&p.y, 0, 0), row_bytes(&p.y));
    }
    product_close(&p);
}

static void copy_rows(buffer *to, const buffer *from) {
    for (int64_t row = 0; row < mx_min(to->rows, from->rows); row++)
        memcpy(buffer_at(to, row, 0), buffer_at(from, row, 0), row_bytes(to));
}

TEST(a_token_has_the_same_bits_among_others_in_a_moe_layer) {
    product_spec spec = invariant_spec(MXJIT_MXFP4, NULL, 100);
    spec.problem.op = MXJIT_MOE;
    spec.problem.groups = 3;
    spec.problem.top_k = 2;
    product many = product_open(spec);
    spec.m = spec.problem.max_m = 1;
    product one = product_open(spec);
    copy_rows(&one.x, &many.x);
    copy_rows(&one.topk_ids, &many.topk_ids);
    copy_rows(&one.topk_weights, &many.topk_weights);
    copy_rows(&one.codes, &many.codes);
    copy_rows(&one.scales, &many.scales);
    copy_rows(&one.w2_codes, &many.w2_codes);
    copy_rows(&one.w2_scales, &many.w2_scales);
    product_run(&many, many.spec.m);
    product_run(&one, one.spec.m);
    ck_assert_mem_eq(buffer_at(&one.y, 0, 0), buffer_at(&many.y, 0, 0), row_bytes(&one.y));
    product_close(&many);
    product_close(&one);
}

static uint64_t digest_of(product_spec spec) {
    product p = product_open(spec);
    uint64_t digest = product_run(&p, spec.m);
    product_close(&p);
    return digest;
}

/* The built-in schedule's choice, with these fields changed. */
static const char *changed(const char *statements) {
    return test_format("(function() local c = mxjit.default(); %s; return c end)()", statements);
}

TEST(no_legal_tile_changes_a_bit) {
    uint64_t usual = digest_of(invariant_spec(MXJIT_MXFP4, NULL, 7));
    const char *wide = changed("c.tile_m, c.tile_n, c.tile_k, c.warps = 64, 128, 64, 4;"
                               "c.stages, c.occupancy, c.loader = 2, 1, 'threads'");
    ck_assert(digest_of(invariant_spec(MXJIT_MXFP4, wide, 7)) == usual);

    /* Without the flag the order is free, and these digests would tell. */
    product_spec unbound = invariant_spec(MXJIT_MXFP4, configs[DIRECT], 7);
    unbound.problem.flags = 0;
    ck_assert(digest_of(unbound) != usual);
}

TEST(other_orders_are_refused) {
    const char *const others[] = {configs[DIRECT], changed("c.blocks, c.split_k = 1, 2"),
                                  changed("c.tile_n, c.warps = 64, 8"), configs[CLUSTER_K]};
    /* Only the specialized loop has k-slices, and clusters. */
    for (int i = 0; i < (has_specialized_loop() ? MX_COUNT(others) : 2); i++) {
        mxjit_plan *plan;
        ASSERT_REFUSED(
            plan_spec(shared_device(0), invariant_spec(MXJIT_MXFP4, others[i], 7), &plan),
            MXJIT_BAD_SCHEDULE, "a batch-invariant problem");
    }
}
