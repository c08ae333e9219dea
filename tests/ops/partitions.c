/* Kernels that were planned for a whole GPU get only 8 of its SMs, in a green context. Most blocks
 * then start after others have ended, so one that waited for another would hang. */
#include <dlfcn.h>

#include "tests/ops/streams.h"

enum { SMS = 8, RESOURCE_TYPE_SM = 1, GREEN_CTX_DEFAULT_STREAM = 1 };

typedef struct { /* CUdevResource */
    _Alignas(8) char head[96];
    unsigned sm_count;
    char rest[44];
} resource;

static void *from_driver(const char *name) {
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (!function)
        test_skip("needs a driver with green contexts");
    return function;
}

static void *enter_partition(void) {
    int (*get_resource)(int, resource *, int) = from_driver("cuDeviceGetDevResource");
    int (*split)(resource *, unsigned *, const resource *, resource *, unsigned, unsigned) =
        from_driver("cuDevSmResourceSplitByCount");
    int (*describe)(void **, resource *, unsigned) = from_driver("cuDevResourceGenerateDesc");
    int (*create)(void **, void *, int, unsigned) = from_driver("cuGreenCtxCreate");
    int (*context_of)(void **, void *) = from_driver("cuCtxFromGreenCtx");
    int (*push)(void *) = from_driver("cuCtxPushCurrent_v2");

    resource whole = {0}, part = {0};
    unsigned parts = 1;
    void *description, *green, *context;
    ck_assert_int_eq(get_resource(0, &whole, RESOURCE_TYPE_SM), 0);
    ck_assert_int_eq(split(&part, &parts, &whole, NULL, 0, SMS), 0);
    ck_assert_uint_eq(part.sm_count, SMS);
    ck_assert_int_eq(describe(&description, &part, 1), 0);
    ck_assert_int_eq(create(&green, description, 0, GREEN_CTX_DEFAULT_STREAM), 0);
    ck_assert_int_eq(context_of(&context, green), 0);
    ck_assert_int_eq(push(context), 0);
    return green;
}

static void leave_partition(void *green) {
    int (*pop)(void **) = from_driver("cuCtxPopCurrent_v2");
    int (*destroy)(void *) = from_driver("cuGreenCtxDestroy");
    void *context;
    ck_assert_int_eq(pop(&context), 0);
    ck_assert_int_eq(destroy(green), 0);
}

static void assert_stream_is_in(void *green, void *stream) {
    int (*partition_of)(void *, void **) = from_driver("cuStreamGetGreenCtx");
    void *found;
    ck_assert_int_eq(partition_of(stream, &found), 0);
    ck_assert_ptr_eq(found, green);
}

/* Launches overlap, so a kernel may also find the SMs full of its successor's blocks. */
static void launch_several(const product *p) {
    for (int i = 0; i < 4; i++)
        product_launch(p, p->spec.m);
}

static void assert_same_bits_in_a_partition(product_spec spec) {
    if (test_options.backend != MXJIT_BACKEND_CUDA)
        test_skip("needs --device cuda");
    spec.launch_flags = MXJIT_LAUNCH_CONSTANT_WEIGHTS;
    product p = product_open(spec);
    uint64_t expected = product_run(&p, spec.m);

    void *green = enter_partition();
    p.stream = stream_create(p.device);
    assert_stream_is_in(green, p.stream);
    product_upload(&p);
    product_repack(&p);
    launch_several(&p);
    ck_assert_uint_eq(product_verify(&p, spec.m), expected);

    capture_begin(&p);
    launch_several(&p);
    void *graph = capture_end(&p);
    product_upload(&p);
    graph_replay(&p, graph);
    ck_assert_uint_eq(product_verify(&p, spec.m), expected);
    graph_destroy(&p, graph);
    stream_destroy(p.device, p.stream);
    leave_partition(green);
    product_close(&p);
}

LOOP_TEST(every_loop_finishes, CONFIG_COUNT) {
    product_spec spec = {
        .problem = {.weights = MXJIT_MXFP4, .n = 2048, .k = 1024}, .m = 100, .config = configs[_i]};
    assert_same_bits_in_a_partition(spec);
}

static const int token_counts[] = {1, 8, 64, 300, 1100};

static product_spec for_turn(mxjit_problem problem, int turn) {
    bool is_fp8 = turn >= MX_COUNT(token_counts);
    if (is_fp8 && !has_specialized_loop())
        test_skip("the target has no FP8 path");
    problem.weights = turn % 2 ? MXJIT_NVFP4 : MXJIT_MXFP4;
    problem.flags = is_fp8 ? MXJIT_PROBLEM_FP8 : 0;
    return (product_spec){problem, .m = token_counts[turn % MX_COUNT(token_counts)]};
}

LOOP_TEST(dense_layers_finish, 2 * MX_COUNT(token_counts)) {
    assert_same_bits_in_a_partition(for_turn((mxjit_problem){.n = 1536, .k = 4096}, _i));
}

LOOP_TEST(moe_layers_finish, 2 * MX_COUNT(token_counts)) {
    mxjit_problem layer = {.op = MXJIT_MOE, .groups = 128, .top_k = 8, .n = 128, .k = 1024};
    assert_same_bits_in_a_partition(for_turn(layer, _i));
}
