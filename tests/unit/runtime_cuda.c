/* Devices and the CUDA driver, against a mock of libcuda. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "mxjit_workload.h"
#include "runtime/base/arithmetic.h"
#include "runtime/device/device.h"
#include "runtime/drivers/cuda_gpu.h"
#include "runtime/plan/request.h"
#include "runtime/store/cache.h"
#include "tests/unit/runtime_fixture.h"

static void assert_open_refused(const mxjit_device_options *options, mxjit_status status,
                                const char *words) {
    mxjit_device *device = (mxjit_device *)&status;
    ASSERT_REFUSED(mxjit_device_open(options, &device), status, words);
    ck_assert_ptr_null(device);
}

#define REFUSES(change, status, words)                                                             \
    (o = mock_options(), (change), assert_open_refused(&o, status, words))

TEST(opening_refuses_by_name) {
    mock_cuda *mock = mock_start();
    mxjit_device_options o;
    REFUSES(o.size = 0, MXJIT_INVALID_ARGUMENT, "sizeof(mxjit_device_options)");
    REFUSES(o.flags = 0xc000, MXJIT_INVALID_ARGUMENT, "unknown flags 0xc000");
    REFUSES(o.backend = (mxjit_backend)5, MXJIT_INVALID_ARGUMENT, "5 names no back end");
    REFUSES(o.flags = MXJIT_DEVICE_HOST_MEMORY, MXJIT_INVALID_ARGUMENT, "only the simulator");
    REFUSES(o.ordinal = -1, MXJIT_INVALID_ARGUMENT, "ordinal is -1");
    REFUSES(o.compute_units = -1, MXJIT_INVALID_ARGUMENT, "compute_units is -1");
    REFUSES(o.compute_units = 1025, MXJIT_INVALID_ARGUMENT, "from 0 to 1024");
    REFUSES(o.ordinal = MOCK_GPUS, MXJIT_NO_DEVICE, "there is no GPU 2");
    REFUSES(o.backend = MXJIT_BACKEND_HIP, MXJIT_NO_DEVICE, "HIP");
    REFUSES(o.target = "sm_100a", MXJIT_UNSUPPORTED, "(Mock GPU) runs sm_90a");
    REFUSES(mock->present = false, MXJIT_NO_DEVICE, "does not start");
    REFUSES(mock->version = 11080, MXJIT_NO_DEVICE, "CUDA 11.8, but mxjit needs CUDA 12.0");
    mock_stop(mock);
}

TEST(a_device_describes_itself) {
    mock_cuda *mock = mock_start();
    mxjit_device *device;
    mxjit_device_info info = {.size = sizeof info};
    ASSERT_OK(mxjit_device_open(NULL, &device));
    ASSERT_OK(mxjit_device_describe(device, &info));
    ck_assert_str_eq(info.name, "Mock GPU");
    ck_assert_str_eq(info.target, "sm_90a");
    ck_assert(info.backend == MXJIT_BACKEND_CUDA && info.compiled == 0);
    ck_assert(info.compute_units == 132 && info.shared_bytes == MOCK_SHARED_BYTES);
    mxjit_device_close(device);

    mock->major = 8;
    mock->minor = 9;
    mxjit_device_options options = mock_options();
    options.flags = MXJIT_DEVICE_NO_CACHE;
    options.compute_units = 5;
    ASSERT_OK(mxjit_device_open(&options, &device));
    ASSERT_OK(mxjit_device_describe(device, &info));
    ck_assert_str_eq(info.target, "sm_80");
    ck_assert(info.compute_units == 5 && !info.cache_dir);
    mxjit_device_close(device);
    mock_stop(mock);
}

static const struct {
    int major, minor;
    const char *target;
    unsigned jit_target; /* as cuda.h has it; 0 where kernels stay PTX */
} later_gpus[] = {
    {10, 0, "sm_100a", 0x10064}, {10, 3, "sm_103a", 0x10067}, {10, 7, "sm_100f", 0x20064},
    {11, 0, "sm_110a", 0x1006e}, {12, 1, "sm_121a", 0x10079}, {10, 1, "sm_80", 0},
    {12, 2, "sm_80", 0},         {14, 0, "sm_80", 0},
};

