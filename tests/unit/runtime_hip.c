/* The HIP driver, against a mock of the runtime that is given real code objects. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/launch/plan.h"
#include "tests/mock_hip/mock_hip.h"
#include "tests/support/harness.h"

/* Once it is loaded, its soname makes it the answer to every dlopen of libamdhip64.so.7. */
static mock_hip *start(const char *architecture) {
    if (test_options.backend != MXJIT_BACKEND_SIM)
        test_skip("the mock runtime is not for a machine with a GPU");
    void *library = dlopen(test_program_path("../mock/libamdhip64.so.7"), RTLD_NOW);
    ck_assert_msg(library, "%s", dlerror());
    mock_hip *mock = dlsym(library, "mock");
    *mock = (mock_hip){.architecture = architecture};
    setenv("MXJIT_CHECK_KERNELS", "0", 1); /* its kernels compute nothing */
    return mock;
}

static void stop(mock_hip *mock, mxjit_device *device) {
    mxjit_device_close(device);
    ck_assert_int_eq(mock->live_objects, 0);
    mock->architecture = NULL;
    unsetenv("MXJIT_CHECK_KERNELS");
}

static mxjit_device *open_gpu(int ordinal) {
    mxjit_device_options options = {
        .size = sizeof options, .backend = MXJIT_BACKEND_HIP, .ordinal = ordinal};
    mxjit_device *device;
    ASSERT_OK(mxjit_device_open(&options, &device));
    return device;
}

static mxjit_status plan_problem(mxjit_device *device, mxjit_problem problem, mxjit_plan **plan) {
    problem.size = sizeof problem;
    problem.max_m = 8;
    return mxjit_plan_create(device, &problem, NULL, plan);
}

static mxjit_status plan_small(mxjit_device *device, mxjit_plan **plan) {
    return plan_problem(device, (mxjit_problem){.weights = MXJIT_MXFP4, .n = 200, .k = 128}, plan);
}

TEST(an_amd_gpu_describes_itself_or_says_what_is_missing) {
    mock_hip *mock = start(NULL);
    mxjit_device_options options = {.size = sizeof options, .backend = MXJIT_BACKEND_HIP};
    mxjit_device *device;
    ASSERT_REFUSED(mxjit_device_open(&options, &device), MXJIT_NO_DEVICE, "no ROCm-capable device");
    mock->architecture = "gfx942:sramecc+:xnack-";
    options.ordinal = MOCK_HIP_GPUS;
    ASSERT_REFUSED(mxjit_device_open(&options, &device), MXJIT_NO_DEVICE, "there is no GPU 2");
    options.ordinal = 0;
    options.target = "sm_80";
    ASSERT_REFUSED(mxjit_device_open(&options, &device), MXJIT_UNSUPPORTED, "runs gfx942");

    device = open_gpu(0);
    mxjit_device_info info = {.size = sizeof info};
    ASSERT_OK(mxjit_device_describe(device, &info));
    ck_assert_str_eq(info.name, "Mock Instinct");
    ck_assert_str_eq(info.target, "gfx942");
    ck_assert(info.backend == MXJIT_BACKEND_HIP && info.compute_units == MOCK_HIP_UNITS);
    ck_assert_int_eq(info.shared_bytes, MOCK_HIP_SHARED_BYTES);
    stop(mock, device);
}

TEST(an_amd_gpu_of_another_kind_is_refused_by_name) {
    mock_hip *mock = start("gfx1100");
    mxjit_device *device = open_gpu(0);
    mxjit_plan *plan;
    ASSERT_REFUSED(plan_small(device, &plan), MXJIT_UNSUPPORTED, "gfx1100");
    stop(mock, device);
}

