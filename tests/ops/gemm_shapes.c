/* Ragged extents, padding, far strides and empty products. */
#include "tests/ops/product.h"

LOOP_TEST(padding_never_reaches_real_rows, CONFIG_COUNT) {
    static const int64_t counts[] = {1, 7, 32, 33};
    product_spec spec = usual_spec(configs[_i], 40);
    spec.x_gap = spec.y_gap = spec.codes_gap = spec.scales_gap = 8;
    product p = product_open(spec);
    for (int i = 0; i < MX_COUNT(counts); i++) {
        product_draw_x(&p);
        uint64_t digests[2];
        for (int poisoned = 0; poisoned < 2; poisoned++) {
            uint8_t padding = poisoned ? POISON : 0;
            buffer_fill_outside(&p.x, counts[i], padding);
            buffer_fill_outside(&p.codes, p.codes.rows, padding);
            buffer_fill_outside(&p.scales, p.scales.rows, padding);
            digests[poisoned] = product_run(&p, counts[i]);
        }
        ck_assert_uint_eq(digests[0], digests[1]);
    }
    product_close(&p);
}

static const mxjit_problem ragged[] = {
    {.weights = MXJIT_MXFP4, .n = 464, .k = 32},   {.weights = MXJIT_MXFP4, .n = 232, .k = 96},
    {.weights = MXJIT_MXFP4, .n = 130, .k = 1664}, {.weights = MXJIT_MXFP4, .n = 80, .k = 1824},
    {.weights = MXJIT_MXFP4, .n = 17, .k = 2880},  {.weights = MXJIT_NVFP4, .n = 130, .k = 720},
};

/* Between them the shapes meet every tile_k; a full run gives each of them every one. */
LOOP_TEST(ragged_n_and_k_are_right, MX_COUNT(ragged)) {
    product_spec spec = {.problem = ragged[_i], .m = 5, .config = configs[DIRECT]};
    int most = (int)mx_min(4, mx_ceil_div(spec.problem.k, 64));
    for (int i = 0; i <= (test_options.full ? most : 1); i++) {
        if (i > 0)
            spec.config = test_format(
                "{loop='specialized', tile_m=8, tile_n=64, tile_k=%d, warps=4, stages=2}",
                64 * (1 + (_i + i - 1) % most));
        product p = product_open(spec);
        product_run(&p, spec.m);
        product_close(&p);
    }
}

TEST(a_k_that_cuts_a_block_is_refused_by_name) {
    mxjit_problem problem = {.size = sizeof problem, .weights = MXJIT_MXFP4, .n = 80, .k = 720};
    mxjit_plan *plan;
    ASSERT_REFUSED(mxjit_supported(shared_device(0), &problem), MXJIT_INVALID_ARGUMENT, "720");
    ASSERT_REFUSED(mxjit_plan_create(shared_device(0), &problem, NULL, &plan),
                   MXJIT_INVALID_ARGUMENT, "block");
}

/* K has five tiles, and a second launch meets the workspace as the first one left it. */
TEST(there_may_be_more_splits_than_tiles_of_k) {
    product p = product_open(
        usual_spec("{loop='specialized', tile_m=8, tile_n=64, warps=4, stages=2, split_k=64}", 9));
    ck_assert_uint_gt(p.workspace.bytes, 0);
    product_run(&p, 9);
    product_draw_x(&p);
    buffer_upload(&p.x);
    product_launch(&p, 9);
    product_verify(&p, 9);
    product_close(&p);
}

static void upload_rows(const buffer *b, uint8_t *to, int64_t stride_bytes) {
    for (int64_t row = 0; row < b->rows; row++)
        ASSERT_OK(mxjit_upload(b->owner, to + row * stride_bytes, buffer_at(b, row, 0),
                               b->width * b->element_bytes));
}

/* The rows of x, y, the codes and the scales interleave in one arena, and each reach past 4 GiB. */
LOOP_TEST(offsets_take_64_bits, CONFIG_COUNT) {
    const int64_t far = INT64_C(1) << 30;
    const int64_t weight_stride = 15 << 20;
    const int64_t slot = 4096;
    product p = product_open(usual_spec(configs[_i], 3));
    void *memory;
    ASSERT_OK(mxjit_alloc(p.device, (p.codes.rows - 1) * weight_stride + 4 * slot, &memory));
    uint8_t *x = memory, *y = x + slot, *codes = y + slot, *scales = codes + slot;
    upload_rows(&p.x, x, 2 * far);
    upload_rows(&p.y, y, 2 * far);
    upload_rows(&p.codes, codes, weight_stride);
    upload_rows(&p.scales, scales, weight_stride);

    mxjit_repack_args repack = product_repack_args(&p);
    repack.codes = codes;
    repack.scales = scales;
    repack.codes_stride = repack.scales_stride = weight_stride;
    ASSERT_OK(mxjit_repack(p.plan, &repack, &p.weights));
    mxjit_gemm_args gemm = product_gemm_args(&p, 3);
    gemm.x = x;
    gemm.y = y;
    gemm.x_stride = gemm.y_stride = far;
    ASSERT_OK(mxjit_gemm(p.plan, &gemm));
    ASSERT_OK(mxjit_synchronize(p.device, NULL));

    for (int64_t row = 0; row < 3; row++)
        ASSERT_OK(mxjit_download(p.device, buffer_at(&p.y, row, 0), y + row * 2 * far,
                                 p.y.width * p.y.element_bytes));
    product_check(&p, 3);
    mxjit_free(p.device, memory);
    product_close(&p);
}

LOOP_TEST(no_rows_need_no_pointers_and_write_nothing, LOOP_COUNT) {
    product p = product_open(usual_spec(configs[_i], 1));
    product_run(&p, 0);
    mxjit_gemm_args nothing = {.size = sizeof nothing};
    ASSERT_OK(mxjit_gemm(p.plan, &nothing));
    product_verify(&p, 0);
    product_close(&p);
}
