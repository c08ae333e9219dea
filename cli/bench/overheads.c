/* What the host pays: to compile a kernel, to plan from the cache, and to launch. */
#include <errno.h>
#include <ftw.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/bench/measure.h"
#include "cli/common/console.h"
#include "cli/common/problem.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/clock.h"

/* Few enough launches for the driver's queue, so that none waits for the GPU. */
enum { LAUNCHES = 100, PATH_BYTES = 4096 };

typedef struct {
    const char *key;
    const char *label;
    const char *unit;
    double per_second;
    double *samples; /* seconds */
    int count;
} overhead;

enum { COLD_PLAN, LLVM, WARM_PLAN, LAUNCH, BARE_LAUNCH, LAUNCH_EXCESS, OVERHEAD_COUNT };

/* Times the plans that compile if `cold`, and else those that do not. Points may share kernels. */
static void time_plans(const bench_session *session, bool cold, overhead *times) {
    const bench_settings *settings = session->settings;
    times->samples = cli_allocate((size_t)settings->point_count, sizeof(double));
    for (int i = 0; i < settings->point_count; i++) {
        int64_t compiled = cli_describe_device(session->device).compiled;
        mxjit_problem problem = bench_problem(&settings->points[i]);
        mxjit_plan *plan;
        double start = mx_seconds();
        cli_must(mxjit_plan_create(session->device, &problem, NULL, &plan));
        double seconds = mx_seconds() - start;
        if ((cli_describe_device(session->device).compiled > compiled) == cold)
            times->samples[times->count++] = seconds;
        mxjit_plan_destroy(plan);
    }
    if (times->count == 0)
        cli_fail("no plan was %s, so the cache is not working", cold ? "cold" : "warm");
}

/* All that comes before the assembler: the schedule, the template, and LLVM. */
static void time_llvm(const bench_session *session, overhead *times) {
    const bench_settings *settings = session->settings;
    times->samples = cli_allocate((size_t)settings->point_count, sizeof(double));
    for (int i = 0; i < settings->point_count; i++) {
        mxjit_problem problem = bench_problem(&settings->points[i]);
        void *code;
        size_t bytes;
        double start = mx_seconds();
        cli_must(mxjit_emit(session->device, &problem, NULL, settings->points[i].m,
                            MXJIT_CODE_ASSEMBLY, &code, &bytes));
        times->samples[times->count++] = mx_seconds() - start;
        free(code);
    }
}

static void add_sample(overhead *times, double microseconds) {
    if (!isnan(microseconds))
        times->samples[times->count++] = microseconds / 1e6;
}

typedef struct {
    mxjit_plan *plan;
    mxjit_gemm_args args;
} product;

static mxjit_status launch(void *context, void *stream, void *operands) {
    (void)operands;
    product *p = context;
    p->args.stream = stream;
    return mxjit_gemm(p->plan, &p->args);
}

static void *zeros(mxjit_device *device, size_t bytes) {
    void *host = cli_allocate(bytes, 1), *memory = cli_upload(device, host, bytes);
    free(host);
    return memory;
}

/* The host's time does not depend on the data, so one array of zeros is every input. */
static void time_batches(const bench_session *session, const bench_point *point, overhead all[]) {
    mxjit_device *device = session->device;
    product p = {
        .args = {.size = sizeof p.args, .m = point->m, .flags = MXJIT_LAUNCH_CONSTANT_WEIGHTS}};
    cli_must(bench_plan(device, point, NULL, &p.plan));
    void *input = zeros(device, cli_bytes(MXJIT_BF16, mx_max(point->m, point->n) * point->k));
    mxjit_repack_args repack = {.size = sizeof repack,
                                .codes = input,
                                .scales = input,
                                .packed_bytes = mxjit_packed_bytes(p.plan)};
    cli_must(mxjit_alloc(device, repack.packed_bytes, &repack.packed));
    cli_must(mxjit_repack(p.plan, &repack, &p.args.weights));
    p.args.x = input;
    p.args.global_scale = bench_problem(point).global_scale ? input : NULL;
    p.args.workspace_bytes = mxjit_workspace_bytes(p.plan, point->m);
    cli_must(mxjit_alloc(device, p.args.workspace_bytes, &p.args.workspace));
    cli_must(mxjit_alloc(device, cli_bytes(MXJIT_BF16, point->m * point->n), &p.args.y));
    cli_must(mxjit_synchronize(device, NULL));

    mxjit_subject subject = {.size = sizeof subject, .context = &p, .launch = launch};
    for (int batch = 0; batch < session->settings->replays; batch++) {
        double ours, bare;
        cli_must(mxjit_subject_host_time(
            device, &subject, session->settings->check_only ? 1 : LAUNCHES, &ours, &bare));
        add_sample(&all[LAUNCH], ours);
        add_sample(&all[BARE_LAUNCH], bare);
        add_sample(&all[LAUNCH_EXCESS], ours - bare);
    }
    void *memory[] = {input, repack.packed, p.args.workspace, p.args.y};
    for (int i = 0; i < MX_COUNT(memory); i++)
        mxjit_free(device, memory[i]);
    mxjit_plan_destroy(p.plan);
}