TEST(compiling_takes_no_program_of_the_machines) {
    const char *path = test_format("%s", getenv("PATH"));
    setenv("PATH", test_scratch_path(""), 1);
    mock_hip *mock = start("gfx942");
    mxjit_device *device = open_gpu(0);
    mxjit_plan *plan;
    ASSERT_OK(
        plan_problem(device, (mxjit_problem){.weights = MXJIT_MXFP4, .n = 72, .k = 96}, &plan));
    setenv("PATH", path, 1);
    mxjit_plan_destroy(plan);
    stop(mock, device);
}

LOOP_TEST(no_failure_of_ours_stays_in_hip_for_others_to_find, 3) {
    static const char *const failing[] = {"hipModuleLoadData", "hipMalloc", "hipStreamIsCapturing"};
    mock_hip *mock = start("gfx942");
    mxjit_device *device = open_gpu(0);
    mock->failing = failing[_i];
    mock->failure = 906;
    mxjit_plan *plan;
    void *memory;
    if (_i == 0)
        ASSERT_STATUS(plan_small(device, &plan), MXJIT_DEVICE_FAILED);
    else if (_i == 1)
        ASSERT_STATUS(mxjit_alloc(device, 16, &memory), MXJIT_DEVICE_FAILED);
    else
        ck_assert(device->driver->is_capturing(device->self, NULL));
    ck_assert_uint_eq(mock->last_error, 0);

    mock->last_error = 700; /* and one of the caller's own stays where it is */
    ASSERT_OK(mxjit_synchronize(device, NULL));
    ck_assert_uint_eq(mock->last_error, 700);
    stop(mock, device);
}

LOOP_TEST(a_launch_reaches_the_plans_gpu_and_leaves_the_current_one, 2) {
    mock_hip *mock = start(_i ? "gfx950" : "gfx942:sramecc+:xnack-");
    mxjit_device *device = open_gpu(1);
    mxjit_plan *plan;
    mock->capturing = true;
    ASSERT_OK(plan_small(device, &plan));
    ck_assert(!mock->capture_spoilt);
    ck_assert(device->driver->is_capturing(device->self, &plan));
    ck_assert(!device->driver->is_capturing(device->self, NULL));

    const mx_kernel *kernel = &plan->program->kernels[1];
    mx_launch launch = {.function = plan->functions[1],
                        .stream = &launch,
                        .blocks = 7,
                        .threads = kernel->recipe.threads,
                        .shared_bytes = kernel->recipe.shared_bytes,
                        .parameter_count = 1,
                        .parameters = {-5}};
    ASSERT_OK(device->driver->launch(device->self, &launch));
    ck_assert_str_eq(mock->last_launch.name, test_format("%s.kd", kernel->name));
    ck_assert(mock->last_launch.gpu == 1 && mock->current_gpu == 0);
    ck_assert(mock->last_launch.blocks == 7 && mock->last_launch.stream == &launch);
    ck_assert_int_eq(mock->last_launch.threads, launch.threads);
    ck_assert_int_eq(mock->last_launch.shared_bytes, launch.shared_bytes);
    ck_assert_int_eq(mock->last_launch.first_parameter, -5);

    launch.blocks = INT32_MAX;
    ASSERT_REFUSED(device->driver->launch(device->self, &launch), MXJIT_UNSUPPORTED, "blocks");
    mxjit_plan_destroy(plan);
    ck_assert(!mock->capture_spoilt);
    stop(mock, device);
}

static void assert_valid_code(const mx_kernel *kernel) {
    const char *path = test_scratch_path("kernel");
    FILE *file = fopen(path, "wb");
    ck_assert(file && fwrite(kernel->binary.data, kernel->binary.size, 1, file) == 1 &&
              fclose(file) == 0);
    const char *code;
    if (test_shell(&code, "'%s'/llvm-objdump -d '%s'", LLVM_PROGRAMS, path) == 127)
        test_skip("needs llvm-objdump");
    ASSERT_CONTAINS(code, "s_endpgm");
    ck_assert_msg(!strstr(code, ".long") && !strstr(code, "<unknown>"), "%s", kernel->name);
    ck_assert_msg(!strstr(code, "scratch_"), "%s spills", kernel->name);
}

