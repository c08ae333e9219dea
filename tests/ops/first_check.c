/* The first check on a real device. */
#include "mxjit_quantize.h"
#include "tests/ops/product.h"
#include "tests/ops/streams.h"

static const mxjit_problem problems[] = {
    {.weights = MXJIT_NVFP4, .n = 96, .k = 128, .max_m = 8},
    {.op = MXJIT_MOE,
     .weights = MXJIT_MXFP4,
     .groups = 2,
     .top_k = 2,
     .n = 64,
     .k = 64,
     .max_m = 8},
    {.op = MXJIT_QUANTIZE, .x = MXJIT_BF16, .acts = MXJIT_MXFP4},
};

TEST(it_leaves_a_capture_valid) {
    if (test_options.backend != MXJIT_BACKEND_CUDA)
        test_skip("needs --device cuda");
    mxjit_device_options options = {.size = sizeof options,
                                    .backend = test_options.backend,
                                    .target = test_options.target,
                                    .flags = MXJIT_DEVICE_CHECK_KERNELS};
    mxjit_device *checking;
    ASSERT_OK(mxjit_device_open(&options, &checking));
    product p = product_open(usual_spec(configs[DIRECT], 3));
    product_run(&p, 3);
    p.stream = stream_create(p.device);
    product_upload(&p);

    capture_begin(&p);
    for (int i = 0; i < MX_COUNT(problems); i++) {
        mxjit_problem problem = problems[i];
        problem.size = sizeof problem;
        mxjit_plan *plan;
        ASSERT_OK(mxjit_plan_create(checking, &problem, NULL, &plan));
        mxjit_plan_destroy(plan);
    }
    product_launch(&p, 3);
    void *graph = capture_end(&p);
    graph_replay(&p, graph);
    product_verify(&p, 3);

    graph_destroy(&p, graph);
    stream_destroy(p.device, p.stream);
    product_close(&p);
    mxjit_device_close(checking);
}
