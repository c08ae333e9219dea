#include "runtime/launch/plan.h"

#include <stdlib.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/problem/groups.h"

mxjit_status mx_plan_load(mxjit_plan *plan) {
    const mxjit_device *device = plan->device;
    for (; plan->loaded < plan->program->kernel_count; plan->loaded++)
        MX_TRY(device->driver->load(device->self, &plan->program->kernels[plan->loaded],
                                    &plan->functions[plan->loaded]));
    return MXJIT_OK;
}

void mx_plan_unload(mxjit_plan *plan) {
    while (plan->loaded > 0)
        plan->device->driver->unload(plan->device->self, plan->functions[--plan->loaded]);
    mx_program_free(plan->program);
    plan->program = NULL;
}

mxjit_status mx_plan_adopt(mxjit_device *device, const mxjit_problem *problem, mx_program *program,
                           mxjit_plan **plan) {
    mxjit_plan loaded = {.device = device, .problem = *problem, .program = program};
    mxjit_status status = mx_plan_load(&loaded);
    *plan = status == MXJIT_OK ? malloc(sizeof loaded) : NULL;
    if (!*plan) {
        mx_plan_unload(&loaded);
        return status == MXJIT_OK ? MX_OUT_OF_MEMORY() : status;
    }
    **plan = loaded;
    return MXJIT_OK;
}

void mxjit_plan_destroy(mxjit_plan *plan) {
    if (!plan)
        return;
    mx_plan_unload(plan);
    free(plan);
}

mxjit_status mx_plan_check_op(const mxjit_plan *plan, mxjit_op op) {
    MX_TRY(mx_check_given("the plan", plan));
    if (plan->problem.op != op)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the plan is for %s, but this call launches %s",
                       mx_traits_of(plan->problem.op)->name, mx_traits_of(op)->name);
    return MXJIT_OK;
}

int mxjit_plan_kernel_count(const mxjit_plan *plan) {
    return plan ? plan->program->bucket_count : 0;
}

mxjit_status mxjit_plan_kernel(const mxjit_plan *plan, int index, mxjit_kernel_info *info) {
    MX_TRY(mx_check_given("the plan", plan));
    const mx_program *program = plan->program;
    if (index < 0 || index >= program->bucket_count)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "there is no kernel %d: the plan has %d", index,
                       program->bucket_count);
    const mx_bucket *bucket = &program->buckets[index];
    const mx_kernel *kernel = &program->kernels[bucket->steps.kernels[bucket->steps.main]];
    mxjit_kernel_info ours = {
        .min_m = bucket->min_m,
        .max_m = bucket->max_m,
        .name = kernel->name,
        .schedule = kernel->schedule,
        .threads = kernel->recipe.threads,
        .shared_bytes = kernel->recipe.shared_bytes,
        .origin = mx_origin_names[kernel->origin],
        .chosen_by = mx_chooser_names[bucket->chosen_by],
    };
    return MX_SIZED_WRITE(mxjit_kernel_info, info, &ours);
}

size_t mxjit_packed_bytes(const mxjit_plan *plan) {
    return plan ? (size_t)plan->program->packed_bytes : 0;
}

static int64_t workspace_of(const mxjit_plan *plan, const mx_steps *steps, int64_t m) {
    int64_t inputs[MX_INPUT_COUNT] = {
        [MX_IN_M] = m,
        [MX_IN_COMPUTE_UNITS] = mx_plan_compute_units(plan),
    };
    int64_t most = 0;
    for (int i = 0; i < steps->count; i++) {
        const mx_recipe *recipe = &plan->program->kernels[steps->kernels[i]].recipe;
        int64_t values[MX_MAX_NODES];
        mx_recipe_evaluate(recipe, inputs, values);
        most = mx_max(most, values[recipe->workspace_bytes]);
    }
    return most;
}

size_t mxjit_workspace_bytes(const mxjit_plan *plan, int64_t m) {
    int64_t most = 0;
    for (int i = 0; plan && i < plan->program->bucket_count; i++) {
        const mx_bucket *bucket = &plan->program->buckets[i];
        if (bucket->min_m <= m)
            most = mx_max(most, workspace_of(plan, &bucket->steps, mx_min(m, bucket->max_m)));
    }
    return (size_t)most;
}
