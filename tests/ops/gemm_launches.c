/* Launches in company: in chains, in graphs, on several streams, threads and contexts. */
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "tests/ops/streams.h"

enum { M = 9 };

/* A race needs many tries to show on a GPU. The simulator takes the worst order at once. */
static int repeats(void) {
    return test_options.backend == MXJIT_BACKEND_SIM ? 2 : 50;
}

static product open_on_own_stream(product_spec spec) {
    product p = product_open(spec);
    p.stream = stream_create(p.device);
    return p;
}

static void close_with_stream(product *p) {
    stream_destroy(p->device, p->stream);
    product_close(p);
}

LOOP_TEST(runs_repeat_bit_for_bit, CONFIG_COUNT) {
    product p = product_open(usual_spec(configs[_i], M));
    uint64_t first = product_run(&p, M);
    for (int i = 0; i < repeats(); i++) {
        p.spec.launch_flags = i % 2 ? MXJIT_LAUNCH_NO_OVERLAP : MXJIT_LAUNCH_CONSTANT_WEIGHTS;
        ck_assert_uint_eq(product_run(&p, M), first);
    }
    product_close(&p);
}

/* In a graph the two start back to back, however slow the host is. */
LOOP_TEST(a_gemm_waits_for_the_repack_before_it, CONFIG_COUNT) {
    product p = open_on_own_stream(usual_spec(configs[_i], M));
    capture_begin(&p);
    product_repack(&p);
    product_launch(&p, M);
    void *graph = capture_end(&p);
    for (int i = 0; i < repeats(); i++) {
        product_draw_weights(&p);
        product_upload(&p);
        if (i % 2) {
            graph_replay(&p, graph);
        } else {
            product_repack(&p);
            product_launch(&p, M);
        }
        product_verify(&p, M);
    }
    graph_destroy(&p, graph);
    close_with_stream(&p);
}

enum { LINKS = 5 };

/* x and y swap at each link, so a link overwrites what the one before it reads. */
static void launch_chain(const product *p) {
    for (int link = 0; link < LINKS; link++) {
        mxjit_gemm_args args = product_gemm_args(p, M);
        args.x = link % 2 ? p->y.device : p->x.device;
        args.y = link % 2 ? p->x.device : p->y.device;
        args.flags = MXJIT_LAUNCH_CONSTANT_WEIGHTS;
        ASSERT_OK(mxjit_gemm(p->plan, &args));
    }
}

LOOP_TEST(overlapped_gemms_may_feed_each_other_and_share_a_workspace, CONFIG_COUNT) {
    product_spec spec = usual_spec(configs[_i], M);
    product stepwise = product_open(spec);
    uint64_t expected = 0;
    for (int link = 0; link < LINKS; link++) {
        expected = product_run(&stepwise, M);
        memcpy(stepwise.x.host, stepwise.y.host, stepwise.x.bytes);
    }
    product_close(&stepwise);

    product p = open_on_own_stream(spec); /* the same seed gives the same inputs */
    product_run(&p, M);
    capture_begin(&p);
    launch_chain(&p);
    void *graph = capture_end(&p);
    for (int i = 0; i < repeats(); i++) {
        product_upload(&p);
        if (i % 2)
            graph_replay(&p, graph);
        else
            launch_chain(&p);
        ASSERT_OK(mxjit_synchronize(p.device, p.stream));
        buffer_download(&p.y);
        ck_assert_uint_eq(buffer_digest(&p.y, M), expected);
    }
    graph_destroy(&p, graph);
    close_with_stream(&p);
}

LOOP_TEST(a_plan_remembers_no_stream, LOOP_COUNT) {
    product p = open_on_own_stream(usual_spec(configs[_i], M));
    product_run(&p, M);
    void *warm = p.stream;
    p.stream = stream_create(p.device);
    product_upload(&p);
    void *graph = capture_launch(&p, M);
    ASSERT_OK(mxjit_synchronize(p.device, warm));
    product_verify(&p, 0); /* capturing ran nothing */

    product_draw_x(&p);
    product_upload(&p);
    graph_replay(&p, graph);
    product_verify(&p, M);
    graph_destroy(&p, graph);
    stream_destroy(p.device, warm);
    close_with_stream(&p);
}

