#include "runtime/launch/launch.h"

#include <inttypes.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

const mx_steps *mx_steps_for(const mxjit_plan *plan, int64_t m) {
    const mx_program *program = plan->program;
    int i = 0;
    while (i + 1 < program->bucket_count && program->buckets[i].max_m < m)
        i++;
    return &program->buckets[i].steps;
}

static mx_tensor_map tensor_map_from(const mx_tensor_map_rule *rule, const int64_t *values) {
    mx_tensor_map map = {
        .rank = rule->rank,
        .element_bytes = rule->element_bytes,
        .stored_bits = rule->stored_bits,
        .swizzle_bytes = rule->swizzle_bytes,
        .address = (uint64_t)values[rule->address],
    };
    for (int i = 0; i < rule->rank; i++) {
        map.extent[i] = (uint64_t)values[rule->extent[i]];
        map.stride[i] = i == 0 ? 0 : (uint64_t)values[rule->stride[i]];
        map.box[i] = (uint32_t)values[rule->box[i]];
    }
    return map;
}

static void follow(const mx_recipe *recipe, const int64_t *values, const mx_call *call,
                   mx_launch *launch) {
    launch->stream = call->stream;
    launch->blocks = values[recipe->blocks];
    launch->threads = recipe->threads;
    launch->shared_bytes = recipe->shared_bytes;
    launch->overlap = recipe->overlaps && call->may_overlap;
    launch->tensor_map_count = recipe->tensor_map_count;
    for (int i = 0; i < recipe->tensor_map_count; i++)
        launch->tensor_maps[i] = tensor_map_from(&recipe->tensor_maps[i], values);
    launch->parameter_count = recipe->parameter_count;
    for (int i = 0; i < recipe->parameter_count; i++)
        launch->parameters[i] = values[recipe->parameters[i]];
}

/* Only weights are padded on their way, and that takes more alignment than any other use. */
static mxjit_status check_padded_tensors(const mx_launch *launch) {
    enum { ALIGNMENT = 32 };
    for (int i = 0; i < launch->tensor_map_count; i++)
        if (launch->tensor_maps[i].stored_bits && launch->tensor_maps[i].address % ALIGNMENT != 0)
            return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                           "on this GPU, these packed weights must be aligned to %d bytes",
                           ALIGNMENT);
    return MXJIT_OK;
}

mxjit_status mx_launches_prepare(const mxjit_plan *plan, const mx_steps *steps, mx_call *call,
                                 mx_launches *launches) {
    call->inputs[MX_IN_COMPUTE_UNITS] = mx_plan_compute_units(plan);
    launches->workspace_bytes = 0;
    launches->count = 0;
    for (int i = 0; i < steps->count; i++) {
        const mx_kernel *kernel = &plan->program->kernels[steps->kernels[i]];
        const mx_recipe *recipe = &kernel->recipe;
        int64_t values[MX_MAX_NODES];
        mx_recipe_evaluate(recipe, call->inputs, values);
        int64_t blocks = values[recipe->blocks];
        if (blocks < 0 || blocks > INT32_MAX)
            return MX_FAIL(MXJIT_UNSUPPORTED, "%s would need %" PRId64 " blocks, and %d can run",
                           kernel->name, blocks, INT32_MAX);
        if (blocks == 0)
            continue;
        mx_launch *launch = &launches->launches[launches->count++];
        launch->function = plan->functions[steps->kernels[i]];
        follow(recipe, values, call, launch);
        MX_TRY(check_padded_tensors(launch));
        launches->workspace_bytes =
            mx_max(launches->workspace_bytes, values[recipe->workspace_bytes]);
    }
    return MXJIT_OK;
}

mxjit_status mx_launches_start(const mxjit_plan *plan, const mx_launches *launches) {
    const mxjit_device *device = plan->device;
    for (int i = 0; i < launches->count; i++)
        MX_TRY(device->driver->launch(device->self, &launches->launches[i]));
    return MXJIT_OK;
}
