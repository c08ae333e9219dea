/* The benchmark proper: the default kernels over a grid of cells, beside cuBLAS. */
#include <math.h>
#include <stdlib.h>

#include "cli/bench/cublas.h"
#include "cli/bench/gemm.h"
#include "cli/bench/peers.h"
#include "cli/common/console.h"
#include "cli/common/output.h"
#include "cli/common/problem.h"
#include "runtime/base/parallel.h"

typedef struct {
    const bench_settings *settings;
    bench_rig rig;
    mxjit_plan **plans; /* for each cell; NULL where planning failed */
    FILE *csv;          /* NULL if only JSON is wanted */
    bench_table results;
    _Atomic int failures;
} grid;

static void plan_cell(void *context, int64_t index) {
    grid *run = context;
    const bench_cell *cell = &run->settings->cells[index];
    if (bench_plan(run->rig.device, cell, NULL, &run->plans[index]) == MXJIT_OK)
        return;
    cli_note(BENCH_CELL_FORMAT ": %s", BENCH_CELL_FIELDS(cell), mxjit_last_error());
    run->failures++;
}

static void record(grid *run, bench_variant variant, const bench_cell *cell,
                   const bench_result *result) {
    const char *peer = bench_variants[variant].name;
    if (result->verdict != BENCH_RIGHT) {
        cli_note("%s, " BENCH_CELL_FORMAT ": %s: %s", peer, BENCH_CELL_FIELDS(cell),
                 result->verdict == BENCH_WRONG ? "WRONG" : "failed", result->note);
        run->failures++;
        return;
    }
    bench_add_row(&run->results, peer, cell, result->microseconds);
    if (!run->csv)
        return;
    fprintf(run->csv, "%s,%s", cli_op_name(cell->op), peer);
    bench_cell usual = bench_usual_cell(cell->op);
    if (cell->groups != usual.groups || cell->top_k != usual.top_k)
        fprintf(run->csv, cell->top_k ? "_g%" PRId64 "_top%" PRId64 : "_g%" PRId64, cell->groups,
                cell->top_k);
    if (cell->skew)
        fprintf(run->csv, "_skew%" PRId64, cell->skew);
    fprintf(run->csv, ",%s,%" PRId64 ",%" PRId64 ",%" PRId64 ",", BENCH_CELL_FIELDS(cell));
    if (!isnan(result->microseconds))
        fprintf(run->csv, "%.2f", result->microseconds);
    fputc('\n', run->csv);
    cli_flush(run->csv, "the results");
}

static void measure_ours(grid *run) {
    const bench_settings *settings = run->settings;
    bench_verifier verifier = {0};
    for (int i = 0; i < settings->cell_count; i++)
        for (bench_variant variant = BENCH_MXJIT; variant <= BENCH_NO_PDL; variant++) {
            if (!run->plans[i] || !settings->variants[variant])
                continue;
            bench_gemm gemm = {&run->rig, &verifier, &settings->cells[i], run->plans[i], variant};
            bench_result result = bench_measure_gemm(&gemm, 0);
            record(run, variant, gemm.cell, &result);
        }
    bench_free_verifier(&verifier);
}

/* Once for each size, whatever the formats. */
static void measure_cublas(grid *run) {
    bench_cublas *cublas = bench_open_cublas(&run->rig);
    if (!cublas)
        return;
    for (int i = 0; i < run->settings->cell_count; i++) {
        bench_cell cell = run->settings->cells[i];
        cell.format = MXJIT_BF16;
        cell.acts = MXJIT_NONE;
        cell.fp8 = false;
        if (!run->plans[i] || bench_fastest(&run->results, &cell))
            continue;
        bench_result result = bench_measure_cublas(cublas, &cell);
        record(run, BENCH_CUBLAS, &cell, &result);
    }
    bench_close_cublas(cublas);
}

static void print_json(const grid *run) {
    json_t *rows = json_array();
    for (int i = 0; i < run->results.count; i++) {
        const bench_row *row = &run->results.rows[i];
        json_array_append_new(
            rows, json_pack("{s:s, s:s, s:s, s:I, s:I, s:I, s:o?}", "op", cli_op_name(row->cell.op),
                            "peer", row->peer, "format", bench_label_of(&row->cell).text, "m",
                            (json_int_t)row->cell.m, "n", (json_int_t)row->cell.n, "k",
                            (json_int_t)row->cell.k, "us", json_real(row->microseconds)));
    }
    mxjit_device_info device = cli_describe_device(run->rig.device);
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
                .rig = bench_open_rig(settings),
                .plans = cli_allocate((size_t)settings->cell_count, sizeof(mxjit_plan *))};
    double start = mx_seconds();
    mx_parallel_for(settings->cell_count, MX_COMPILE_NANOSECONDS, plan_cell, &run);
    cli_note("planned %d cells for %s in %.1f s", settings->cell_count - run.failures,
             cli_describe_device(run.rig.device).name, mx_seconds() - start);
    if (run.failures == settings->cell_count)
        cli_fail("there is nothing to measure");
    for (int i = 0; i < settings->cell_count; i++)
        if (run.plans[i])
            bench_announce(&run.rig, &settings->cells[i]);
    bench_generate(&run.rig);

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

    for (int i = 0; i < settings->cell_count; i++)
        mxjit_plan_destroy(run.plans[i]);
    bench_close_rig(&run.rig);
    free((void *)run.plans);
    free(run.results.rows);
    free(peers.rows);
    return run.failures ? CLI_FAILED : CLI_DONE;
}
