/* Making plans, and what they can tell. */
#include "runtime/plan.h"

#include <stdlib.h>

#include "runtime/arithmetic.h"
#include "runtime/groups.h"
#include "runtime/log.h"
#include "runtime/pack/manifest.h"
#include "runtime/request.h"
#include "runtime/sized.h"
#include "runtime/status.h"

static mxjit_status load_kernels(mxjit_plan *plan) {
    const mxjit_device *device = plan->device;
    for (; plan->loaded < plan->program->kernel_count; plan->loaded++)
        MX_TRY(device->driver->load(device->self, &plan->program->kernels[plan->loaded],
                                    &plan->functions[plan->loaded]));
    return MXJIT_OK;
}

static void drop_program(mxjit_plan *plan) {
    while (plan->loaded > 0)
        plan->device->driver->unload(plan->device->self, plan->functions[--plan->loaded]);
    mx_program_free(plan->program);
    plan->program = NULL;
}

/* A stored kernel may have been assembled for a newer driver. Then the next place has its turn. */
static mxjit_status load_program(mxjit_plan *plan, mx_request *request) {
    for (;;) {
        MX_TRY(mx_request_program(plan->device, request, &plan->program));
        mxjit_status status = load_kernels(plan);
        if (status == MXJIT_OK || status == MXJIT_OUT_OF_MEMORY || !plan->device->may_compile)
            return status;
        mx_origin origin = plan->program->kernels[plan->loaded].origin;
        if (origin == MX_FROM_COMPILER)
            return status;
        mx_log(plan->device, "passing over the %s: %s", mx_origin_names[origin],
               mxjit_last_error());
        request->first_origin = origin + 1;
        drop_program(plan);
    }
}

static mxjit_status fill_plan(mxjit_plan *plan, const mxjit_problem *problem,
                              const mxjit_plan_options *options) {
    mxjit_device *device = plan->device;
    mx_request request;
    MX_TRY(mx_request_read(device, problem, options, &plan->problem, &request));
    mxjit_status status = load_program(plan, &request);
    if (device->manifest && (status == MXJIT_OK || status == MXJIT_NO_KERNEL))
        MX_TRY(mx_manifest_note(device->manifest, &request));
    MX_TRY(status);
    mx_log_program(device, &plan->problem, plan->program);
    return mx_try_plan(plan);
}

mxjit_status mxjit_plan_create(mxjit_device *device, const mxjit_problem *problem,
                               const mxjit_plan_options *options, mxjit_plan **plan) {
    MX_TRY(mx_check_given("the place for the plan", plan));
    *plan = NULL;
    MX_TRY(mx_device_check_online(device));
    mxjit_plan *made = calloc(1, sizeof *made);
    if (!made)
        return MX_OUT_OF_MEMORY();
    made->device = device;
    mxjit_status status = fill_plan(made, problem, options);
    if (status == MXJIT_OK)
        *plan = made;
    else
        mxjit_plan_destroy(made);
    return status;
}

mxjit_status mx_plan_adopt(mxjit_device *device, const mxjit_problem *problem, mx_program *program,
                           mxjit_plan **plan) {
    mxjit_plan loaded = {.device = device, .problem = *problem, .program = program};
    mxjit_status status = load_kernels(&loaded);
    *plan = status == MXJIT_OK ? malloc(sizeof loaded) : NULL;
    if (!*plan) {
        drop_program(&loaded);
        return status == MXJIT_OK ? MX_OUT_OF_MEMORY() : status;
    }
    **plan = loaded;
    return MXJIT_OK;
}

void mxjit_plan_destroy(mxjit_plan *plan) {
    if (!plan)
        return;
    drop_program(plan);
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
    return plan ? plan->program->route_count : 0;
}

mxjit_status mxjit_plan_kernel(const mxjit_plan *plan, int index, mxjit_kernel_info *info) {
    MX_TRY(mx_check_given("the plan", plan));
    const mx_program *program = plan->program;
    if (index < 0 || index >= program->route_count)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "there is no kernel %d: the plan has %d", index,
                       program->route_count);
    const mx_route *route = &program->routes[index];
    const mx_kernel *kernel = &program->kernels[route->steps.kernels[route->steps.main]];
    mxjit_kernel_info ours = {
        .min_m = route->min_m,
        .max_m = route->max_m,
        .name = kernel->name,
        .schedule = kernel->schedule,
        .threads = kernel->recipe.threads,
        .shared_bytes = kernel->recipe.shared_bytes,
        .origin = mx_origin_names[kernel->origin],
        .chosen_by = mx_chooser_names[route->chosen_by],
    };
    return MX_SIZED_WRITE(mxjit_kernel_info, info, &ours);
}

size_t mxjit_packed_bytes(const mxjit_plan *plan) {
    return plan ? (size_t)plan->program->packed_bytes : 0;
}

static int64_t workspace_of(const mxjit_plan *plan, const mx_steps *steps, int64_t m) {
    int64_t inputs[MX_INPUT_COUNT] = {
        [MX_IN_M] = m,
        [MX_IN_COMPUTE_UNITS] = plan->device->facts.compute_units,
    };
    int64_t most = 0;
    for (int i = 0; i < steps->count; i++) {
        const mx_recipe *recipe = &plan->program->kernels[steps->kernels[i]].recipe;
        int64_t values[MX_MAX_TERMS];
        mx_recipe_evaluate(recipe, inputs, values);
        most = mx_max(most, values[recipe->workspace_bytes]);
    }
    return most;
}

size_t mxjit_workspace_bytes(const mxjit_plan *plan, int64_t m) {
    int64_t most = 0;
    for (int i = 0; plan && i < plan->program->route_count; i++) {
        const mx_route *route = &plan->program->routes[i];
        if (route->min_m <= m)
            most = mx_max(most, workspace_of(plan, &route->steps, mx_min(m, route->max_m)));
    }
    return (size_t)most;
}