/* For every M of the first shape, since kernels differ in what a launch must encode. */
static void time_launches(const bench_session *session, overhead all[]) {
    const bench_settings *settings = session->settings;
    for (int i = LAUNCH; i <= LAUNCH_EXCESS; i++)
        all[i].samples =
            cli_allocate((size_t)(settings->point_count * settings->replays), sizeof(double));
    for (int i = 0;
         i < settings->point_count && bench_same_weights(&settings->points[i], settings->points);
         i++)
        time_batches(session, &settings->points[i], all);
}

static void report(const bench_settings *settings, overhead *all, int count) {
    json_t *object = json_object();
    for (overhead *times = all; times < all + count; times++) {
        if (times->count == 0)
            continue;
        double median = mx_median(times->samples, times->count) * times->per_second;
        double worst = times->samples[times->count - 1] * times->per_second;
        if (settings->json)
            json_object_set_new(object, times->key,
                                settings->check_only ? json_null() : json_real(median));
        else if (settings->check_only)
            printf("%-32s ran %d times\n", times->label, times->count);
        else
            printf("%-32s %8.2f %s (median of %d; the worst is %.2f)\n", times->label, median,
                   times->unit, times->count, worst);
    }
    for (int i = 0; i < count; i++)
        free(all[i].samples);
    if (settings->json)
        cli_print_json(json_incref(object));
    json_decref(object);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

int bench_overheads(const bench_settings *settings) {
    /* Both caches start empty: the driver's is off, and ours is a new folder. */
    setenv("CUDA_CACHE_DISABLE", "1", 1);
    unsetenv("MXJIT_PACK");
    char folder[PATH_BYTES];
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/mxjit-bench-XXXXXX", parent && *parent ? parent : "/tmp");
    if (!mkdtemp(folder))
        cli_fail("cannot make the folder %s: %s", folder, strerror(errno));
    bench_settings fresh = *settings;
    fresh.device = (cli_device_settings){.backend = settings->device.backend,
                                         .target = settings->device.target,
                                         .cache_dir = folder};

    overhead times[OVERHEAD_COUNT] = {
        [COLD_PLAN] = {"cold_plan_ms", "cold compile to a loaded kernel", "ms", .per_second = 1e3},
        [LLVM] = {"llvm_ms", "  of which, up to assembly text", "ms", .per_second = 1e3},
        [WARM_PLAN] = {"warm_plan_ms", "plan from the cache", "ms", .per_second = 1e3},
        [LAUNCH] = {"launch_us", "host time of a launch", "us", .per_second = 1e6},
        [BARE_LAUNCH] = {"bare_launch_us", "  the bare driver call", "us", .per_second = 1e6},
        [LAUNCH_EXCESS] = {"launch_excess_us", "  the difference", "us", .per_second = 1e6},
    };
    bench_session session = bench_open(&fresh);
    time_plans(&session, true, &times[COLD_PLAN]);
    time_llvm(&session, &times[LLVM]);
    time_plans(&session, false, &times[WARM_PLAN]);
    time_launches(&session, times);
    bench_close(&session);
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    report(&fresh, times, OVERHEAD_COUNT);
    return CLI_DONE;
}