LOOP_TEST(every_later_gpu_gets_a_target_and_the_first_check, MX_COUNT(later_gpus)) {
    mock_cuda *mock = mock_start();
    mock->major = later_gpus[_i].major;
    mock->minor = later_gpus[_i].minor;
    mxjit_device_options options = mock_options();
    options.flags = MXJIT_DEVICE_NO_CACHE;
    mxjit_device *device;
    ASSERT_OK(mxjit_device_open(&options, &device));
    ck_assert_str_eq(device->facts.target, later_gpus[_i].target);
    if (later_gpus[_i].jit_target)
        ck_assert_uint_eq(((mx_gpu *)device->self)->jit_target, later_gpus[_i].jit_target);
    else
        ck_assert_int_eq(device->driver->loads, MX_LOADS_ASSEMBLY);
    mxjit_problem asked = sample_problem(), resolved;
    asked.max_m = 1;
    mx_request request;
    mx_program *program;
    ASSERT_OK(mx_request_read(device, &asked, NULL, &resolved, &request));
    ASSERT_OK(mx_request_program(device, &request, &program));
    ck_assert(program->kernels[0].is_unproven);
    mx_program_free(program);
    mxjit_device_close(device);
    mock_stop(mock);
}

TEST(a_later_gpu_gets_amperes_kernels_as_ptx) {
    mock_cuda *mock = mock_start();
    mxjit_device_options options = mock_options();
    options.target = "sm_80";
    options.flags = 0;
    mxjit_device *device;
    ASSERT_OK(mxjit_device_open(&options, &device));
    ck_assert_str_eq(device->facts.target, "sm_80");
    mxjit_problem asked = sample_problem(), resolved;
    asked.max_m = 1;
    mx_request request;
    mx_program *program;
    ASSERT_OK(mx_request_read(device, &asked, NULL, &resolved, &request));
    ASSERT_OK(mx_request_program(device, &request, &program));
    const mx_kernel *kernel = &program->kernels[1];
    ck_assert(kernel->is_unproven && !kernel->recipe.overlaps);
    ck_assert_uint_eq(kernel->binary.size, strlen(kernel->binary.data) + 1);
    ASSERT_CONTAINS(kernel->binary.data, ".target sm_80");
    mx_program_free(program);
    mxjit_device_close(device);

    mock->major = 7;
    ASSERT_REFUSED(mxjit_device_open(&options, &device), MXJIT_UNSUPPORTED, "runs sm_70");
    mock_stop(mock);
}

TEST(a_launch_runs_in_the_callers_context) {
    sample_plan sample = sample_open(sample_problem());
    mock_cuda *mock = sample.mock;
    mxjit_gemm_args args = sample_gemm_args(1);
    ASSERT_OK(mxjit_gemm(sample.plan, &args));
    ck_assert_ptr_eq(mock->launches[0].context, &mock->primaries[0]);

    struct CUctx_st second = {.device = 0};
    mock->push(&second);
    ASSERT_OK(mxjit_gemm(sample.plan, &args));
    ck_assert_ptr_eq(mock->launches[1].context, &second);

    second.device = 1;
    ASSERT_REFUSED(mxjit_gemm(sample.plan, &args), MXJIT_INVALID_ARGUMENT, "on another GPU");
    ASSERT_OK(mxjit_synchronize(sample.device, NULL));
    CUcontext current;
    mock->pop(&current);
    ck_assert_ptr_eq(current, &second);

    mock->failing = "cuLaunchKernelEx";
    mock->failure = 719;
    ASSERT_REFUSED(mxjit_gemm(sample.plan, &args), MXJIT_DEVICE_FAILED, "CUDA error 719");
    sample_close(sample);
}

enum { THREADS = 4, LAUNCHES_PER_THREAD = 500 };

