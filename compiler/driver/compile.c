#include "compiler/driver/compile.h"

#include <stdio.h>
#include <stdlib.h>

#include "compiler/ir/lower.h"
#include "compiler/planning/rules.h"
#include "compiler/targets/nvidia_assembler.h"
#include "runtime/base/status.h"
#include "runtime/problem/problem.h"
#include "runtime/problem/text.h"
#include "runtime/store/cache.h"

static void name_kernel(const mxjit_device *device, const mx_job *job, const char *role) {
    const mxjit_problem *problem = &job->blueprint.problem;
    mx_kernel *kernel = job->kernel;
    const mx_packing *packing = &job->blueprint.packing;
    if (packing->format)
        (void)snprintf(kernel->name, sizeof kernel->name, "mxjit_%s_%s_%s_n%lld_k%lld", role,
                       packing->format->name, packing->compute->name,
                       (long long)(problem->weights ? problem->n : packing->rows),
                       (long long)packing->k);
    else
        (void)snprintf(kernel->name, sizeof kernel->name, "mxjit_%s_%s", role,
                       mxjit_type_name(problem->acts));

    char problem_text[MX_PROBLEM_TEXT_BYTES];
    char bindings[MX_BINDINGS_TEXT_BYTES];
    char
        description[MX_NAME_BYTES + sizeof problem_text + MX_SCHEDULE_BYTES + sizeof bindings + 64];
    mx_bindings_describe(&job->bindings, bindings);
    if (packing->format && !problem->weights)
        mx_packing_describe(packing, problem_text, sizeof problem_text);
    else
        mx_problem_describe(problem, problem_text);
    (void)snprintf(description, sizeof description, "kernel %s %d %s %s %d %s %s",
                   device->facts.target, (int)mx_device_loads(device), kernel->name, problem_text,
                   (int)job->blueprint.placement, kernel->schedule, bindings);
    kernel->key = mx_cache_key(description);
}

mxjit_status mx_job_open(const mxjit_device *device, const mx_kernel_spec *spec, mx_kernel *kernel,
                         mx_job *job) {
    const mx_config *config = spec->config;
    *kernel = (mx_kernel){0};
    job->kernel = kernel;
    job->emit = spec->emit;
    job->bindings = spec->bindings;
    MX_TRY(mx_blueprint_start(&device->facts, &spec->problem, &job->blueprint));
    if (spec->is_repack)
        mx_blueprint_keep_layout(&job->blueprint);
    if (spec->placement)
        job->blueprint.placement = spec->placement;
    kernel->is_unproven = !job->blueprint.target->ran_on_hardware;
    if (!config) {
        name_kernel(device, job, spec->role);
        return MXJIT_OK;
    }
    MX_TRY(mx_blueprint_configure(&device->facts, config, &job->blueprint));
    mx_config_describe(&job->blueprint.config, kernel->schedule);
    char role[48];
    (void)snprintf(role, sizeof role, "%s_%dx%dx%d", spec->role, config->tile_m, config->tile_n,
                   config->tile_k);
    name_kernel(device, job, role);
    return MXJIT_OK;
}

static void emit_ir(const mx_job *job, mx_ir *ir) {
    const mx_target *target = job->blueprint.target;
    mx_ir_open(ir, &target->isa->back_end, target, &job->bindings);
    job->emit(ir, &job->blueprint);
    job->kernel->recipe = ir->recipe;
}

static mxjit_status generate(const mx_job *job, mx_lowered form, mx_bytes *code) {
    mx_ir ir;
    const mx_target *target = job->blueprint.target;
    emit_ir(job, &ir);
    mxjit_status status = mx_ir_finish(&ir, job->kernel->name);
    if (status == MXJIT_OK)
        status = mx_lower(&ir, target->name, target->features, form, code);
    if (status == MXJIT_OK && form == MX_ASSEMBLY && job->blueprint.has_ptx_92)
        mx_nvidia_declare_ptx_92(code->data);
    mx_ir_close(&ir);
    return status;
}

/* Asking takes a process, so only a main loop that would gain does. */
static mx_job for_this_assembler(const mx_job *job) {
    const mx_packing *packing = &job->blueprint.packing;
    bool gains =
        job->kernel->schedule[0] && packing->decoder == MX_DECODE_BY_WIDENING && packing->deficit;
    mx_job best = *job;
    best.blueprint.has_ptx_92 = gains && mx_nvidia_has_ptx_92(job->blueprint.target->name);
    return best;
}

