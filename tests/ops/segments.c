/* Segments of K through mxjit_gemm. python/tests/test_training_moe.py has the rest of their tests.
 */
#include "tests/ops/product.h"

enum { M = 3, N = 32, K = 384, SEGMENTS = 3, TWO_ONES = 0x22, SCALE_OF_ONE = 127 };

static buffer filled(mxjit_device *device, int element_bytes, int64_t rows, int64_t width,
                     uint8_t byte) {
    buffer b = buffer_create(device, element_bytes, (buffer_shape){rows, width, .after = 64});
    buffer_fill(&b, byte);
    buffer_upload(&b);
    return b;
}

TEST(each_segment_of_ones_sums_to_its_length) {
    mxjit_device *device = shared_device(0);
    mxjit_problem problem = {.size = sizeof problem,
                             .weights = MXJIT_MXFP4,
                             .x = MXJIT_MXFP4,
                             .y = MXJIT_F32,
                             .n = N,
                             .k = K,
                             .max_m = M,
                             .segments = SEGMENTS};
    mxjit_plan *plan;
    ASSERT_OK(mxjit_plan_create(device, &problem, NULL, &plan));
    size_t packed_bytes = mxjit_packed_bytes(plan), room = mxjit_workspace_bytes(plan, M);
    buffer codes = filled(device, 1, N, K / 2, TWO_ONES);
    buffer scales = filled(device, 1, N, K / 32, SCALE_OF_ONE);
    buffer packed = filled(device, 1, 1, (int64_t)packed_bytes, POISON);
    buffer workspace = filled(device, 1, 1, (int64_t)room, POISON);
    buffer y = filled(device, 4, (int64_t)SEGMENTS * M, N, POISON);
    buffer ends = filled(device, 4, 1, SEGMENTS, 0);
    buffer_set(&ends, (int32_t[]){256, 256, 384});
    buffer_upload(&ends);

    mxjit_repack_args repack = {.size = sizeof repack,
                                .codes = codes.device,
                                .scales = scales.device,
                                .packed = packed.device,
                                .packed_bytes = packed_bytes};
    mxjit_gemm_args gemm = {.size = sizeof gemm,
                            .m = M,
                            .x = codes.device,
                            .x_scales = scales.device,
                            .y = y.device,
                            .workspace = workspace.device,
                            .workspace_bytes = room};
    ASSERT_OK(mxjit_repack(plan, &repack, &gemm.weights));
    ck_assert_int_eq(mxjit_gemm(plan, &gemm), MXJIT_INVALID_ARGUMENT);
    gemm.segment_ends = (const int32_t *)ends.device;
    ASSERT_OK(mxjit_gemm(plan, &gemm));
    ASSERT_OK(mxjit_synchronize(device, NULL));
    buffer_download(&y);
    static const float lengths[] = {256, 0, 128};
    for (int i = 0; i < SEGMENTS * M * N; i++)
        ck_assert_float_eq(((const float *)y.host)[i], lengths[i / (M * N)]);
    ck_assert(buffer_is_poison_outside(&y, y.rows));

    buffer *all[] = {&codes, &scales, &packed, &workspace, &y, &ends};
    for (int i = 0; i < MX_COUNT(all); i++)
        buffer_destroy(all[i]);
    mxjit_plan_destroy(plan);
}
