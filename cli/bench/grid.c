/* The benchmark proper: the default kernels over a grid of points, beside cuBLAS. */
#include <math.h>
#include <stdlib.h>

#include "cli/bench/cublas.h"
#include "cli/bench/measure.h"
#include "cli/bench/peers.h"
#include "cli/common/console.h"
#include "cli/common/output.h"
#include "cli/common/problem.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/clock.h"
#include "runtime/base/parallel.h"

typedef struct {
    const bench_settings *settings;
    bench_session session;
    mxjit_plan **plans; /* for each point; NULL where planning failed */
    FILE *csv;          /* NULL if only JSON is wanted */
    bench_table results;
    _Atomic int failures;
} grid;

static void plan_point(void *context, int64_t index) {
    grid *run = context;
    const bench_point *point = &run->settings->points[index];
    if (bench_plan(run->session.device, point, NULL, &run->plans[index]) == MXJIT_OK)
        return;
    cli_note(BENCH_POINT_FORMAT ": %s", BENCH_POINT_FIELDS(point), mxjit_last_error());
    run->failures++;
}

static void record(grid *run, bench_variant variant, const bench_point *point,
                   const bench_result *result) {
    const char *peer = bench_variants[variant].name;
    if (result->verdict != BENCH_RIGHT) {
        cli_note("%s, " BENCH_POINT_FORMAT ": %s: %s", peer, BENCH_POINT_FIELDS(point),
                 result->verdict == BENCH_WRONG ? "WRONG" : "failed", result->note);
        run->failures++;
        return;
    }
    bench_add_row(&run->results, peer, point, result->microseconds);
    if (!run->csv)
        return;
    fprintf(run->csv, "%s,%s", cli_op_name(point->op), peer);
    bench_point usual = bench_usual_point(point->op);
    if (point->groups != usual.groups || point->top_k != usual.top_k)
        fprintf(run->csv, point->top_k ? "_g%" PRId64 "_top%" PRId64 : "_g%" PRId64, point->groups,
                point->top_k);
    if (point->skew)
        fprintf(run->csv, "_skew%" PRId64, point->skew);
    fprintf(run->csv, ",%s,%" PRId64 ",%" PRId64 ",%" PRId64 ",", BENCH_POINT_FIELDS(point));
    if (!isnan(result->microseconds))
        fprintf(run->csv, "%.2f", result->microseconds);
    fputc('\n', run->csv);
    cli_flush(run->csv, "the results");
}

/* The largest M among the points from this one on that share its weights. */
static int64_t largest_m(const grid *run, int first) {
    const bench_point *points = run->settings->points;
    int64_t m = 0;
    for (int i = first;
         i < run->settings->point_count && bench_same_weights(&points[i], &points[first]); i++)
        m = run->plans[i] ? mx_max(m, points[i].m) : m;
    return m;
}

static void measure_ours(grid *run) {
    const bench_settings *settings = run->settings;
    for (int i = 0; i < settings->point_count; i++)
        for (bench_variant variant = BENCH_MXJIT; variant <= BENCH_NO_PDL; variant++) {
            if (!run->plans[i] || !settings->variants[variant])
                continue;
            const bench_point *point = &settings->points[i];
            bench_load(&run->session, point, largest_m(run, i), run->plans[i]);
            bench_result result = bench_measure(&run->session, point, run->plans[i], variant, 0);
            record(run, variant, point, &result);
        }
}

/* Once for each size, whatever the formats. */
static void measure_cublas(grid *run) {
    bench_cublas *cublas = bench_open_cublas(&run->session);
    if (!cublas)
        return;
    for (int i = 0; i < run->settings->point_count; i++) {
        bench_point point = run->settings->points[i];
        point.format = MXJIT_BF16;
        point.acts = MXJIT_NONE;
        point.fp8 = false;
        if (!run->plans[i] || bench_fastest(&run->results, &point))
            continue;
        bench_result result = bench_measure_cublas(cublas, &point);
        record(run, BENCH_CUBLAS, &point, &result);
    }
    bench_close_cublas(cublas);
}

static void print_json(const grid *run) {
    json_t *rows = json_array();
    for (int i = 0; i < run->results.count; i++) {
        const bench_row *row = &run->results.rows[i];
        json_array_append_new(
            rows,
            json_pack("{s:s, s:s, s:s, s:I, s:I, s:I, s:o?}", "op", cli_op_name(row->point.op),
                      "peer", row->peer, "format", bench_label_of(&row->point).text, "m",
                      (json_int_t)row->point.m, "n", (json_int_t)row->point.n, "k",
                      (json_int_t)row->point.k, "us", json_real(row->microseconds)));
    }
    mxjit_device_info device = cli_describe_device(run->session.device);
    cli_print_json(json_pack("{s:s, s:s, s:i, s:o}", "device", cli_backend_name(device.backend),
                             "target", device.target, "failures", (int)run->failures, "rows",
                             rows));
}

static void report(const grid *run, const bench_table *peers) {
    const bench_settings *settings = run->settings;
    FILE *to = settings->output_path && !settings->json ? stdout : stderr;
    for (bench_variant variant = BENCH_MXJIT; variant <= BENCH_NO_PDL; variant++)
        if (settings->peers_path && !settings->check_only && settings->variants[variant])
            bench_compare(to, &run->results, bench_variants[variant].name, peers);
    if (settings->json)
        print_json(run);
    if (run->failures > 0)
        cli_note("%d failures have no row, and are in no mean", run->failures);
}

int bench_grid(const bench_settings *settings) {
    bench_table peers = bench_read_peers(settings->peers_path);
    grid run = {.settings = settings,
                .session = bench_open(settings),
                .plans = cli_allocate((size_t)settings->point_count, sizeof(mxjit_plan *))};
    double start = mx_seconds();
    mx_parallel_for(settings->point_count, MX_COMPILE_NANOSECONDS, plan_point, &run);
    cli_note("planned %d points for %s in %.1f s", settings->point_count - run.failures,
             cli_describe_device(run.session.device).name, mx_seconds() - start);
    if (run.failures == settings->point_count)
        cli_fail("there is nothing to measure");

    cli_output output;
    cli_output_open(&output, settings->output_path);
    run.csv = settings->output_path || !settings->json ? output.file : NULL;
    if (run.csv)
        fputs(BENCH_COLUMNS "\n", run.csv);
    measure_ours(&run);
    if (settings->variants[BENCH_CUBLAS] && settings->kind.op == MXJIT_GEMM)
        measure_cublas(&run);
    cli_output_conclude(&output, run.results.count > 0);
    report(&run, &peers);

    for (int i = 0; i < settings->point_count; i++)
        mxjit_plan_destroy(run.plans[i]);
    bench_close(&run.session);
    free((void *)run.plans);
    free(run.results.rows);
    free(peers.rows);
    return run.failures ? CLI_FAILED : CLI_DONE;
}