#define EXPERTS .weights = MXJIT_MXFP4, .n = 128, .k = 128, .groups = 8

/* The simulator never meets the back end, so here every other template does. */
LOOP_TEST(every_op_becomes_valid_code, 2) {
    static const mxjit_problem problems[] = {
        {.op = MXJIT_MOE, EXPERTS, .top_k = 2, .acts = MXJIT_MXFP4},
        {.op = MXJIT_MASKED, EXPERTS, .activation = MXJIT_ACTIVATION_GELU},
        {.weights = MXJIT_MXFP6_E2M3,
         .acts = MXJIT_MXFP8_E4M3,
         .y = MXJIT_F32,
         .flags = MXJIT_PROBLEM_ACCUMULATE,
         .n = 128,
         .k = 128},
        {.op = MXJIT_QUANTIZE,
         .x = MXJIT_BF16,
         .acts = MXJIT_MXFP4,
         .rounding = MXJIT_ROUND_STOCHASTIC,
         .quantize_flags = MXJIT_QUANTIZE_COLUMNWISE | MXJIT_QUANTIZE_HADAMARD},
        {.op = MXJIT_QUANTIZE, .x = MXJIT_F16, .acts = MXJIT_NVFP4},
        {.op = MXJIT_DEQUANTIZE, .x = MXJIT_MXFP8_E5M2, .y = MXJIT_F16},
    };
    mock_hip *mock = start(_i ? "gfx950" : "gfx942");
    mxjit_device *device = open_gpu(0);
    for (int i = 0; i < MX_COUNT(problems); i++) {
        mxjit_plan *plan;
        ASSERT_OK(plan_problem(device, problems[i], &plan));
        for (int j = 0; j < plan->program->kernel_count; j++)
            assert_valid_code(&plan->program->kernels[j]);
        mxjit_plan_destroy(plan);
    }
    stop(mock, device);
}

TEST(memory_streams_and_graphs_work_through_hip) {
    mock_hip *mock = start("gfx942");
    mxjit_device *device = open_gpu(0);
    const mx_driver *driver = device->driver;
    void *memory, *stream, *graph;
    char text[8] = "abcdefg";
    ASSERT_OK(mxjit_alloc(device, sizeof text, &memory));
    ASSERT_OK(driver->create_stream(device->self, &stream));
    ASSERT_OK(mxjit_upload(device, memory, text, sizeof text));
    ASSERT_OK(driver->fill(device->self, stream, memory, '-', 2));
    ASSERT_OK(driver->copy(device->self, stream, (char *)memory + 4, (char *)memory + 1, 2));
    ASSERT_OK(mxjit_synchronize(device, stream));
    ASSERT_OK(mxjit_download(device, text, memory, sizeof text));
    ck_assert_str_eq(text, "--cd-cg");

    double microseconds = 0;
    ASSERT_OK(driver->begin_capture(device->self, stream));
    ASSERT_OK(driver->end_capture(device->self, stream, &graph));
    ASSERT_OK(driver->replay(device->self, stream, graph, &microseconds));
    ck_assert(microseconds == 250);
    driver->destroy_graph(device->self, graph);
    driver->destroy_stream(device->self, stream);
    mxjit_free(device, memory);
    stop(mock, device);
}

TEST(a_failure_of_hip_is_named_and_leaks_nothing) {
    mock_hip *mock = start("gfx942");
    mxjit_device *device = open_gpu(1);
    mxjit_plan *plan;
    void *memory;
    mock->failure = 2;
    mock->failing = "hipMalloc";
    ASSERT_REFUSED(mxjit_alloc(device, 64, &memory), MXJIT_OUT_OF_MEMORY, "64 bytes");
    mock->failure = 500;
    mock->failing = "hipModuleGetFunction";
    ASSERT_REFUSED(plan_small(device, &plan), MXJIT_DEVICE_FAILED, "(HIP error 500)");
    ck_assert_int_eq(mock->current_gpu, 0);
    stop(mock, device);
}
