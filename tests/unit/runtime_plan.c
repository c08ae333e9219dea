/* Planning from stored programs, and what a plan tells. */
#include "tests/unit/runtime_fixture.h"

TEST(a_plan_lists_its_kernels_and_sizes) {
    sample_plan sample = sample_open(sample_problem());
    ck_assert_int_eq(mxjit_plan_kernel_count(sample.plan), 2);
    mxjit_kernel_info info = {.size = sizeof info};
    ASSERT_OK(mxjit_plan_kernel(sample.plan, 1, &info));
    ck_assert_str_eq(info.name, "large");
    ck_assert_str_eq(info.schedule, "{large = true}");
    ck_assert(info.min_m == 17 && info.max_m == SAMPLE_MAX_M);
    ck_assert(info.threads == 384 && info.shared_bytes == 200000);
    ASSERT_REFUSED(mxjit_plan_kernel(sample.plan, 2, &info), MXJIT_INVALID_ARGUMENT, "has 2");
    ASSERT_REFUSED(mxjit_plan_kernel(sample.plan, -1, &info), MXJIT_INVALID_ARGUMENT, "has 2");
    ck_assert_uint_eq(mxjit_packed_bytes(sample.plan), SAMPLE_PACKED_BYTES);
    sample_close(sample);
}

TEST(the_workspace_is_enough_for_every_smaller_m) {
    sample_plan sample = sample_open(sample_problem());
    ck_assert_uint_eq(mxjit_workspace_bytes(sample.plan, 0), 0);
    ck_assert_uint_eq(mxjit_workspace_bytes(sample.plan, 2), 2048);
    ck_assert_uint_eq(mxjit_workspace_bytes(sample.plan, 17), 16384);
    ck_assert_uint_eq(mxjit_workspace_bytes(sample.plan, INT64_MAX), 16384);
    sample_close(sample);
}

static void assert_missing(mxjit_device *device, const mxjit_problem *problem,
                           const char *schedule) {
    mxjit_plan_options options = {.size = sizeof options, .schedule = schedule};
    mxjit_plan *plan = (mxjit_plan *)&options;
    ASSERT_REFUSED(mxjit_plan_create(device, problem, &options, &plan), MXJIT_NO_KERNEL,
                   "no stored kernels serve gemm weights=");
    ck_assert_ptr_null(plan);
}

#define MISSES(change) (p = sample_problem(), (change), assert_missing(sample.device, &p, NULL))

TEST(everything_that_shapes_a_program_is_in_its_key) {
    sample_plan sample = sample_open(sample_problem());
    mxjit_problem p;
    MISSES((p.weights = MXJIT_NVFP4, p.block = 32));
    MISSES(p.block = 64);
    MISSES((p.x = MXJIT_F16, p.y = MXJIT_BF16));
    MISSES(p.y = MXJIT_F32);
    MISSES(p.bias = MXJIT_F32);
    MISSES(p.global_scale = MXJIT_GLOBAL_SCALE_TENSOR);
    MISSES(p.flags = MXJIT_PROBLEM_UNALIGNED);
    MISSES(p.n++);
    MISSES(p.k *= 2);
    MISSES(p.min_m = 2);
    MISSES(p.max_m--);
    p = sample_problem();
    assert_missing(sample.device, &p, "");

    mxjit_device_options options = mock_options();
    options.compute_units = 8;
    mxjit_device *smaller;
    ASSERT_OK(mxjit_device_open(&options, &smaller));
    assert_missing(smaller, &p, NULL);
    mxjit_device_close(smaller);
    sample_close(sample);
}

TEST(without_compiling_only_what_is_stored_is_supported) {
    mxjit_problem problem = sample_problem();
    sample_plan sample = sample_open(problem);
    problem.x = MXJIT_BF16; /* the default, spelt out */
    ASSERT_OK(mxjit_supported(sample.device, &problem));
    problem.n = 80;
    ASSERT_REFUSED(mxjit_supported(sample.device, &problem), MXJIT_NO_KERNEL, "n=80 k=128");
    problem.k = 100;
    ASSERT_REFUSED(mxjit_supported(sample.device, &problem), MXJIT_INVALID_ARGUMENT, "K is 100");
    sample_close(sample);
}

