/* The simulator as a device: loading, launching, memory, graphs and plain arithmetic. */
#include <math.h>
#include <pthread.h>

#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "tests/unit/simulator_rig.h"

#define COUNT_THREADS "atomicrmw add GLOBAL %out, i32 1 syncscope(\"device\") monotonic"

TEST(what_has_no_model_is_named) {
    rig r = rig_open();
    ASSERT_REFUSED(rig_load(&r, "call i32 NV.activemask()"), MXJIT_UNSUPPORTED, "activemask");
    ASSERT_REFUSED(rig_load(&r, "call void @llvm.amdgcn.s.barrier()"), MXJIT_UNSUPPORTED, "amdgcn");
    ASSERT_REFUSED(rig_load(&r, "call void asm \"brkpt;\", \"\"()"), MXJIT_UNSUPPORTED, "brkpt");
    char text[] = "BC\xC0\xDE and then nonsense.";
    mx_kernel kernel = {.name = "kernel", .binary = {text, sizeof text}};
    ASSERT_REFUSED(sim->load(r.device, &kernel, &r.launch.function), MXJIT_COMPILE_FAILED,
                   "bitcode");
    rig_close(&r);
}

static void assert_refused(const rig *r, mx_launch *launch, const char *message) {
    ASSERT_REFUSED(sim->launch(r->device, launch), MXJIT_DEVICE_FAILED, message);
    *launch = r->launch;
}

TEST(a_launch_keeps_the_hardwares_limits) {
    rig r = rig_open();
    ASSERT_OK(rig_run(&r, ""));
    mx_launch launch = r.launch;
    launch.shared_bytes = 2 * RIG_BYTES + 1;
    assert_refused(&r, &launch, "shared memory");
    launch.threads = 385;
    assert_refused(&r, &launch, "385 threads");
    launch.blocks = 0;
    assert_refused(&r, &launch, "0 blocks");
    launch.parameter_count = 1;
    assert_refused(&r, &launch, "3 arguments");
    launch.tensor_maps[0].address += 8;
    assert_refused(&r, &launch, "its address");
    launch.tensor_maps[0].stride[1] = 136;
    assert_refused(&r, &launch, "its strides");
    launch.tensor_maps[0].box[1] = 257;
    assert_refused(&r, &launch, "its box");
    launch.tensor_maps[0].swizzle_bytes = 64;
    assert_refused(&r, &launch, "its swizzle");
    rig_close(&r);
}

TEST(every_block_runs_once_in_a_shuffled_order) {
    enum { BLOCKS = 360, LAUNCHES = 4 };
    rig r = rig_open();
    r.launch.blocks = BLOCKS;
    r.launch.threads = 1;
    int in_place = 0;
    for (int launch = 0; launch < LAUNCHES; launch++) {
        ASSERT_OK(sim->fill(r.device, NULL, r.out, 0, RIG_BYTES));
        ASSERT_OK(rig_run(&r, "%turn = " COUNT_THREADS "\n"
                              "%block = call i32 NV.read.ptx.sreg.ctaid.x()\n"
                              "%at = getelementptr [1 x i32], GLOBAL %out, i32 %turn, i32 1\n"
                              "store i32 %block, GLOBAL %at"));
        bool seen[BLOCKS] = {0};
        for (uint32_t turn = 0; turn < BLOCKS; turn++) {
            uint32_t block = rig_word(&r, 1 + (int)turn);
            ck_assert(block < BLOCKS && !seen[block]);
            seen[block] = true;
            in_place += block == turn;
        }
    }
    ck_assert_int_lt(in_place, LAUNCHES * BLOCKS / 2);
    rig_close(&r);
}

TEST(a_huge_allocation_is_poison_until_filled) {
    const size_t bytes = (size_t)16 << 30;
    rig r = rig_open();
    uint8_t *huge = NULL;
    uint8_t edge[2];
    ASSERT_OK(sim->allocate(r.device, bytes, (void **)&huge));
    ASSERT_OK(sim->fill(r.device, NULL, huge + 1, 7, bytes - 2));
    ASSERT_OK(sim->download(r.device, edge, huge, 2));
    ck_assert(edge[0] == 0xFF && edge[1] == 7);
    ASSERT_OK(sim->download(r.device, edge, huge + bytes / 2 - 1, 2));
    ck_assert(edge[0] == 7 && edge[1] == 7);
    ASSERT_OK(sim->download(r.device, edge, huge + bytes - 2, 2));
    ck_assert(edge[0] == 7 && edge[1] == 0xFF);
    ASSERT_REFUSED(sim->download(r.device, edge, huge + bytes - 1, 2), MXJIT_DEVICE_FAILED,
                   "bounds");
    sim->release(r.device, huge);
    ASSERT_REFUSED(sim->download(r.device, edge, huge, 2), MXJIT_DEVICE_FAILED, "no allocation");
    rig_close(&r);
}