/* Both products launch through one plan, so any memory hidden in it would be shared. */
LOOP_TEST(a_graph_is_not_disturbed_by_a_larger_gemm, LOOP_COUNT) {
    int64_t large_m = test_options.backend == MXJIT_BACKEND_SIM ? 80 : 8192;
    product small = open_on_own_stream(usual_spec(configs[_i], 8));
    product large = open_on_own_stream(usual_spec(configs[_i], large_m));
    uint64_t expected = product_run(&small, 8);
    void *graph = capture_launch(&small, 8);
    product_upload(&large);
    product_repack(&large);
    mxjit_gemm_args args = product_gemm_args(&large, large_m);
    for (int i = 0; i < repeats(); i++) {
        product_upload(&small);
        ASSERT_OK(mxjit_gemm(small.plan, &args));
        if (i == 0) /* once after it, and then beside it */
            ASSERT_OK(mxjit_synchronize(large.device, large.stream));
        graph_replay(&small, graph);
        ck_assert_uint_eq(product_verify(&small, 8), expected);
    }
    product_verify(&large, large_m);
    graph_destroy(&small, graph);
    close_with_stream(&large);
    close_with_stream(&small);
}

LOOP_TEST(weights_may_be_reloaded_under_a_graph, LOOP_COUNT) {
    product p = open_on_own_stream(usual_spec(configs[_i], M));
    uint64_t fresh[2];
    for (int set = 0; set < 2; set++) {
        p.dice = (dice){test_seed() + set};
        product_draw_weights(&p);
        fresh[set] = product_run(&p, M);
    }
    ck_assert_uint_ne(fresh[0], fresh[1]);
    void *graph = capture_launch(&p, M);
    for (int load = 0; load < 3; load++) {
        p.dice = (dice){test_seed() + load % 2};
        product_draw_weights(&p);
        product_upload(&p);
        product_repack(&p);
        graph_replay(&p, graph);
        ck_assert_uint_eq(product_verify(&p, M), fresh[load % 2]);
    }
    graph_destroy(&p, graph);
    close_with_stream(&p);
}

typedef struct {
    pthread_t thread;
    const mxjit_plan *plan;
    product product;
    char failure[256]; /* Check's assertions belong to the main thread */
} worker;

static void *launch_repeatedly(void *argument) {
    worker *w = argument;
    product *p = &w->product;
    mxjit_repack_args repack = product_repack_args(p);
    mxjit_status status = mxjit_repack(w->plan, &repack, &p->weights);
    mxjit_gemm_args gemm = product_gemm_args(p, p->spec.m);
    for (int i = 0; status == MXJIT_OK && i < repeats(); i++)
        status = mxjit_gemm(w->plan, &gemm);
    if (status != MXJIT_OK || mxjit_synchronize(p->device, p->stream) != MXJIT_OK)
        strncpy(w->failure, mxjit_last_error(), sizeof w->failure - 1);
    return NULL;
}

LOOP_TEST(threads_may_share_a_plan, LOOP_COUNT) {
    worker workers[4] = {0};
    for (int i = 0; i < MX_COUNT(workers); i++) {
        product *p = &workers[i].product;
        *p = open_on_own_stream(usual_spec(configs[_i], 1 + 6 * i));
        product_upload(p);
        workers[i].plan = workers[0].product.plan;
    }
    for (int i = 0; i < MX_COUNT(workers); i++)
        ck_assert_int_eq(pthread_create(&workers[i].thread, NULL, launch_repeatedly, &workers[i]),
                         0);
    for (int i = 0; i < MX_COUNT(workers); i++)
        pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < MX_COUNT(workers); i++) {
        ck_assert_str_eq(workers[i].failure, "");
        product_verify(&workers[i].product, workers[i].product.spec.m);
        close_with_stream(&workers[i].product);
    }
}

LOOP_TEST(a_launch_goes_to_the_callers_context, LOOP_COUNT) {
    if (test_options.backend != MXJIT_BACKEND_CUDA)
        test_skip("needs --device cuda");
    product_spec spec = usual_spec(configs[_i], M);
    product first = product_open(spec);
    uint64_t expected = product_run(&first, M);

    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    ck_assert_ptr_nonnull(cuda);
    int (*create_context)(void **, unsigned, int) = dlsym(cuda, "cuCtxCreate_v2");
    int (*current_context)(void **) = dlsym(cuda, "cuCtxGetCurrent");
    int (*destroy_context)(void *) = dlsym(cuda, "cuCtxDestroy_v2");
    ck_assert(create_context && current_context && destroy_context);
    void *context;
    ck_assert_int_eq(create_context(&context, 0, 0), 0);

    /* The buffers and the stream are of the new context, and the plan is older than it. */
    product second = open_on_own_stream(spec);
    mxjit_plan *own = second.plan;
    second.plan = first.plan;
    ck_assert_uint_eq(product_run(&second, M), expected);
    second.plan = own;
    close_with_stream(&second);

    void *current;
    ck_assert_int_eq(current_context(&current), 0);
    ck_assert_ptr_eq(current, context);
    ck_assert_int_eq(destroy_context(context), 0);
    ck_assert_uint_eq(product_run(&first, M), expected);
    product_close(&first);
    dlclose(cuda);
}