static bool driver_accepts(const mxjit_device *device, const mx_job *job, mx_bytes binary) {
    mx_kernel candidate = *job->kernel;
    candidate.binary = binary;
    void *function = NULL;
    if (device->driver->load(device->self, &candidate, &function) != MXJIT_OK)
        return false;
    device->driver->unload(device->self, function);
    return true;
}

/* The toolkit goes first, since a driver cannot hand every kernel back as a binary. But it may be
 * missing, or too old for the code, or too new for the driver. */
static mxjit_status assemble(const mxjit_device *device, const mx_job *job, const char *assembly,
                             mx_bytes *binary) {
    const mx_target *target = job->blueprint.target;
    mx_bytes from_toolkit = {0};
    mxjit_status status = target->isa->assemble(target->name, assembly, &from_toolkit);
    if (!device->driver || !device->driver->assemble ||
        (status == MXJIT_OK && driver_accepts(device, job, from_toolkit))) {
        *binary = from_toolkit;
        return status;
    }
    free(from_toolkit.data);
    return device->driver->assemble(device->self, assembly, binary);
}

static mxjit_status generate_binary(const mxjit_device *device, const mx_job *job,
                                    mx_bytes *binary) {
    const mx_isa *isa = job->blueprint.target->isa;
    mx_bytes code;
    MX_TRY(generate(job, isa->link ? MX_OBJECT : MX_ASSEMBLY, &code));
    mxjit_status status =
        isa->link ? isa->link(code, binary) : assemble(device, job, code.data, binary);
    free(code.data);
    return status;
}

/* A driver that refuses the toolkit's binary may be too old for PTX 9.2 as well. */
static mxjit_status generate_best_binary(const mxjit_device *device, const mx_job *job,
                                         mx_bytes *binary) {
    mx_job best = for_this_assembler(job);
    if (best.blueprint.has_ptx_92 && generate_binary(device, &best, binary) == MXJIT_OK)
        return MXJIT_OK;
    return generate_binary(device, job, binary);
}

mxjit_status mx_job_emit(const mxjit_device *device, const mx_job *job, mxjit_code kind,
                         mx_bytes *code) {
    if (kind == MXJIT_CODE_BINARY)
        return generate_best_binary(device, job, code);
    mx_job best = for_this_assembler(job);
    return generate(&best, kind == MXJIT_CODE_LLVM ? MX_IR_TEXT : MX_ASSEMBLY, code);
}

static mxjit_status make_loadable(const mxjit_device *device, const mx_job *job) {
    if (mx_device_loads(device) == MX_LOADS_IR) {
        mx_job best = for_this_assembler(job);
        return generate(&best, MX_IR_BITCODE, &job->kernel->binary);
    }
    if (mx_device_loads(device) == MX_LOADS_NATIVE) {
        mxjit_status status = generate_best_binary(device, job, &job->kernel->binary);
        /* Offline and without an assembler, that job is left to the driver that will load it. */
        if (status != MXJIT_UNSUPPORTED || device->driver ||
            !job->blueprint.target->isa->loads_assembly)
            return status;
    }
    MX_TRY(generate(job, MX_ASSEMBLY, &job->kernel->binary));
    job->kernel->binary.size++;
    return MXJIT_OK;
}

/* A blueprint has checked the main loops. The other templates size their own shared memory. */
static mxjit_status check_fit(const mxjit_device *device, const mx_kernel *kernel) {
    if (kernel->recipe.shared_bytes > device->facts.shared_bytes)
        return MX_FAIL(MXJIT_UNSUPPORTED, "%s needs %d bytes of shared memory, and %s has %d",
                       kernel->name, kernel->recipe.shared_bytes, device->facts.target,
                       device->facts.shared_bytes);
    return MXJIT_OK;
}

mxjit_status mx_job_compile(const mxjit_device *device, const mx_job *job) {
    MX_TRY(make_loadable(device, job));
    return check_fit(device, job->kernel);
}

mxjit_status mx_job_check(const mxjit_device *device, const mx_job *job) {
    if (job->kernel->schedule[0])
        return MXJIT_OK;
    mx_ir ir;
    emit_ir(job, &ir);
    mx_ir_close(&ir);
    return check_fit(device, job->kernel);
}
