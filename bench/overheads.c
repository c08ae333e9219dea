/* What the host pays: to compile a kernel, to plan from the cache, and to launch. */
#include <errno.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>

#include "bench/gemm.h"
#include "cli/console.h"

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

/* Batches for every M of the first shape, since kernels differ in what a launch must encode. */
static void time_launches(bench_rig *rig, overhead *times) {
    const bench_settings *settings = rig->settings;
    const bench_cell *cells = settings->cells;
    int count = 0;
    while (count < settings->cell_count && cells[count].format == cells->format &&
           cells[count].n == cells->n && cells[count].k == cells->k)
        bench_announce(rig, &cells[count++]);
    bench_generate(rig);
    int launches = settings->check_only ? 1 : LAUNCHES;
    times->samples = cli_allocate((size_t)(count * settings->replays), sizeof(double));
    for (int i = 0; i < count; i++) {
        mxjit_plan *plan;
        cli_must(bench_plan(rig->device, &cells[i], NULL, &plan));
        bench_prepare(rig, &cells[i], plan);
        mxjit_gemm_args args = bench_gemm_args(&(bench_gemm){.rig = rig, .cell = &cells[i]}, 0);
        for (int batch = 0; batch < settings->replays; batch++) {
            double start = mx_seconds();
            for (int call = 0; call < launches; call++)
                cli_must(mxjit_gemm(plan, &args));
            times->samples[times->count++] = (mx_seconds() - start) / launches;
            cli_must(mxjit_synchronize(rig->device, rig->stream));
        }
        mxjit_plan_destroy(plan);
    }
}

static void report(const bench_settings *settings, overhead *all, int count) {
    json_t *object = json_object();
    for (overhead *times = all; times < all + count; times++) {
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
        free(times->samples);
    }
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
    char folder[PATH_BYTES];
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/mxjit-bench-XXXXXX", parent && *parent ? parent : "/tmp");
    if (!mkdtemp(folder))
        cli_fail("cannot make the folder %s: %s", folder, strerror(errno));
    bench_settings fresh = *settings;
    fresh.device = (cli_device_settings){.backend = settings->device.backend,
                                         .target = settings->device.target,
                                         .cache_dir = folder};

    overhead times[] = {
        {"cold_plan_ms", "cold compile to a loaded kernel", "ms", .per_second = 1e3},
        {"warm_plan_ms", "plan from the cache", "ms", .per_second = 1e3},
        {"launch_us", "host time of a launch", "us", .per_second = 1e6},
    };
    bench_rig rig = bench_open_rig(&fresh);
    time_plans(&rig, true, &times[0]);
    time_plans(&rig, false, &times[1]);
    time_launches(&rig, &times[2]);
    bench_close_rig(&rig);
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    report(&fresh, times, 3);
    return CLI_DONE;
}
