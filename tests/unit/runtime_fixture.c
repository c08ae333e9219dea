#include "tests/unit/runtime_fixture.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/plan/request.h"
#include "runtime/store/cache.h"

static mx_node add_node(mx_recipe *recipe, mx_node_rule rule) {
    recipe->nodes[recipe->node_count] = rule;
    return (mx_node)recipe->node_count++;
}

static mx_node constant(mx_recipe *recipe, int64_t value) {
    return add_node(recipe, (mx_node_rule){.op = MX_NODE_CONSTANT, .literal = value});
}

static mx_node with_m(mx_recipe *recipe, mx_node_op op, mx_node right) {
    return add_node(recipe, (mx_node_rule){.op = (uint8_t)op, .left = MX_IN_M, .right = right});
}

/* Node i of the recipe is input i. */
static mx_recipe *add_kernel(mx_program *program, const char *name, int tensor_maps,
                             int workspace_per_row) {
    mx_kernel *kernel = &program->kernels[program->kernel_count++];
    kernel->key = mx_cache_key(name);
    (void)snprintf(kernel->name, sizeof kernel->name, "%s", name);
    (void)snprintf(kernel->schedule, sizeof kernel->schedule, "{%s = true}", name);
    mock_cubin *cubin = malloc(sizeof *cubin);
    ck_assert_ptr_nonnull(cubin);
    *cubin = (mock_cubin){(uint8_t)tensor_maps, MX_MAX_PARAMETERS,
                          "Cuda compilation tools, release 13.0, V13.0.88"};
    kernel->binary = (mx_bytes){cubin, sizeof *cubin};

    mx_recipe *recipe = &kernel->recipe;
    *recipe = (mx_recipe){.tensor_map_count = tensor_maps, .threads = 128, .overlaps = true};
    for (int i = 0; i < MX_MAX_PARAMETERS; i++)
        recipe->parameters[recipe->parameter_count++] =
            add_node(recipe, (mx_node_rule){.op = MX_NODE_INPUT, .literal = i});
    recipe->blocks = MX_IN_M;
    recipe->workspace_bytes = with_m(recipe, MX_NODE_MUL, constant(recipe, workspace_per_row));
    return recipe;
}

mx_program *sample_program(void) {
    mx_program *program = calloc(1, sizeof *program);
    ck_assert_ptr_nonnull(program);
    mx_recipe *repack = add_kernel(program, "repack", 0, 0);
    repack->blocks = constant(repack, 1);
    add_kernel(program, "small", 0, 1024);
    mx_recipe *large = add_kernel(program, "large", 1, 16);
    large->threads = 384;
    large->shared_bytes = 200000;
    large->tensor_maps[0] = (mx_tensor_map_rule){
        .rank = 2,
        .element_bytes = 2,
        .swizzle_bytes = 128,
        .address = MX_IN_X,
        .extent = {constant(large, SAMPLE_K), MX_IN_M},
        .stride = {0, MX_IN_X_STRIDE},
        .box = {constant(large, 64), constant(large, 32)},
    };
    mx_recipe *reduce = add_kernel(program, "reduce", 0, 0);
    reduce->overlaps = false;
    reduce->blocks =
        with_m(reduce, MX_NODE_MUL, with_m(reduce, MX_NODE_LESS, constant(reduce, 100)));

    program->layout = SAMPLE_LAYOUT;
    program->packed_bytes = SAMPLE_PACKED_BYTES;
    program->repack = (mx_steps){.count = 1, .kernels = {0}};
    program->bucket_count = 2;
    program->buckets[0] =
        (mx_bucket){.min_m = 1, .max_m = 16, .steps = {.count = 1, .kernels = {1}}};
    program->buckets[1] =
        (mx_bucket){.min_m = 17, .max_m = SAMPLE_MAX_M, .steps = {.count = 2, .kernels = {2, 3}}};
    return program;
}

mxjit_problem sample_problem(void) {
    return (mxjit_problem){.size = sizeof(mxjit_problem),
                           .weights = MXJIT_MXFP4,
                           .n = SAMPLE_N,
                           .k = SAMPLE_K,
                           .max_m = SAMPLE_MAX_M};
}

/* Once it is loaded, its soname makes it the answer to every dlopen of libcuda.so.1. */
mock_cuda *mock_start(void) {
    if (test_options.backend == MXJIT_BACKEND_CUDA)
        test_skip("the mock driver cannot share a process with the real one");
    void *library = dlopen(test_program_path("../mock/libcuda.so.1"), RTLD_NOW);
    ck_assert_msg(library, "%s", dlerror());
    mock_cuda *mock = dlsym(library, "mock");
    ck_assert_ptr_nonnull(mock);
    *mock = (mock_cuda){.present = true,
                        .version = 13000,
                        .major = 9,
                        .push = mock->push,
                        .pop = mock->pop,
                        .current = mock->current};
    return mock;
}

void mock_stop(mock_cuda *mock) {
    CUcontext current;
    ck_assert_uint_eq(mock->current(&current), MX_CU_SUCCESS);
    ck_assert_ptr_null(current);
    ck_assert_int_eq(mock->live_objects, 0);
    mock->present = false;
}

mxjit_device_options mock_options(void) {
    return (mxjit_device_options){.size = sizeof(mxjit_device_options),
                                  .cache_dir = test_scratch_path("cache"),
                                  .flags = MXJIT_DEVICE_NO_JIT};
}

void sample_store(const mxjit_device *device, const mxjit_problem *problem) {
    mxjit_problem resolved;
    mx_request request;
    ASSERT_OK(mx_request_read(device, problem, NULL, &resolved, &request));
    mx_program *program = sample_program();
    for (int i = 0; i < program->kernel_count; i++)
        mx_cache_store_kernel(device->cache_dir, &program->kernels[i]);
    mx_cache_store_program(device->cache_dir, mx_request_key(device, &request), program);
    mx_program_free(program);
}

sample_plan sample_open(mxjit_problem problem) {
    sample_plan sample = {.mock = mock_start()};
    mxjit_device_options options = mock_options();
    ASSERT_OK(mxjit_device_open(&options, &sample.device));
    sample_store(sample.device, &problem);
    ASSERT_OK(mxjit_plan_create(sample.device, &problem, NULL, &sample.plan));
    return sample;
}

void sample_close(sample_plan sample) {
    mxjit_plan_destroy(sample.plan);
    mxjit_device_close(sample.device);
    mock_stop(sample.mock);
}

mxjit_gemm_args sample_gemm_args(int64_t m) {
    return (mxjit_gemm_args){
        .size = sizeof(mxjit_gemm_args),
        .m = m,
        .x = sample_address(1, 0),
        .weights = {sample_address(2, 0), SAMPLE_LAYOUT},
        .y = sample_address(3, 0),
        .workspace = sample_address(4, 0),
        .workspace_bytes = 16384,
    };
}
