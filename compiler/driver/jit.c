/* The compiler as the runtime sees it: from a problem to a program. */
#include "runtime/device/jit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/driver/ops.h"
#include "compiler/driver/tasks.h"
#include "compiler/lua/manifest_script.h"
#include "compiler/lua/schedule.h"
#include "runtime/base/status.h"
#include "simulator/simulator.h"

static mxjit_status describe_target(const char *name, mx_device_facts *facts) {
    const mx_target *target = NULL;
    MX_TRY(mx_target_find(name, &target));
    *facts = target->usual_device;
    return MXJIT_OK;
}

static int least_shared_bytes(const char *name) {
    const mx_target *target = NULL;
    return mx_target_find(name, &target) == MXJIT_OK ? target->least_shared_bytes : 0;
}

static mxjit_status supported(const mx_device_facts *facts, const mxjit_problem *problem) {
    mx_blueprint blueprint;
    return mx_blueprint_start(facts, problem, &blueprint);
}

/* Finds the kernel in the program, or adds it. schedule.c asserts that there is room. */
static mxjit_status place_kernel(mxjit_device *device, const mx_kernel_spec *spec,
                                 mx_program *program, mx_task tasks[], int *index) {
    int added = program->kernel_count;
    mx_kernel *kernel = &program->kernels[added];
    tasks[added].device = device;
    MX_TRY(mx_job_open(device, spec, kernel, &tasks[added].job));
    *index = 0;
    while (memcmp(&program->kernels[*index].key, &kernel->key, sizeof kernel->key) != 0)
        ++*index;
    program->kernel_count += *index == added;
    return MXJIT_OK;
}

static mxjit_status place_chain(mxjit_device *device, const mx_chain *chain, mx_program *program,
                                mx_task tasks[], mx_steps *steps) {
    steps->count = chain->count;
    steps->main = chain->main;
    for (int i = 0; i < chain->count; i++)
        MX_TRY(place_kernel(device, &chain->kernels[i], program, tasks, &steps->kernels[i]));
    return MXJIT_OK;
}

static mxjit_status lay_out(mxjit_device *device, const mx_request *request, mx_program *program,
                            mx_task tasks[]) {
    mx_chain repack = mx_repack_chain(&device->facts, request->problem);
    MX_TRY(place_chain(device, &repack, program, tasks, &program->repack));
    program->layout = 1;
    for (int i = 0; i < program->kernel_count; i++) {
        program->packed_bytes += tasks[i].job.blueprint.packing.bytes;
        program->layout = (program->layout ^ program->kernels[i].key.low) | 1;
    }

    mx_choices chosen;
    MX_TRY(mx_schedule_select(&device->facts, request, &chosen));
    for (int i = 0; i < chosen.count; i++) {
        const mx_choice *choice = &chosen.choices[i];
        mx_bucket *bucket = &program->buckets[program->bucket_count++];
        *bucket = (mx_bucket){.min_m = choice->min_m, .max_m = choice->max_m};
        if (request->schedule || choice->is_recorded)
            bucket->chosen_by = request->schedule ? MX_BY_SCHEDULE : MX_BY_RECORD;
        mx_chain chain = mx_launch_chain(&device->facts, request->problem, choice->configs);
        MX_TRY(place_chain(device, &chain, program, tasks, &bucket->steps));
    }
    return MXJIT_OK;
}

/* Adds a task for each kernel of the build's program. */
static mxjit_status add_tasks(mx_build *build, mx_task **tasks, int *count) {
    mx_task *grown = reallocarray(*tasks, (size_t)*count + MX_MAX_KERNELS, sizeof *grown);
    if (grown)
        *tasks = grown;
    build->program = calloc(1, sizeof *build->program);
    if (!grown || !build->program)
        return MX_OUT_OF_MEMORY();
    MX_TRY(lay_out(build->device, build->request, build->program, grown + *count));
    for (int i = 0; i < build->program->kernel_count; i++)
        grown[(*count)++].afresh = build->request->first_origin > MX_FROM_CACHE;
    return MXJIT_OK;
}

static mxjit_status build(mx_build builds[], int count, const mx_progress *progress) {
    mx_task *tasks = NULL;
    int task_count = 0;
    int begun = 0;
    mxjit_status status = MXJIT_OK;
    while (status == MXJIT_OK && begun < count)
        status = add_tasks(&builds[begun++], &tasks, &task_count);
    if (status == MXJIT_OK)
        status = mx_tasks_run(tasks, task_count, progress);
    free(tasks);
    for (int i = 0; status != MXJIT_OK && i < begun; i++) {
        mx_program_free(builds[i].program);
        builds[i].program = NULL;
    }
    return status;
}

static mxjit_status dry_run(const mxjit_device *device, const mx_request *request) {
    mx_build one = {.device = (mxjit_device *)device, .request = request};
    mx_task *tasks = NULL;
    int count = 0;
    mxjit_status status = add_tasks(&one, &tasks, &count);
    for (int i = 0; status == MXJIT_OK && i < count; i++)
        status = mx_job_check(device, &tasks[i].job);
    free(tasks);
    mx_program_free(one.program);
    return status;
}

static mxjit_status emit(mxjit_device *device, const mx_request *request, int64_t m,
                         mxjit_code kind, mx_bytes *code) {
    mxjit_problem problem = *request->problem;
    problem.min_m = problem.max_m = m;
    mx_request narrowed = *request;
    narrowed.problem = &problem;
    MX_TRY(supported(&device->facts, &problem));
    mx_choices chosen;
    MX_TRY(mx_schedule_select(&device->facts, &narrowed, &chosen));

    mx_kernel kernel;
    mx_job job;
    mx_chain chain = mx_launch_chain(&device->facts, &problem, chosen.choices[0].configs);
    MX_TRY(mx_job_open(device, &chain.kernels[chain.main], &kernel, &job));
    return mx_job_emit(device, &job, kind, code);
}

/* Stored kernels have only the description of their configuration, which opens with the loop. */
static uint64_t loop_of(const mx_kernel *kernel) {
    const mx_config_field *field = &mx_config_fields[0];
    for (int loop = 0; loop <= field->highest; loop++) {
        char start[MX_SCHEDULE_BYTES];
        int length = snprintf(start, sizeof start, "{%s=\"%s\"", field->name, field->choices[loop]);
        if (strncmp(kernel->schedule, start, (size_t)length) == 0)
            return UINT64_C(1) << loop;
    }
    return 0;
}

static const mx_jit jit = {
    .target_name = mx_target_name,
    .describe_target = describe_target,
    .least_shared_bytes = least_shared_bytes,
    .supported = supported,
    .dry_run = dry_run,
    .build = build,
    .loop_of = loop_of,
    .emit = emit,
    .read_manifest = mx_manifest_script_read,
    .check_manifest = mx_manifest_script_check,
    .simulator = &mx_simulator_driver,
};

const mx_jit *const mx_linked_jit = &jit;
