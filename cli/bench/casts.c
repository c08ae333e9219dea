/* Timing the quantize kernels and the repack, beside a plain copy on the device. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/bench/measure.h"
#include "cli/common/console.h"
#include "cli/common/output.h"
#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"

/* With such sides, no layout has padding. */
enum { SIDE_MULTIPLE = 256, MAX_SIDE = 1 << 16, NUMBERS_BYTES = 1024 };

/* The parts of a slot. A call has a slot to itself, so that nothing it touches is still in L2. */
enum { VALUES, VALUES_BACK, CODES, SCALES, COLUMN_CODES, COLUMN_SCALES, NUMBERS, PARTS };

typedef struct {
    bench_rig *rig;
    const bench_cell *cell; /* the matrix is N by K */
    size_t offsets[PARTS + 1];
    int slots;
    char *device;
    char *expected; /* one slot on the host */
    const struct kernel *kernel;
    mxjit_plan *plan;
    mxjit_weights weights;
    double copy_rate; /* bytes a microsecond */
} bench;

typedef struct kernel {
    const char *name;
    int values_moved; /* times the whole matrix is read or written as bf16, */
    int codes_moved;  /* and as codes with their scales */
    void (*prepare)(bench *b);
    void (*launch)(bench *b, char *slot);
    bool (*is_right)(const bench *b, char *slot);
    mxjit_quantize_args options;
} kernel;

static size_t bytes_of(const bench *b, int part) {
    return b->offsets[part + 1] - b->offsets[part];
}

static bool parts_are_right(const bench *b, const char *slot, int first, int last) {
    size_t bytes = b->offsets[last + 1] - b->offsets[first];
    char *got = cli_allocate(bytes, 1);
    cli_must(mxjit_download(b->rig->device, got, slot + b->offsets[first], bytes));
    bool same = memcmp(got, b->expected + b->offsets[first], bytes) == 0;
    free(got);
    return same;
}

/* ---- The kernels ---- */

static void prepare_copy(bench *b) {
    memcpy(b->expected + b->offsets[VALUES_BACK], b->expected, bytes_of(b, VALUES));
}

static void launch_copy(bench *b, char *slot) {
    cli_must(BENCH_DRIVER(b->rig, copy, b->rig->stream, slot + b->offsets[VALUES_BACK], slot,
                          bytes_of(b, VALUES)));
}

static bool values_are_right(const bench *b, char *slot) {
    return parts_are_right(b, slot, VALUES_BACK, VALUES_BACK);
}

static mxjit_quantize_args quantize_args(const bench *b, char *slot) {
    mxjit_quantize_args args = b->kernel->options;
    args.size = sizeof args;
    args.format = b->cell->format;
    args.values_type = MXJIT_BF16;
    args.rows = b->cell->n;
    args.columns = b->cell->k;
    args.values = slot;
    args.codes = slot + b->offsets[CODES];
    args.scales = slot + b->offsets[SCALES];
    if (args.flags & MXJIT_QUANTIZE_COLUMNWISE) {
        args.column_codes = slot + b->offsets[COLUMN_CODES];
        args.column_scales = slot + b->offsets[COLUMN_SCALES];
    }
    void *numbers = slot + b->offsets[NUMBERS];
    args.global_scale = cli_has_float_scales(args.format) ? numbers : NULL;
    args.seed = args.rounding == MXJIT_ROUND_STOCHASTIC ? numbers : NULL;
    args.stream = b->rig->stream;
    args.launch_flags = MXJIT_LAUNCH_NO_OVERLAP; /* as the copy has none */
    return args;
}

static void prepare_quantize(bench *b) {
    mxjit_quantize_args args = quantize_args(b, b->expected);
    mxjit_problem problem = {.size = sizeof problem};
    cli_must(mxjit_host_quantize(&args));
    cli_must(mxjit_quantize_problem(&args, &problem));
    cli_must(mxjit_plan_create(b->rig->device, &problem, NULL, &b->plan));
}

static void launch_quantize(bench *b, char *slot) {
    mxjit_quantize_args args = quantize_args(b, slot);
    cli_must(mxjit_quantize(b->plan, &args));
}

static bool codes_are_right(const bench *b, char *slot) {
    return parts_are_right(b, slot, CODES, COLUMN_SCALES);
}

/* For the kernels that start from codes. */
static void supply_codes(bench *b) {
    prepare_quantize(b);
    for (int i = 0; i < b->slots; i++)
        launch_quantize(b, b->device + i * b->offsets[PARTS]);
    cli_must(mxjit_synchronize(b->rig->device, b->rig->stream));
    mxjit_plan_destroy(b->plan);
}

