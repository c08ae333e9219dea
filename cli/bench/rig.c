/* The device, data and buffers that all the cells of a benchmark share. */
#include "cli/bench/rig.h"

#include <stdlib.h>

#include "cli/common/console.h"
#include "cli/run/call.h"
#include "runtime/base/arithmetic.h"

enum {
    POOL_ROW = 4096, /* a multiple of every block */
    SEED = 1,
};

bench_rig bench_open_rig(const bench_settings *settings) {
    cli_device_settings device = settings->device;
    if (!device.records)
        device.records = "/dev/null"; /* the default kernels, whatever has been tuned here */
    bench_rig rig = {.settings = settings, .device = cli_open_device(&device)};
    if (cli_describe_device(rig.device).backend == MXJIT_BACKEND_SIM && !settings->check_only)
        cli_fail("the simulator cannot time kernels; --check-only does all the rest");
    cli_must(BENCH_DRIVER(&rig, create_stream, &rig.stream));
    return rig;
}

static void free_quantized(bench_rig *rig) {
    free(rig->quantized.codes);
    free(rig->quantized.scales);
    mxjit_free(rig->device, rig->global_scale);
}

void bench_close_rig(bench_rig *rig) {
    free_quantized(rig);
    mxjit_workload_destroy(rig->workload);
    free(rig->x_pool);
    free(rig->w_pool);
    mxjit_free(rig->device, rig->x);
    mxjit_free(rig->device, rig->x_global_scale);
    mxjit_free(rig->device, rig->y.data);
    mxjit_free(rig->device, rig->workspace.data);
    mxjit_free(rig->device, rig->weights.data);
    BENCH_DRIVER(rig, destroy_stream, rig->stream);
    mxjit_device_close(rig->device);
}

void bench_announce(bench_rig *rig, const bench_cell *cell) {
    rig->max_m = mx_max(rig->max_m, cell->m);
    rig->x_count = mx_max(rig->x_count, cell->m * cell->k);
    rig->w_count = mx_max(rig->w_count, mx_round_up(cell->n * cell->k, POOL_ROW));
}

void bench_generate(bench_rig *rig) {
    if (rig->settings->kind.op != MXJIT_GEMM)
        return;
    rig->x_pool = cli_gaussian(MXJIT_BF16, rig->x_count, SEED, CLI_X);
    rig->w_pool = cli_gaussian(MXJIT_BF16, rig->w_count, SEED, CLI_WEIGHTS);
    rig->x = cli_upload(rig->device, rig->x_pool, cli_bytes(MXJIT_BF16, rig->x_count));
    rig->x_global_scale =
        cli_upload(rig->device, &(float){CLI_GAUSSIAN_GLOBAL_SCALE}, sizeof(float));
}

static void reserve(bench_rig *rig, bench_buffer *buffer, size_t bytes) {
    if (bytes <= buffer->bytes)
        return;
    mxjit_free(rig->device, buffer->data);
    void *memory;
    cli_must(mxjit_alloc(rig->device, bytes, &memory));
    *buffer = (bench_buffer){memory, bytes};
}

static void quantize_pool(bench_rig *rig, mxjit_type format) {
    free_quantized(rig);
    mxjit_problem pool = bench_problem(
        &(bench_cell){.format = format, .m = 1, .n = rig->w_count / POOL_ROW, .k = POOL_ROW});
    rig->quantized = cli_quantize(&pool, rig->w_pool);
    rig->quantized_format = format;
    rig->global_scale = cli_upload(rig->device, &rig->quantized.global_scale,
                                   pool.global_scale ? sizeof(float) : 0);
}

static void load_weights(bench_rig *rig, const bench_cell *cell, const mxjit_plan *plan) {
    size_t bytes = plan ? mxjit_packed_bytes(plan) : cli_bytes(MXJIT_BF16, cell->n * cell->k);
    rig->copies = rig->settings->check_only ? 2 : mx_burst_copies(bytes);
    if (rig->copies == MX_MAX_COPIES)
        cli_note(BENCH_CELL_FORMAT ": weights this small may stay in L2", BENCH_CELL_FIELDS(cell));
    rig->copy_stride = (size_t)mx_round_up((int64_t)bytes, MX_COPY_ALIGNMENT);
    reserve(rig, &rig->weights, rig->copy_stride * (size_t)rig->copies);

    void *first = rig->weights.data;
    if (plan) {
        if (rig->quantized_format != cell->format)
            quantize_pool(rig, cell->format);
        mxjit_problem problem = bench_problem(cell);
        cli_weights pool = {.codes = rig->quantized.codes, .scales = rig->quantized.scales};
        rig->layout = cli_repack(rig->device, plan, &problem, &pool, first).layout;
    } else {
        cli_must(mxjit_upload(rig->device, first, rig->w_pool, bytes));
    }
    for (int i = 1; i < rig->copies; i++)
        cli_must(BENCH_DRIVER(rig, copy, rig->stream, bench_weights(rig, i), first, bytes));
    cli_must(mxjit_synchronize(rig->device, rig->stream)); /* from here on they are constant */
}

void bench_prepare(bench_rig *rig, const bench_cell *cell, const mxjit_plan *plan) {
    reserve(rig, &rig->y, cli_bytes(MXJIT_BF16, cell->m * cell->n));
    if (plan)
        reserve(rig, &rig->workspace, mxjit_workspace_bytes(plan, cell->m));
    bench_cell weights = *cell;
    weights.m = 0;
    if (bench_compare_cells(&weights, &rig->loaded) != 0)
        load_weights(rig, cell, plan);
    rig->loaded = weights;
}
