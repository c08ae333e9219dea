/* The compiler as the runtime sees it: from a problem to a program. */
#include "runtime/jit.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/ops.h"
#include "compiler/schedule.h"
#include "runtime/cache.h"
#include "runtime/status.h"
#include "simulator/simulator.h"

/* A kernel that is not in the cache, compiling on a thread of its own. */
typedef struct {
    mxjit_device *device;
    mx_job job;
    pthread_t thread;
    bool has_thread;
    mxjit_status status;
    char message[MX_MESSAGE_BYTES];
} task;

static mxjit_status describe_target(const char *name, mx_device_facts *facts) {
    const mx_target *target = NULL;
    MX_TRY(mx_target_find(name, &target));
    *facts = target->usual_device;
    return MXJIT_OK;
}

static mxjit_status supported(const mx_device_facts *facts, const mxjit_problem *problem) {
    mx_blueprint blueprint;
    if (problem->op != MXJIT_GEMM)
        return MX_FAIL(MXJIT_UNSUPPORTED, "%s has no kernels yet", mx_traits_of(problem->op)->name);
    return mx_blueprint_start(facts, problem, &blueprint);
}

/* Finds the order's kernel in the program, or adds it. */
static mxjit_status place_order(mxjit_device *device, const mx_order *order, mx_program *program,
                                task tasks[], int *index) {
    int added = program->kernel_count;
    if (added == MX_MAX_KERNELS)
        return MX_FAIL(MXJIT_BAD_SCHEDULE, "the schedule needs more than %d kernels", added);
    mx_kernel *kernel = &program->kernels[added];
    tasks[added].device = device;
    MX_TRY(mx_job_open(device, order, kernel, &tasks[added].job));
    *index = 0;
    while (memcmp(&program->kernels[*index].key, &kernel->key, sizeof kernel->key) != 0)
        ++*index;
    program->kernel_count += *index == added;
    return MXJIT_OK;
}

static mxjit_status place_orders(mxjit_device *device, const mx_orders *orders, mx_program *program,
                                 task tasks[], mx_steps *steps) {
    steps->count = orders->count;
    steps->main = orders->main;
    for (int i = 0; i < orders->count; i++)
        MX_TRY(place_order(device, &orders->orders[i], program, tasks, &steps->kernels[i]));
    return MXJIT_OK;
}

static mxjit_status lay_out(mxjit_device *device, const mx_request *request, mx_program *program,
                            task tasks[]) {
    const mx_op *op = mx_op_of(request->problem);
    mx_orders repack = op->repack(&device->facts, request->problem);
    MX_TRY(place_orders(device, &repack, program, tasks, &program->repack));
    for (int i = 0; i < program->kernel_count; i++) {
        program->packed_bytes += tasks[i].job.blueprint.packing.bytes;
        program->layout = (program->layout ^ program->kernels[i].key.low) | 1;
    }

    mx_selection selection;
    MX_TRY(mx_schedule_select(&device->facts, request, &selection));
    for (int i = 0; i < selection.count; i++) {
        const mx_choice *choice = &selection.choices[i];
        mx_route *route = &program->routes[program->route_count++];
        *route = (mx_route){.min_m = choice->min_m, .max_m = choice->max_m};
        mx_orders orders = op->route(&device->facts, request->problem, choice->configs);
        MX_TRY(place_orders(device, &orders, program, tasks, &route->steps));
    }
    return MXJIT_OK;
}

static void *run_task(void *argument) {
    task *t = argument;
    t->status = mx_job_compile(t->device, &t->job);
    if (t->status == MXJIT_OK) {
        t->device->compiled++;
        mx_cache_store_kernel(t->device->cache_dir, t->job.kernel);
    } else {
        (void)snprintf(t->message, sizeof t->message, "%s", mxjit_last_error());
    }
    return NULL;
}

static mxjit_status obtain_kernels(mxjit_device *device, mx_program *program, task tasks[]) {
    for (int i = 0; i < program->kernel_count; i++) {
        mx_kernel stored;
        if (mx_cache_load_kernel(device->cache_dir, program->kernels[i].key, &stored)) {
            program->kernels[i] = stored;
            continue;
        }
        tasks[i].has_thread = pthread_create(&tasks[i].thread, NULL, run_task, &tasks[i]) == 0;
        if (!tasks[i].has_thread)
            run_task(&tasks[i]);
    }
    mxjit_status status = MXJIT_OK;
    for (int i = 0; i < program->kernel_count; i++) {
        if (tasks[i].has_thread)
            pthread_join(tasks[i].thread, NULL);
        if (status == MXJIT_OK && tasks[i].status != MXJIT_OK)
            status = MX_FAIL(tasks[i].status, "%s", tasks[i].message);
    }
    return status;
}

static mxjit_status build(mxjit_device *device, const mx_request *request, mx_program **built) {
    mx_program *program = calloc(1, sizeof *program);
    task *tasks = calloc(MX_MAX_KERNELS, sizeof *tasks);
    mxjit_status status =
        program && tasks ? lay_out(device, request, program, tasks) : MX_OUT_OF_MEMORY();
    if (status == MXJIT_OK)
        status = obtain_kernels(device, program, tasks);
    free(tasks);
    if (status == MXJIT_OK)
        *built = program;
    else
        mx_program_free(program);
    return status;
}

static mxjit_status emit(mxjit_device *device, const mx_request *request, int64_t m,
                         mxjit_code kind, mx_bytes *code) {
    mxjit_problem problem = *request->problem;
    problem.min_m = problem.max_m = m;
    mx_request narrowed = *request;
    narrowed.problem = &problem;
    MX_TRY(supported(&device->facts, &problem));
    mx_selection selection;
    MX_TRY(mx_schedule_select(&device->facts, &narrowed, &selection));

    mx_kernel kernel;
    mx_job job;
    mx_orders orders =
        mx_op_of(&problem)->route(&device->facts, &problem, selection.choices[0].configs);
    MX_TRY(mx_job_open(device, &orders.orders[orders.main], &kernel, &job));
    return mx_job_emit(device, &job, kind, code);
}

static const mx_jit jit = {
    .describe_target = describe_target,
    .supported = supported,
    .build = build,
    .emit = emit,
    .simulator = &mx_simulator_driver,
};

const mx_jit *const mx_linked_jit = &jit;
