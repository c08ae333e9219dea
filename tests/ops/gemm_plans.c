/* What a plan covers, what it shares with other plans, and what it refuses. */
#include <string.h>

#include "tests/ops/streams.h"

/* The simulator runs the larger values of M only in a full run, but always captures them. */
TEST(one_plan_serves_every_m_without_compiling) {
    enum { MOST = 16384 };
    bool brief = test_options.backend == MXJIT_BACKEND_SIM && !test_options.full;
    product_spec spec = usual_spec(NULL, MOST);
    spec.problem.n = 40;
    spec.problem.k = 64;
    product p = product_open(spec);
    p.stream = stream_create(p.device);
    int64_t compiled = kernels_compiled(p.device);

    int64_t covered = 0;
    for (int i = 0; i < mxjit_plan_kernel_count(p.plan); i++) {
        mxjit_kernel_info kernel = {.size = sizeof kernel};
        ASSERT_OK(mxjit_plan_kernel(p.plan, i, &kernel));
        ck_assert_int_eq(kernel.min_m, covered + 1);
        covered = kernel.max_m;
        int64_t ends[] = {kernel.min_m, mx_min(kernel.max_m, MOST)};
        for (int end = 0; end < 2; end++)
            if (ends[end] <= (brief ? 600 : MOST))
                product_run(&p, ends[end]);
    }
    ck_assert_int_ge(covered, MOST);

    for (int64_t first = 1; first <= MOST; first += 1024) {
        capture_begin(&p);
        for (int64_t m = first; m < first + 1024; m++)
            product_launch(&p, m);
        graph_destroy(&p, capture_end(&p));
    }
    ck_assert_int_eq(kernels_compiled(p.device), compiled);
    stream_destroy(p.device, p.stream);
    product_close(&p);
}

/* The weights are repacked once and then moved, and the plans differ in all that they may. */
TEST(packed_weights_serve_every_schedule_and_m) {
    product packer = product_open(usual_spec(configs[DIRECT], 1));
    product_run(&packer, 1);
    for (int i = 0; i <= CONFIG_COUNT; i++) {
        product_spec spec = usual_spec(i < CONFIG_COUNT ? configs[i] : NULL, 3 + 11 * i);
        spec.compute_units = i;
        if (!spec.config) {
            spec.problem.min_m = spec.problem.max_m = spec.m;
            spec.problem.y = spec.problem.bias = MXJIT_F32;
            spec.problem.global_scale = MXJIT_GLOBAL_SCALE_TENSOR;
            spec.problem.flags = MXJIT_PROBLEM_UNALIGNED;
        }
        product p = product_open(spec);
        ck_assert_uint_eq(p.packed.bytes, packer.packed.bytes);
        memcpy(p.codes.host, packer.codes.host, p.codes.bytes);
        memcpy(p.scales.host, packer.scales.host, p.scales.bytes);
        memcpy(p.packed.host, packer.packed.host, p.packed.bytes);
        buffer_upload(&p.packed);
        p.weights = (mxjit_weights){p.packed.device, packer.weights.layout};
        product_upload(&p);
        product_launch(&p, spec.m);
        product_verify(&p, spec.m);
        product_close(&p);
    }
    product_close(&packer);
}

TEST(weights_of_another_layout_are_refused) {
    product_spec spec = {
        .problem = {.weights = MXJIT_MXFP4, .n = 3, .k = 32}, .m = 2, .config = configs[DIRECT]};
    product bf16 = product_open(spec);
    spec.problem.x = MXJIT_F16;
    product f16 = product_open(spec);
    product larger = product_open(usual_spec(configs[DIRECT], 2));
    product_run(&bf16, 2);
    product *others[] = {&f16, &larger};
    for (int i = 0; i < MX_COUNT(others); i++) {
        others[i]->weights = bf16.weights;
        product_upload(others[i]);
        mxjit_gemm_args args = product_gemm_args(others[i], 2);
        ASSERT_REFUSED(mxjit_gemm(others[i]->plan, &args), MXJIT_INVALID_ARGUMENT, "repack");
        product_verify(others[i], 0);
        product_close(others[i]);
    }
    product_close(&bf16);
}

TEST(a_cached_plan_compiles_nothing_and_gives_the_same_bits) {
    uint64_t digests[3];
    for (int i = 0; i < MX_COUNT(digests); i++) {
        mxjit_device_options options = {
            .size = sizeof options,
            .backend = test_options.backend,
            .target = test_options.target,
            .cache_dir = test_scratch_path("cache"),
            .flags = i == 2 ? MXJIT_DEVICE_NO_JIT : 0,
        };
        mxjit_device *device;
        ASSERT_OK(mxjit_device_open(&options, &device));
        product p = product_open_on(device, usual_spec(configs[SPLIT], 5));
        digests[i] = product_run(&p, 5);
        ck_assert_uint_eq(digests[i], digests[0]);
        ck_assert_int_eq(kernels_compiled(device) > 0, i == 0);
        product_close(&p);
        mxjit_device_close(device);
    }
}

TEST(a_tile_beyond_shared_memory_is_refused_before_compiling) {
    mxjit_device *device = shared_device(0);
    int64_t compiled = kernels_compiled(device);
    product_spec spec = usual_spec(
        "{loop='specialized', tile_m=128, tile_n=128, tile_k=256, warps=8, stages=8}", 1);
    mxjit_plan *plan;
    ASSERT_REFUSED(plan_spec(device, spec, &plan), MXJIT_BAD_SCHEDULE, "shared memory");
    ck_assert_int_eq(kernels_compiled(device), compiled);
}

TEST(an_unknown_architecture_is_refused_by_name) {
    mxjit_device_options options = {
        .size = sizeof options, .backend = MXJIT_BACKEND_SIM, .target = "sm_999"};
    mxjit_device *device;
    ASSERT_REFUSED(mxjit_device_open(&options, &device), MXJIT_UNSUPPORTED, "sm_999");
}