static mxjit_dequantize_args dequantize_args(const bench *b, char *slot) {
    mxjit_quantize_args from = quantize_args(b, slot);
    return (mxjit_dequantize_args){.size = sizeof(mxjit_dequantize_args),
                                   .format = from.format,
                                   .rows = from.rows,
                                   .columns = from.columns,
                                   .codes = from.codes,
                                   .scales = from.scales,
                                   .global_scale = from.global_scale,
                                   .values_type = MXJIT_BF16,
                                   .values = slot + b->offsets[VALUES_BACK],
                                   .stream = from.stream,
                                   .launch_flags = from.launch_flags};
}

static void prepare_dequantize(bench *b) {
    supply_codes(b);
    mxjit_dequantize_args args = dequantize_args(b, b->expected);
    mxjit_problem problem = {.size = sizeof problem};
    cli_must(mxjit_host_dequantize(&args));
    cli_must(mxjit_dequantize_problem(&args, &problem));
    cli_must(mxjit_plan_create(b->rig->device, &problem, NULL, &b->plan));
}

static void launch_dequantize(bench *b, char *slot) {
    mxjit_dequantize_args args = dequantize_args(b, slot);
    cli_must(mxjit_dequantize(b->plan, &args));
}

static mxjit_problem one_row_product(const bench *b) {
    return (mxjit_problem){.size = sizeof(mxjit_problem),
                           .weights = b->cell->format,
                           .n = b->cell->n,
                           .k = b->cell->k,
                           .max_m = 1};
}

static void prepare_repack(bench *b) {
    supply_codes(b);
    mxjit_problem problem = one_row_product(b);
    cli_must(mxjit_plan_create(b->rig->device, &problem, NULL, &b->plan));
}

static void launch_repack(bench *b, char *slot) {
    mxjit_repack_args args = {.size = sizeof args,
                              .stream = b->rig->stream,
                              .codes = slot + b->offsets[CODES],
                              .scales = slot + b->offsets[SCALES],
                              .packed = slot + b->offsets[VALUES_BACK],
                              .packed_bytes = bytes_of(b, VALUES_BACK)};
    cli_must(mxjit_repack(b->plan, &args, &b->weights));
}

/* Only a product can read repacked weights. Its x is the matrix's first row. */
static bool weights_are_right(const bench *b, char *slot) {
    size_t y_bytes = cli_bytes(MXJIT_BF16, b->cell->n);
    mxjit_gemm_args args = {.size = sizeof args,
                            .m = 1,
                            .x = slot,
                            .weights = {slot + b->offsets[VALUES_BACK], b->weights.layout},
                            .y = slot + b->offsets[COLUMN_CODES],
                            .workspace_bytes = mxjit_workspace_bytes(b->plan, 1)};
    cli_must(mxjit_alloc(b->rig->device, args.workspace_bytes + 1, &args.workspace));
    cli_must(mxjit_gemm(b->plan, &args));
    cli_must(mxjit_synchronize(b->rig->device, NULL));
    mxjit_free(b->rig->device, args.workspace);
    mxjit_check_args check = {.size = sizeof check,
                              .m = 1,
                              .x = b->expected,
                              .codes = b->expected + b->offsets[CODES],
                              .scales = b->expected + b->offsets[SCALES],
                              .y = b->expected + b->offsets[COLUMN_CODES]};
    cli_must(mxjit_download(b->rig->device, (void *)check.y, args.y, y_bytes));
    mxjit_problem problem = one_row_product(b);
    return mxjit_host_check(&problem, &check, NULL) == MXJIT_OK;
}

#define QUANTIZES prepare_quantize, launch_quantize, codes_are_right
#define TRAINING                                                                                   \
    .flags = MXJIT_QUANTIZE_COLUMNWISE | MXJIT_QUANTIZE_HADAMARD,                                  \
    .scales_layout = MXJIT_LAYOUT_AITER_SCALES, .column_codes_layout = MXJIT_LAYOUT_AITER_CODES,   \
    .column_scales_layout = MXJIT_LAYOUT_AITER_SCALES

static const kernel kernels[] = {
    {"copy", 2, 0, prepare_copy, launch_copy, values_are_right, {0}},
    {"quantize", 1, 1, QUANTIZES, {0}},
    {"cast_transpose", 1, 2, QUANTIZES, {.flags = MXJIT_QUANTIZE_COLUMNWISE}},
    {"cast_transpose_hadamard_shuffled", 1, 2, QUANTIZES, {TRAINING}},
    {"cast_transpose_hadamard_shuffled_stochastic",
     1,
     2,
     QUANTIZES,
     {TRAINING, .rounding = MXJIT_ROUND_STOCHASTIC}},
    {"dequantize", 1, 1, prepare_dequantize, launch_dequantize, values_are_right, {0}},
    {"repack", 0, 2, prepare_repack, launch_repack, weights_are_right, {0}},
};

/* ---- The method ---- */

