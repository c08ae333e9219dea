/* What launches hand to the driver, and what they refuse. */
#include <stdlib.h>

#include "runtime/problem/regions.h"
#include "tests/unit/runtime_fixture.h"

#define ASSERT_POINTER(launch, input, pointer)                                                     \
    ck_assert_int_eq((launch)->parameters[input], (intptr_t)(pointer))

static mxjit_problem full_problem(void) {
    mxjit_problem problem = sample_problem();
    problem.y = MXJIT_F32;
    problem.bias = MXJIT_F16;
    problem.global_scale = MXJIT_GLOBAL_SCALE_COLUMN;
    return problem;
}

static mxjit_gemm_args full_args(int64_t m) {
    mxjit_gemm_args args = sample_gemm_args(m);
    args.global_scale = sample_address(5, 4);
    args.bias = sample_address(6, 2);
    return args;
}

TEST(arguments_reach_the_kernel) {
    sample_plan sample = sample_open(full_problem());
    mxjit_gemm_args args = full_args(3);
    args.stream = sample_address(7, 0);
    args.x_stride = INT64_C(1) << 30;
    args.flags = MXJIT_LAUNCH_CONSTANT_WEIGHTS;
    int slow_calls = sample.mock->slow_calls;
    ASSERT_OK(mxjit_gemm(sample.plan, &args));
    ck_assert_int_eq(sample.mock->slow_calls, slow_calls);

    const mock_launch *launch = &sample.mock->launches[0];
    ck_assert_int_eq(sample.mock->launch_count, 1);
    ck_assert_ptr_eq(launch->config.stream, args.stream);
    const unsigned *grid = launch->config.grid;
    const unsigned *block = launch->config.block;
    ck_assert(grid[0] == 3 && grid[1] == 1 && grid[2] == 1);
    ck_assert(block[0] == 128 && block[1] == 1 && block[2] == 1);
    ck_assert_int_eq(launch->parameters[MX_IN_M], 3);
    ck_assert_int_eq(launch->parameters[MX_IN_X_STRIDE], INT64_C(1) << 31);
    ck_assert_int_eq(launch->parameters[MX_IN_Y_STRIDE], SAMPLE_N * sizeof(float));
    ck_assert_int_eq(launch->parameters[MX_IN_CONSTANT_WEIGHTS], 1);
    ck_assert_int_eq(launch->parameters[MX_IN_COMPUTE_UNITS], 132);
    ASSERT_POINTER(launch, MX_IN_X, args.x);
    ASSERT_POINTER(launch, MX_IN_Y, args.y);
    ASSERT_POINTER(launch, MX_IN_PACKED, args.weights.data);
    ASSERT_POINTER(launch, MX_IN_GLOBAL_SCALE, args.global_scale);
    ASSERT_POINTER(launch, MX_IN_BIAS, args.bias);
    ASSERT_POINTER(launch, MX_IN_WORKSPACE, args.workspace);
    sample_close(sample);
}

/* The names of the kernels that ran, each with a + if it might start early. */
static const char *kernels_for(sample_plan sample, int64_t m, uint64_t flags) {
    mxjit_gemm_args args = sample_gemm_args(m);
    args.flags = flags;
    sample.mock->launch_count = 0;
    ASSERT_OK(mxjit_gemm(sample.plan, &args));
    const char *names = "";
    for (int i = 0; i < sample.mock->launch_count; i++) {
        const mock_launch *launch = &sample.mock->launches[i];
        names = test_format("%s %s%s", names, launch->name, launch->overlap ? "+" : "");
    }
    return names;
}

TEST(m_picks_the_kernels) {
    sample_plan sample = sample_open(sample_problem());
    ck_assert_str_eq(kernels_for(sample, 1, 0), " small+");
    ck_assert_str_eq(kernels_for(sample, 16, 0), " small+");
    ck_assert_str_eq(kernels_for(sample, 17, 0), " large+ reduce");
    ck_assert_str_eq(kernels_for(sample, 17, MXJIT_LAUNCH_NO_OVERLAP), " large reduce");
    ck_assert_str_eq(kernels_for(sample, SAMPLE_MAX_M, 0), " large+");
    sample_close(sample);
}