static void *plan_and_launch(void *shared) {
    const sample_plan *sample = shared;
    mxjit_problem problem = sample_problem();
    mxjit_gemm_args args = sample_gemm_args(200);
    mxjit_plan *own;
    if (mxjit_plan_create(sample->device, &problem, NULL, &own) == MXJIT_OK)
        for (int i = 0; i < LAUNCHES_PER_THREAD; i++)
            (void)mxjit_gemm(i % 2 ? own : sample->plan, &args);
    mxjit_plan_destroy(own);
    return NULL;
}

TEST(threads_share_a_device_and_a_plan) {
    sample_plan sample = sample_open(sample_problem());
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, plan_and_launch, &sample), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    ck_assert(sample.mock->launch_count == THREADS * LAUNCHES_PER_THREAD);
    sample_close(sample);
}

TEST(memory_round_trips) {
    sample_plan sample = sample_open(sample_problem());
    mxjit_device *device = sample.device;
    void *memory;
    char text[8];
    ASSERT_OK(mxjit_alloc(device, sizeof text, &memory));
    ASSERT_OK(mxjit_upload(device, memory, "abcdefg", sizeof text));
    ck_assert(!sample.mock->upload_in_flight);
    ASSERT_OK(device->driver->fill(device->self, NULL, memory, 'x', 2));
    ASSERT_OK(device->driver->copy(device->self, NULL, (char *)memory + 4, memory, 3));
    ASSERT_OK(mxjit_download(device, text, memory, sizeof text));
    ck_assert_str_eq(text, "xxcdxxc");
    ASSERT_REFUSED(mxjit_upload(device, memory, NULL, 1), MXJIT_INVALID_ARGUMENT, "source");
    ASSERT_REFUSED(mxjit_download(device, NULL, memory, 1), MXJIT_INVALID_ARGUMENT, "destination");
    mxjit_free(device, memory);

    ASSERT_OK(mxjit_alloc(device, 0, &memory));
    ASSERT_OK(mxjit_upload(device, memory, NULL, 0));
    mxjit_free(device, memory);
    sample.mock->failing = "cuMemAlloc_v2";
    sample.mock->failure = MX_CU_ERROR_OUT_OF_MEMORY;
    ASSERT_REFUSED(mxjit_alloc(device, 99, &memory), MXJIT_OUT_OF_MEMORY, "allocate 99 bytes");
    sample_close(sample);
}

TEST(assembling_gives_a_cubin_or_the_log) {
    sample_plan sample = sample_open(sample_problem());
    const mx_driver *driver = sample.device->driver;
    void *self = sample.device->self;
    sample.mock->capturing = true;
    mx_bytes binary;
    ASSERT_OK(driver->assemble(self, ".entry k", &binary));
    ck_assert(binary.size == sizeof(mock_cubin) && ((mock_cubin *)binary.data)->parameters == 1);
    ck_assert_uint_eq(sample.mock->jit_target, MX_CU_COMPUTE_ACCELERATED_TARGET_BASE + 90);
    ck_assert(!sample.mock->capture_spoilt);
    free(binary.data);

    static const char whole_program[] = ".entry k { setmaxnreg }";
    ASSERT_OK(driver->assemble(self, whole_program, &binary));
    ck_assert_uint_eq(binary.size, sizeof whole_program);
    ck_assert_str_eq(binary.data, whole_program);
    free(binary.data);

    ASSERT_REFUSED(driver->assemble(self, "rubbish", &binary), MXJIT_COMPILE_FAILED,
                   "line 1: cannot parse rubbish");
    sample.mock->failing = "cuLinkAddData_v2";
    sample.mock->failure = MX_CU_ERROR_UNSUPPORTED_PTX_VERSION;
    ASSERT_REFUSED(driver->assemble(self, ".entry k", &binary), MXJIT_UNSUPPORTED, "too old");
    sample_close(sample);
}