TEST(emitting_checks_its_arguments) {
    mxjit_problem problem = sample_problem();
    sample_plan sample = sample_open(problem);
    mxjit_device *device = sample.device;
    void *code;
    size_t bytes;
    ASSERT_REFUSED(mxjit_emit(device, &problem, NULL, 0, MXJIT_CODE_LLVM, &code, &bytes),
                   MXJIT_INVALID_ARGUMENT, "M is 0");
    ASSERT_REFUSED(mxjit_emit(device, &problem, NULL, 1, (mxjit_code)3, &code, &bytes),
                   MXJIT_INVALID_ARGUMENT, "no kind of code");
    ASSERT_REFUSED(mxjit_emit(device, &problem, NULL, 1, MXJIT_CODE_LLVM, &code, &bytes),
                   MXJIT_NO_KERNEL, "needs the compiler");
    sample_close(sample);
}

TEST(a_failed_load_names_the_kernel_and_leaks_nothing) {
    static const char *const steps[] = {"cuLibraryLoadData", "cuLibraryGetKernel",
                                        "cuKernelSetAttribute", "cuKernelGetFunction", NULL};
    mxjit_problem problem = sample_problem();
    sample_plan sample = sample_open(problem);
    sample.mock->failure = 999;
    for (const char *const *step = steps; (sample.mock->failing = *step); step++) {
        mxjit_plan *plan;
        ASSERT_REFUSED(mxjit_plan_create(sample.device, &problem, NULL, &plan), MXJIT_DEVICE_FAILED,
                       test_format("cannot load repack: %s failed: mock failure", *step));
    }
    sample_close(sample);
}

TEST(planning_leaves_a_capture_valid) {
    mxjit_problem problem = sample_problem();
    sample_plan sample = sample_open(problem);
    sample.mock->capturing = true;
    mxjit_plan *plan;
    ASSERT_OK(mxjit_plan_create(sample.device, &problem, NULL, &plan));
    mxjit_plan_destroy(plan);
    ck_assert(!sample.mock->capture_spoilt);

    /* The thread's mode is as strict as it was. */
    ASSERT_OK(mxjit_synchronize(sample.device, NULL));
    ck_assert(sample.mock->capture_spoilt);
    sample_close(sample);
}

/* Plans on a device of its own, as another process would, and counts what that compiled. */
static int64_t compiled_by_planning(void) {
    mxjit_device_options options = mock_options();
    options.flags = 0;
    mxjit_problem problem = sample_problem();
    problem.max_m = 1;
    mxjit_device *device;
    mxjit_plan *plan;
    mxjit_device_info info = {.size = sizeof info};
    ASSERT_OK(mxjit_device_open(&options, &device));
    ASSERT_OK(mxjit_plan_create(device, &problem, NULL, &plan));
    ASSERT_OK(mxjit_device_describe(device, &info));
    mxjit_plan_destroy(plan);
    mxjit_device_close(device);
    return info.compiled;
}

TEST(only_what_is_missing_or_damaged_is_compiled) {
    mock_cuda *mock = mock_start();
    const char *cache = mock_options().cache_dir;
    ck_assert_int_ge(compiled_by_planning(), 2);
    ck_assert_int_eq(compiled_by_planning(), 0);
    ck_assert_int_eq(test_shell(NULL, "set -- '%s'/*.kernel && truncate -s -1 \"$1\"", cache), 0);
    ck_assert_int_eq(compiled_by_planning(), 1);
    ck_assert_int_eq(test_shell(NULL, "rm '%s'/*.program", cache), 0);
    ck_assert_int_eq(compiled_by_planning(), 0);
    ck_assert_int_eq(test_shell(NULL, "test -s '%s'/*.program", cache), 0);
    mock_stop(mock);
}

TEST(an_offline_device_answers_but_loads_nothing) {
    mxjit_device_options options = {.size = sizeof options, .backend = MXJIT_BACKEND_OFFLINE};
    mxjit_device *device;
    ASSERT_OK(mxjit_device_open(&options, &device));
    mxjit_device_info info = {.size = sizeof info};
    ASSERT_OK(mxjit_device_describe(device, &info));
    ck_assert_int_eq(info.backend, MXJIT_BACKEND_OFFLINE);
    ck_assert_str_eq(info.target, "sm_90a");
    mxjit_problem problem = sample_problem();
    ASSERT_OK(mxjit_supported(device, &problem));
    mxjit_plan *plan;
    void *memory;
    ASSERT_REFUSED(mxjit_plan_create(device, &problem, NULL, &plan), MXJIT_UNSUPPORTED, "offline");
    ASSERT_REFUSED(mxjit_alloc(device, 1, &memory), MXJIT_UNSUPPORTED, "offline");
    mxjit_device_close(device);
}