TEST(tensor_maps_come_first) {
    sample_plan sample = sample_open(sample_problem());
    mxjit_gemm_args args = sample_gemm_args(200);
    args.x_stride = 136;
    ASSERT_OK(mxjit_gemm(sample.plan, &args));
    const mock_launch *launch = &sample.mock->launches[0];
    const mock_tensor_map *map = &launch->tensor_map;
    ck_assert_ptr_eq(map->address, args.x);
    ck_assert(map->rank == 2 && map->extent[0] == SAMPLE_K && map->extent[1] == 200);
    ck_assert(map->stride[0] == 272 && map->box[0] == 64 && map->box[1] == 32);
    ck_assert_uint_eq(map->type, MX_CU_TENSOR_MAP_DATA_TYPE_UINT16);
    ck_assert_uint_eq(map->swizzle, MX_CU_TENSOR_MAP_SWIZZLE_128B);
    ck_assert_uint_eq(map->interleave, MX_CU_TENSOR_MAP_INTERLEAVE_NONE);
    ck_assert_uint_eq(map->promotion, MX_CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
    ck_assert_uint_eq(map->fill, MX_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    ck_assert_int_eq(launch->parameters[MX_IN_M], 200);
    ck_assert_uint_eq(launch->config.shared_bytes, 200000);
    ck_assert_int_eq(launch->carveout, MX_CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
    sample_close(sample);
}

TEST(no_rows_need_no_pointers_and_one_row_no_strides) {
    sample_plan sample = sample_open(full_problem());
    ASSERT_OK(mxjit_gemm(sample.plan, &(mxjit_gemm_args){.size = sizeof(mxjit_gemm_args)}));
    ck_assert_int_eq(sample.mock->launch_count, 0);
    mxjit_gemm_args args = full_args(1);
    args.x_stride = args.y_stride = 1;
    ASSERT_OK(mxjit_gemm(sample.plan, &args));
    ck_assert_int_eq(sample.mock->launches[0].parameters[MX_IN_X_STRIDE], INT64_C(2) * SAMPLE_K);
    sample_close(sample);
}

static void assert_gemm_refused(sample_plan sample, const mxjit_gemm_args *args,
                                const char *words) {
    ASSERT_REFUSED(mxjit_gemm(sample.plan, args), MXJIT_INVALID_ARGUMENT, words);
    ck_assert_int_eq(sample.mock->launch_count, 0);
}

/* Changes `a`, a copy of the sound arguments. */
#define REFUSES(change, words) (a = sound, (change), assert_gemm_refused(sample, &a, words))

TEST(bad_gemm_arguments_are_refused_by_name) {
    sample_plan sample = sample_open(full_problem());
    const mxjit_gemm_args sound = full_args(20);
    mxjit_gemm_args a;
    REFUSES(a.size = 0, "sizeof(mxjit_gemm_args)");
    REFUSES(a.flags = UINT64_C(1) << 40, "unknown flags 0x10000000000");
    REFUSES(a.m = -1, "M is -1");
    REFUSES(a.m = SAMPLE_MAX_M + 1, "range of 1 to 1000");
    REFUSES(a.x = NULL, "x is a null pointer");
    REFUSES(a.y = NULL, "y is a null pointer");
    REFUSES(a.bias = NULL, "bias is a null pointer");
    REFUSES(a.global_scale = NULL, "global_scale is a null pointer");
    REFUSES(a.workspace = NULL, "workspace is a null pointer");
    REFUSES(a.weights.data = NULL, "weights.data is a null pointer");
    REFUSES(a.weights.layout = 0, "that mxjit_repack filled in");
    REFUSES(a.weights.layout++, "repacked for another");
    REFUSES(a.x_stride = SAMPLE_K - 8, "stride of x is 120, less than its row of 128");
    REFUSES(a.y_stride = -SAMPLE_N, "stride of y is -64");
    REFUSES(a.x_stride = INT64_C(1) << 39, "under 2^40 bytes");
    REFUSES(a.y_stride = INT64_C(1) << 62, "under 2^40 bytes");
    REFUSES(a.y = sample_address(0, -256), "end of the address space");
    REFUSES(a.workspace_bytes = 319, "has 319 bytes, but needs 320");
    REFUSES(a.x = sample_address(1, 8), "MXJIT_PROBLEM_UNALIGNED");
    REFUSES(a.x_stride = SAMPLE_K + 4, "MXJIT_PROBLEM_UNALIGNED");
    REFUSES(a.y = sample_address(3, 4), "MXJIT_PROBLEM_UNALIGNED");
    REFUSES(a.y_stride = SAMPLE_N + 1, "MXJIT_PROBLEM_UNALIGNED");
    REFUSES(a.bias = sample_address(6, 1), "not aligned to 2 bytes");
    REFUSES(a.global_scale = sample_address(5, 2), "not aligned to 4 bytes");
    REFUSES(a.weights.data = sample_address(2, 8), "not aligned to 16 bytes");
    REFUSES(a.workspace = sample_address(4, 8), "not aligned to 16 bytes");
    REFUSES(a.y = sample_address(1, 0), "y overlaps x");
    REFUSES(a.y = sample_address(2, SAMPLE_PACKED_BYTES - 8), "y overlaps weights.data");
    REFUSES(a.workspace = a.y, "the workspace overlaps y");
    assert_gemm_refused(sample, NULL, "null");
    ASSERT_REFUSED(mxjit_gemm(NULL, &sound), MXJIT_INVALID_ARGUMENT, "the plan");
    ASSERT_OK(mxjit_gemm(sample.plan, &sound));
    sample_close(sample);
}

TEST(an_unaligned_plan_still_needs_whole_elements) {
    mxjit_problem problem = sample_problem();
    problem.flags = MXJIT_PROBLEM_UNALIGNED;
    sample_plan sample = sample_open(problem);
    const mxjit_gemm_args sound = sample_gemm_args(4);
    mxjit_gemm_args a;
    REFUSES(a.x = sample_address(1, 1), "not aligned to 2 bytes");
    REFUSES(a.bias = sample_address(6, 0), "bias is given, but");
    REFUSES(a.global_scale = sample_address(5, 0), "global_scale is given, but");

    /* x and y are the left and the right columns of one matrix. */
    a = sound;
    a.x = sample_address(1, 2);
    a.y = sample_address(1, 2 + 2 * SAMPLE_K);
    a.x_stride = a.y_stride = SAMPLE_K + SAMPLE_N + 1;
    ASSERT_OK(mxjit_gemm(sample.plan, &a));
    sample_close(sample);
}

static mxjit_repack_args repack_args(void) {
    return (mxjit_repack_args){.size = sizeof(mxjit_repack_args),
                               .codes = sample_address(1, 1),
                               .scales = sample_address(3, 1),
                               .scales_stride = 7,
                               .packed = sample_address(2, 0),
                               .packed_bytes = SAMPLE_PACKED_BYTES};
}

TEST(repacking_passes_its_arguments_and_names_the_layout) {
    sample_plan sample = sample_open(sample_problem());
    mxjit_repack_args args = repack_args();
    mxjit_weights weights;
    ASSERT_OK(mxjit_repack(sample.plan, &args, &weights));
    ck_assert(weights.data == args.packed && weights.layout == SAMPLE_LAYOUT);
    const mock_launch *launch = &sample.mock->launches[0];
    ck_assert_str_eq(launch->name, "repack");
    ASSERT_POINTER(launch, MX_IN_CODES, args.codes);
    ASSERT_POINTER(launch, MX_IN_SCALES, args.scales);
    ASSERT_POINTER(launch, MX_IN_PACKED, args.packed);
    ck_assert_int_eq(launch->parameters[MX_IN_CODES_STRIDE], SAMPLE_K / 2);
    ck_assert_int_eq(launch->parameters[MX_IN_SCALES_STRIDE], 7);
    sample_close(sample);
}

static void assert_repack_refused(sample_plan sample, const mxjit_repack_args *args,
                                  const char *words) {
    mxjit_weights weights = {0};
    ASSERT_REFUSED(mxjit_repack(sample.plan, args, &weights), MXJIT_INVALID_ARGUMENT, words);
    ck_assert(sample.mock->launch_count == 0 && weights.layout == 0);
}

#define REPACK_REFUSES(change, words)                                                              \
    (a = repack_args(), (change), assert_repack_refused(sample, &a, words))

TEST(bad_repack_arguments_are_refused_by_name) {
    sample_plan sample = sample_open(sample_problem());
    mxjit_repack_args a;
    REPACK_REFUSES(a.codes = NULL, "codes is a null pointer");
    REPACK_REFUSES(a.scales = NULL, "scales is a null pointer");
    REPACK_REFUSES(a.packed = NULL, "packed is a null pointer");
    REPACK_REFUSES(a.codes_stride = 63, "less than its row of 64");
    REPACK_REFUSES(a.scales_stride = 3, "less than its row of 4");
    REPACK_REFUSES(a.packed_bytes--, "has 4351 bytes, but needs 4352");
    REPACK_REFUSES(a.packed = sample_address(2, 8), "not aligned to 16 bytes");
    REPACK_REFUSES(a.codes = a.packed, "packed overlaps codes");
    ASSERT_REFUSED(mxjit_repack(sample.plan, &a, NULL), MXJIT_INVALID_ARGUMENT, "null");
    sample_close(sample);
}

/* Matrices that follow one another or interleave, with or without gaps. */
static mx_region random_region(unsigned *seed, uint64_t *bytes) {
    for (;;) {
        mx_extents extents = {1 + rand_r(seed) % 3, 1 + rand_r(seed) % 3, 1 + rand_r(seed) % 3, 1};
        mx_argument given = {sample_address(1, rand_r(seed) % 12), 1 + rand_r(seed) % 12,
                             .group_stride = 1 + rand_r(seed) % 12};
        mx_region region;
        if (mx_region_of("operand", given, extents, &region) != MXJIT_OK)
            continue;
        *bytes = 0;
        for (int64_t i = 0; i < extents.matrices * extents.rows; i++)
            *bytes |= ((UINT64_C(1) << extents.columns) - 1)
                      << ((int64_t)(region.address % 16) + i % extents.rows * given.stride +
                          i / extents.rows * given.group_stride);
        return region;
    }
}

TEST(overlap_agrees_with_a_map_of_the_bytes) {
    unsigned seed = (unsigned)test_seed();
    int mistakes = 0;
    for (int i = 0; i < 200000; i++) {
        uint64_t bytes[2];
        mx_region a = random_region(&seed, &bytes[0]);
        mx_region b = random_region(&seed, &bytes[1]);
        bool refused = mx_region_check_apart(&a, &b, 1) != MXJIT_OK;
        mistakes += refused != ((bytes[0] & bytes[1]) != 0);
    }
    ck_assert_int_eq(mistakes, 0);
}