TEST(a_replay_is_timed_by_events) {
    sample_plan sample = sample_open(sample_problem());
    const mx_driver *driver = sample.device->driver;
    void *self = sample.device->self;
    mxjit_gemm_args args = sample_gemm_args(17);
    void *graph;
    ASSERT_OK(driver->create_stream(self, &args.stream));
    ASSERT_OK(driver->begin_capture(self, args.stream));
    ASSERT_OK(mxjit_gemm(sample.plan, &args));
    ASSERT_OK(driver->end_capture(self, args.stream, &graph));
    double microseconds;
    ASSERT_OK(driver->replay(self, args.stream, graph, NULL));
    ASSERT_OK(driver->replay(self, args.stream, graph, &microseconds));
    ck_assert_double_eq(microseconds, 1000);
    driver->destroy_graph(self, graph);
    driver->destroy_stream(self, args.stream);
    sample_close(sample);
}

typedef struct {
    sample_plan sample;
    bool was_in_context;
} launcher;

static mxjit_status launch_sample(void *context, void *stream, void *operands) {
    (void)operands;
    launcher *l = context;
    CUcontext current;
    l->sample.mock->current(&current);
    l->was_in_context = current == &l->sample.mock->primaries[0];
    mxjit_gemm_args args = sample_gemm_args(1);
    args.stream = stream;
    return mxjit_gemm(l->sample.plan, &args);
}

TEST(the_hosts_time_is_taken_in_the_gpus_context_beside_the_drivers) {
    launcher l = {.sample = sample_open(sample_problem())};
    mxjit_subject subject = {.size = sizeof subject, .context = &l, .launch = launch_sample};
    double ours, bare;
    ASSERT_OK(mxjit_subject_host_time(l.sample.device, &subject, 5, &ours, &bare));
    ck_assert(ours > 0 && bare > 0 && l.was_in_context);
    ck_assert_int_eq(l.sample.mock->launch_count, 5 + 5 + 5); /* to warm up, bare, and ours */
    ASSERT_OK(launch_sample(&l, NULL, NULL));
    ck_assert_int_eq(l.sample.mock->launch_count, 16);
    ck_assert(!l.was_in_context);
    ASSERT_REFUSED(mxjit_subject_time(l.sample.device, &subject, NULL, &ours),
                   MXJIT_INVALID_ARGUMENT, "a check");
    sample_close(l.sample);
}

static const struct {
    const char *tools; /* NULL for PTX */
    int driver;
    bool is_checked;
} assemblers[] = {
    {"Cuda compilation tools, release 13.0, V13.0.88", 13010, false},
    {"Cuda compilation tools, release 13.1, V13.1.80", 13000, true},
    {"nvJIT API Cuda compilation tools, release 13.0, V13.0.88", 13000, true},
    {"", 13000, true},
    {NULL, 13000, false},
    {NULL, 12080, true},
};

/* The mock runs nothing, so every check fails. Just one of the stored kernels has the assembler. */
LOOP_TEST(hopper_gets_the_first_check_under_an_untested_assembler, MX_COUNT(assemblers)) {
    mock_cuda *mock = mock_start();
    mock->version = assemblers[_i].driver;
    mxjit_device_options options = mock_options();
    mxjit_device *device;
    ASSERT_OK(mxjit_device_open(&options, &device));
    mxjit_problem problem = sample_problem();
    sample_store(device, &problem);
    mx_program *program = sample_program();
    mx_kernel *large = &program->kernels[2];
    mock_cubin *cubin = large->binary.data;
    if (assemblers[_i].tools) {
        (void)snprintf(cubin->tools, sizeof cubin->tools, "%s", assemblers[_i].tools);
    } else {
        memset(cubin, 1, sizeof *cubin - 1); /* text, which the mock reads as a signature */
    }
    mx_cache_store_kernel(device->cache_dir, large);
    mx_program_free(program);

    struct CUctx_st other_gpu = {.device = 1};
    mock->push(&other_gpu);
    mock->capturing = true;
    mxjit_plan *plan;
    mxjit_status status = mxjit_plan_create(device, &problem, NULL, &plan);
    ck_assert_int_eq(status, assemblers[_i].is_checked ? MXJIT_WRONG_RESULT : MXJIT_OK);
    ck_assert(!mock->capture_spoilt && (mock->launch_count > 0) == assemblers[_i].is_checked);
    mxjit_plan_destroy(plan);
    mock->pop(&(CUcontext){NULL});
    mxjit_device_close(device);
    mock_stop(mock);
}