TEST(a_graph_runs_when_it_is_replayed) {
    rig r = rig_open();
    void *graph = NULL;
    double microseconds = 0;
    ASSERT_OK(sim->create_stream(r.device, &r.launch.stream));
    void *stream = r.launch.stream;
    ASSERT_OK(sim->begin_capture(r.device, stream));
    ASSERT_OK(sim->copy(r.device, stream, r.out + 4, r.out, 4));
    ASSERT_OK(sim->fill(r.device, stream, r.out, 0, 4));
    ASSERT_OK(rig_run(&r, COUNT_THREADS));
    ASSERT_REFUSED(sim->synchronize(r.device, stream), MXJIT_DEVICE_FAILED, "capture");
    ASSERT_OK(sim->end_capture(r.device, stream, &graph));
    ck_assert_uint_eq(rig_word(&r, 0), 0xFFFFFFFF);
    for (int replay = 0; replay < 2; replay++) {
        ASSERT_OK(sim->replay(r.device, stream, graph, NULL));
        ck_assert_uint_eq(rig_word(&r, 0), 32);
        ck_assert_uint_eq(rig_word(&r, 1), replay ? 32 : 0xFFFFFFFF);
    }
    ASSERT_STATUS(sim->replay(r.device, stream, graph, &microseconds), MXJIT_UNSUPPORTED);
    sim->destroy_graph(r.device, graph);
    sim->destroy_stream(r.device, stream);
    rig_close(&r);
}

static void *launch_often(void *argument) {
    const rig *r = argument;
    for (int i = 0; i < 50; i++)
        (void)sim->launch(r->device, &r->launch); /* one that fails leaves the count short */
    return NULL;
}

TEST(host_threads_may_launch_at_once) {
    rig r = rig_open();
    pthread_t threads[4];
    ASSERT_OK(sim->fill(r.device, NULL, r.out, 0, 4));
    ASSERT_OK(rig_load(&r, COUNT_THREADS));
    for (int i = 0; i < MX_COUNT(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, launch_often, &r), 0);
    for (int i = 0; i < MX_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    ck_assert_uint_eq(rig_word(&r, 0), 4 * 50 * 32);
    rig_close(&r);
}

/* Every code times a factor that reaches the subnormals, ties and overflow. */
LOOP_TEST(narrow_products_round_once_and_keep_subnormals, 4) {
    enum { CODES = 1 << 16 };
    static uint16_t codes[CODES], products[CODES];
    static float values[CODES];
    mxjit_type type = _i % 2 ? MXJIT_F16 : MXJIT_BF16;
    const char *name = _i % 2 ? "half" : "bfloat";
    float factor = _i / 2 ? 0.375F : 6;
    for (int i = 0; i < CODES; i++)
        codes[i] = i;
    rig r = rig_open();
    void *data = NULL;
    ASSERT_OK(sim->allocate(r.device, sizeof codes, &data));
    ASSERT_OK(sim->upload(r.device, data, codes, sizeof codes));
    r.launch.parameters[1] = (intptr_t)data;
    r.launch.blocks = CODES / 2 / 32;
    ASSERT_OK(rig_run(
        &r, test_format("%%block = call i32 NV.read.ptx.sreg.ctaid.x()\n"
                        "%%at = getelementptr [32 x i32], GLOBAL %%out, i32 %%block, i32 %%tid\n"
                        "%%pair = load <2 x %s>, GLOBAL %%at\n"
                        "%%product = fmul <2 x %s> %%pair, splat (%s %f)\n"
                        "store <2 x %s> %%product, GLOBAL %%at",
                        name, name, name, factor, name)));
    ASSERT_OK(sim->download(r.device, products, data, sizeof products));
    ASSERT_OK(mxjit_host_convert(values, MXJIT_F32, codes, type, CODES));
    for (int i = 0; i < CODES; i++)
        values[i] *= factor; /* exact, short of overflow */
    ASSERT_OK(mxjit_host_convert(codes, type, values, MXJIT_F32, CODES));
    for (int i = 0; i < CODES; i++)
        if (products[i] != (isnan(values[i]) ? 0x7FFF : codes[i]))
            ck_abort_msg("%#x times %g gave %#x, not %#x", i, factor, products[i], codes[i]);
    sim->release(r.device, data);
    rig_close(&r);
}

/* Unwritten memory is such a NaN, and rounding it as a number carries it over to zero. */
TEST(a_nan_of_all_ones_stays_a_nan_in_bf16) {
    rig r = rig_open();
    ASSERT_OK(sim->fill(r.device, NULL, r.in, 0xFF, 4));
    ASSERT_OK(rig_run(&r, "%nan = load float, GLOBAL %in\n"
                          "%sum = fadd float %nan, 1.0\n"
                          "%narrow = fptrunc float %sum to bfloat\n"
                          "store bfloat %narrow, GLOBAL %out"));
    ck_assert_uint_eq(rig_word(&r, 0) & 0xFFFF, 0x7FFF);
    rig_close(&r);
}
