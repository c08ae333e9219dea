/* What the host pays: to compile a kernel, to plan from the cache, and to launch. */
#include <errno.h>
#include <ftw.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/bench/bare_launch.h"
#include "cli/bench/gemm.h"
#include "cli/common/console.h"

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

/* Times the plans that compile if `cold`, and else those that do not. Cells may share kernels. */
static void time_plans(const bench_rig *rig, bool cold, overhead *times) {
    const bench_settings *settings = rig->settings;
    times->samples = cli_allocate((size_t)settings->cell_count, sizeof(double));
    for (int i = 0; i < settings->cell_count; i++) {
        int64_t compiled = cli_describe_device(rig->device).compiled;
        mxjit_problem problem = bench_problem(&settings->cells[i]);
        mxjit_plan *plan;
        double start = mx_seconds();
        cli_must(mxjit_plan_create(rig->device, &problem, NULL, &plan));
        double seconds = mx_seconds() - start;
        if ((cli_describe_device(rig->device).compiled > compiled) == cold)
            times->samples[times->count++] = seconds;
        mxjit_plan_destroy(plan);
    }
    if (times->count == 0)
        cli_fail("no plan was %s, so the cache is not working", cold ? "cold" : "warm");
}

/* All that comes before the assembler: the schedule, the template, and LLVM. */
static void time_llvm(const bench_rig *rig, overhead *times) {
    const bench_settings *settings = rig->settings;
    times->samples = cli_allocate((size_t)settings->cell_count, sizeof(double));
    for (int i = 0; i < settings->cell_count; i++) {
        mxjit_problem problem = bench_problem(&settings->cells[i]);
        void *code;
        size_t bytes;
        double start = mx_seconds();
        cli_must(mxjit_emit(rig->device, &problem, NULL, settings->cells[i].m, MXJIT_CODE_ASSEMBLY,
                            &code, &bytes));
        times->samples[times->count++] = mx_seconds() - start;
        free(code);
    }
}

static void add_sample(overhead *times, double seconds) {
    if (!isnan(seconds))
        times->samples[times->count++] = seconds;
}

/* Ours and the bare call take turns, so that both meet the same state of the machine. */
static void time_batch(const bench_rig *rig, const mxjit_plan *plan, const mxjit_gemm_args *args,
                       overhead all[]) {
    int launches = rig->settings->check_only ? 1 : LAUNCHES;
    double start = mx_seconds();
    for (int call = 0; call < launches; call++)
        cli_must(mxjit_gemm(plan, args));
    double ours = (mx_seconds() - start) / launches;
    cli_must(mxjit_synchronize(rig->device, rig->stream));
    double bare = bench_bare_launch(plan, args, launches);
    cli_must(mxjit_synchronize(rig->device, rig->stream));
    add_sample(&all[LAUNCH], ours);
    add_sample(&all[BARE_LAUNCH], bare);
    add_sample(&all[LAUNCH_EXCESS], ours - bare);
}

/* Batches for every M of the first shape, since kernels differ in what a launch must encode. */
static void time_launches(bench_rig *rig, overhead all[]) {
    const bench_settings *settings = rig->settings;
    const bench_cell *cells = settings->cells;
    int count = 0;
    while (count < settings->cell_count && cells[count].format == cells->format &&
           cells[count].n == cells->n && cells[count].k == cells->k)
        bench_announce(rig, &cells[count++]);
    bench_generate(rig);
    for (int i = LAUNCH; i <= LAUNCH_EXCESS; i++)
        all[i].samples = cli_allocate((size_t)(count * settings->replays), sizeof(double));
    bench_enter_context(rig->device);
    for (int i = 0; i < count; i++) {
        mxjit_plan *plan;
        cli_must(bench_plan(rig->device, &cells[i], NULL, &plan));
        bench_prepare(rig, &cells[i], plan);
        mxjit_gemm_args args = bench_gemm_args(&(bench_gemm){.rig = rig, .cell = &cells[i]}, 0);
        for (int batch = 0; batch < settings->replays; batch++)
            time_batch(rig, plan, &args, all);
        mxjit_plan_destroy(plan);
    }
    bench_leave_context(rig->device);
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
    bench_rig rig = bench_open_rig(&fresh);
    time_plans(&rig, true, &times[COLD_PLAN]);
    time_llvm(&rig, &times[LLVM]);
    time_plans(&rig, false, &times[WARM_PLAN]);
    time_launches(&rig, times);
    bench_close_rig(&rig);
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    report(&fresh, times, OVERHEAD_COUNT);
    return CLI_DONE;
}