static bench open_bench(bench_rig *rig, const bench_cell *cell) {
    int64_t count = cell->n * cell->k;
    size_t values = cli_bytes(MXJIT_BF16, count);
    size_t codes = cli_bytes(cell->format, count);
    size_t scales = (size_t)(count / mxjit_type_block(cell->format));
    const size_t sizes[PARTS] = {values, values, codes, scales, codes, scales, NUMBERS_BYTES};
    bench b = {rig, cell, .slots = rig->settings->check_only ? 1 : mx_burst_copies(codes)};
    for (int part = 0; part < PARTS; part++)
        b.offsets[part + 1] = b.offsets[part] + sizes[part];

    b.expected = cli_allocate(b.offsets[PARTS], 1);
    void *drawn = cli_gaussian(MXJIT_BF16, count, 1, CLI_X);
    memcpy(b.expected, drawn, values);
    free(drawn);
    memcpy(b.expected + b.offsets[NUMBERS], &(float){CLI_GAUSSIAN_GLOBAL_SCALE}, sizeof(float));
    cli_must(mxjit_alloc(rig->device, b.slots * b.offsets[PARTS], (void **)&b.device));
    cli_must(mxjit_upload(rig->device, b.device, b.expected, b.offsets[PARTS]));
    for (int i = 1; i < b.slots; i++)
        cli_must(BENCH_DRIVER(rig, copy, rig->stream, b.device + i * b.offsets[PARTS], b.device,
                              b.offsets[PARTS]));
    return b;
}

/* All that a kernel may write, in the slot that is checked. */
static void poison(const bench *b) {
    size_t first = b->offsets[VALUES_BACK];
    size_t bytes = b->offsets[NUMBERS] - first;
    memset(b->expected + first, 0xFF, bytes);
    cli_must(BENCH_DRIVER(b->rig, fill, b->rig->stream, b->device + first, 0xFF, bytes));
}

static double time_calls(bench *b) {
    bench_rig *rig = b->rig;
    mx_burst burst = {rig->device, rig->stream, NULL, b->slots};
    cli_must(BENCH_DRIVER(rig, begin_capture, rig->stream));
    for (int i = 0; i < b->slots; i++)
        b->kernel->launch(b, b->device + i * b->offsets[PARTS]);
    cli_must(BENCH_DRIVER(rig, end_capture, rig->stream, &burst.graph));
    double microseconds = NAN;
    if (rig->settings->check_only)
        cli_must(BENCH_DRIVER(rig, replay, rig->stream, burst.graph, NULL));
    else
        cli_must(mx_burst_time(&burst, (int)rig->settings->replays, 0, &microseconds));
    cli_must(mxjit_synchronize(rig->device, rig->stream));
    BENCH_DRIVER(rig, destroy_graph, burst.graph);
    return microseconds;
}

static bool measure(bench *b, const kernel *k, FILE *csv) {
    b->kernel = k;
    b->plan = NULL;
    poison(b);
    k->prepare(b);
    double microseconds = time_calls(b);
    bool is_right = k->is_right(b, b->device);
    mxjit_plan_destroy(b->plan);
    if (!is_right) {
        cli_note("%s of %s: WRONG", k->name, mxjit_type_name(b->cell->format));
        return false;
    }
    size_t moved = k->values_moved * bytes_of(b, VALUES) +
                   k->codes_moved * (bytes_of(b, CODES) + bytes_of(b, SCALES));
    double rate = (double)moved / microseconds;
    if (k == kernels)
        b->copy_rate = rate;
    fprintf(csv, "%s,%s,%" PRId64 ",%" PRId64, k->name, mxjit_type_name(b->cell->format),
            b->cell->n, b->cell->k);
    if (isnan(rate))
        fputs(",,,\n", csv);
    else
        fprintf(csv, ",%.2f,%.0f,%.3f\n", microseconds, rate / 1000, rate / b->copy_rate);
    cli_flush(csv, "the results");
    return true;
}

int bench_casts(const bench_settings *settings) {
    for (const bench_cell *cell = settings->cells; cell < settings->cells + settings->cell_count;
         cell++)
        if (mx_min(cell->n, cell->k) < 1 || mx_max(cell->n, cell->k) > MAX_SIDE ||
            (cell->n | cell->k) % SIDE_MULTIPLE != 0)
            cli_bad_usage("--quantize takes shapes in multiples of %d, up to %d", SIDE_MULTIPLE,
                          MAX_SIDE);
    bench_rig rig = bench_open_rig(settings);
    cli_output csv;
    cli_output_open(&csv, settings->output_path);
    fputs("kernel,format,rows,columns,us,gb_per_s,share_of_copy\n", csv.file);
    bool all_right = true;
    for (int i = 0; i < settings->cell_count; i++) {
        bench b = open_bench(&rig, &settings->cells[i]);
        for (int j = 0; j < MX_COUNT(kernels); j++)
            all_right &= measure(&b, &kernels[j], csv.file);
        mxjit_free(rig.device, b.device);
        free(b.expected);
    }
    cli_output_commit(&csv);
    bench_close_rig(&rig);
    return all_right ? CLI_DONE : CLI_FAILED;
}
