#include "runtime/plan/request.h"

#include <inttypes.h>
#include <stdio.h>

#include "mxjit_cache.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/device/log.h"
#include "runtime/problem/problem.h"
#include "runtime/problem/text.h"
#include "runtime/store/cache.h"
#include "runtime/store/pack.h"

mxjit_status mx_request_read(const mxjit_device *device, const mxjit_problem *problem,
                             const mxjit_plan_options *options, mxjit_problem *resolved,
                             mx_request *request) {
    mxjit_plan_options chosen = {0};
    if (options)
        MX_TRY(MX_SIZED_READ(mxjit_plan_options, options, &chosen));
    *request = (mx_request){
        .problem = resolved,
        .schedule = chosen.schedule,
        .schedule_name = chosen.schedule_name ? chosen.schedule_name : "schedule",
    };
    MX_TRY(mx_problem_resolve(problem, resolved));
    if (device && !request->schedule)
        MX_TRY(mx_records_find(&device->records, resolved, &request->tuned));
    return MXJIT_OK;
}

/* The built-in schedule is part of the generator, whose identity every key has. */
mx_key mx_request_key(const mxjit_device *device, const mx_request *request) {
    const mx_device_facts *facts = &device->facts;
    mx_key schedule = request->schedule ? mx_cache_key(request->schedule)
                                        : (mx_key){.low = mx_tuned_digest(&request->tuned)};
    char problem[MX_PROBLEM_TEXT_BYTES];
    mx_problem_describe(request->problem, problem);
    char text[sizeof problem + sizeof *facts + 256];
    (void)snprintf(text, sizeof text,
                   "program %s m=%" PRId64 "..%" PRId64 " target=%s units=%d shared=%d binary=%d "
                   "schedule=%016" PRIx64 "%016" PRIx64 " device=%s",
                   problem, request->problem->min_m, request->problem->max_m, facts->target,
                   facts->compute_units, facts->shared_bytes, (int)mx_device_loads(device),
                   schedule.high, schedule.low, facts->name);
    return mx_cache_key(text);
}

/* Whether the compiler is there, is allowed to run, and can serve the problem. */
static mxjit_status check_compilable(const mxjit_device *device, const mxjit_problem *problem) {
    if (mx_linked_jit)
        MX_TRY(mx_linked_jit->supported(&device->facts, problem));
    if (device->may_compile)
        return MXJIT_OK;
    char text[MX_PROBLEM_TEXT_BYTES];
    mx_problem_describe(problem, text);
    return MX_FAIL(
        MXJIT_NO_KERNEL,
        "%s, and no stored kernels serve %s m=%" PRId64 "..%" PRId64 " on %s (cache: %s)",
        mx_linked_jit ? "MXJIT_DEVICE_NO_JIT forbids compiling" : "libmxjit_rt has no compiler",
        text, problem->min_m, problem->max_m, device->facts.target,
        device->cache_dir ? device->cache_dir : "none");
}

static mxjit_status find_packed(const mxjit_device *device, const mx_request *request,
                                mx_program **program) {
    mx_pack_key wanted;
    MX_TRY(mx_pack_key_of(request->problem, request->schedule, device->facts.target,
                          mx_device_loads(device), &wanted));
    wanted.shared_bytes = device->facts.shared_bytes;
    return mx_pack_program(device->pack, &wanted, program);
}

/* Leaves `program` NULL where only the compiler can help. If the device does not compile, what its
 * pack says is final. */
static mxjit_status find_stored(const mxjit_device *device, const mx_request *request,
                                mx_program **program) {
    *program = NULL;
    if (request->failures)
        return MXJIT_OK;
    if (device->pack && request->first_origin <= MX_FROM_PACK) {
        mxjit_status status = find_packed(device, request, program);
        if (status == MXJIT_OK || !device->may_compile)
            return status;
        mx_log(device, "%s", mxjit_last_error());
    }
    if (request->first_origin <= MX_FROM_CACHE)
        *program = mx_cache_load_program(device->cache_dir, mx_request_key(device, request));
    return MXJIT_OK;
}

mxjit_status mx_request_program(mxjit_device *device, const mx_request *request,
                                mx_program **program) {
    MX_TRY(find_stored(device, request, program));
    if (*program)
        return MXJIT_OK;
    MX_TRY(check_compilable(device, request->problem));
    mx_build build = {.device = device, .request = request};
    MX_TRY(mx_linked_jit->build(&build, 1, NULL));
    *program = build.program;
    /* A failure may be this process's alone, so later ones start from the usual program. */
    if (!request->failures)
        mx_cache_store_program(device->cache_dir, mx_request_key(device, request), build.program);
    if (device->cache_dir)
        (void)mxjit_cache_trim(device->cache_dir, device->cache_limit);
    return MXJIT_OK;
}

mxjit_status mxjit_supported(const mxjit_device *device, const mxjit_problem *problem) {
    MX_TRY(mx_check_given("the device", device));
    mxjit_problem resolved;
    mx_request request;
    MX_TRY(mx_request_read(device, problem, NULL, &resolved, &request));
    mx_program *program = NULL;
    if (!device->may_compile || device->pack)
        MX_TRY(find_stored(device, &request, &program));
    bool stored = program != NULL;
    mx_program_free(program);
    if (stored)
        return MXJIT_OK;
    MX_TRY(check_compilable(device, &resolved));
    return mx_linked_jit->dry_run(device, &request);
}

mxjit_status mxjit_emit(mxjit_device *device, const mxjit_problem *problem,
                        const mxjit_plan_options *options, int64_t m, mxjit_code kind, void **code,
                        size_t *bytes) {
    MX_TRY(mx_check_given("the place for the code", code));
    MX_TRY(mx_check_given("the place for the code's size", bytes));
    *code = NULL;
    *bytes = 0;
    MX_TRY(mx_check_given("the device", device));
    if ((unsigned)kind > MXJIT_CODE_BINARY)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%d names no kind of code", (int)kind);
    mxjit_problem resolved;
    mx_request request;
    MX_TRY(mx_request_read(device, problem, options, &resolved, &request));
    MX_TRY(mx_problem_check_m(&resolved, m));
    if (!device->may_compile)
        return MX_FAIL(MXJIT_NO_KERNEL, "emitting code needs the compiler: use libmxjit, and a "
                                        "device without MXJIT_DEVICE_NO_JIT");
    MX_TRY(check_compilable(device, &resolved));
    mx_bytes emitted;
    MX_TRY(mx_linked_jit->emit(device, &request, m, kind, &emitted));
    *code = emitted.data;
    *bytes = emitted.size;
    return MXJIT_OK;
}
