#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/bench/casts.h"
#include "cli/common/console.h"
#include "cli/common/output.h"
#include "cli/common/problem.h"
#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"

/* With such sides, no layout has padding. */
enum { SIDE_MULTIPLE = 256, MAX_SIDE = 1 << 16, NUMBERS_BYTES = 1024 };

/* For NVFP4: six standard deviations become its largest value, 6 * 448. */
static const float global_scale = 1.0F / 448;

/* The parts of a slot. A call has a slot to itself, so that nothing it touches is still in L2. */
enum { VALUES, VALUES_BACK, CODES, SCALES, COLUMN_CODES, COLUMN_SCALES, NUMBERS, PARTS };

typedef struct {
    const bench_session *session;
    const bench_point *point; /* the matrix is N by K */
    size_t offsets[PARTS + 1];
    char *initial;  /* on the host: a slot before a call, with poison in the outputs, */
    char *expected; /* and after it */
    const struct kernel *kernel;
    mxjit_plan *plan;
    mxjit_weights weights;
    double copy_rate; /* bytes a microsecond */
    char note[BENCH_NOTE_BYTES];
} bench;

typedef struct kernel {
    const char *name;
    int values_moved; /* times the whole matrix is read or written as bf16, */
    int codes_moved;  /* and as codes with their scales */
    void (*prepare)(bench *b);
    mxjit_status (*launch)(void *bench, void *stream, void *slot);
    mxjit_status (*check)(void *bench, void *slot);
    mxjit_quantize_args options;
} kernel;

static size_t bytes_of(const bench *b, int part) {
    return b->offsets[part + 1] - b->offsets[part];
}

static mxjit_status check_parts(bench *b, const char *slot, int first, int last) {
    size_t bytes = b->offsets[last + 1] - b->offsets[first];
    char *got = cli_allocate(bytes, 1);
    cli_must(mxjit_download(b->session->device, got, slot + b->offsets[first], bytes));
    bool same = memcmp(got, b->expected + b->offsets[first], bytes) == 0;
    free(got);
    if (!same)
        snprintf(b->note, sizeof b->note, "its bytes differ from the host's");
    return same ? MXJIT_OK : MXJIT_WRONG_RESULT;
}

/* ---- The kernels ---- */

static void prepare_copy(bench *b) {
    memcpy(b->expected + b->offsets[VALUES_BACK], b->expected, bytes_of(b, VALUES));
}

static mxjit_status launch_copy(void *self, void *stream, void *slot) {
    const bench *b = self;
    return mxjit_copy(b->session->device, stream, (char *)slot + b->offsets[VALUES_BACK], slot,
                      bytes_of(b, VALUES));
}

static mxjit_status check_values(void *self, void *slot) {
    return check_parts(self, slot, VALUES_BACK, VALUES_BACK);
}

static mxjit_quantize_args quantize_args(const bench *b, char *slot) {
    mxjit_quantize_args args = b->kernel->options;
    args.size = sizeof args;
    args.format = b->point->format;
    args.values_type = MXJIT_BF16;
    args.rows = b->point->n;
    args.columns = b->point->k;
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
    args.launch_flags = MXJIT_LAUNCH_NO_OVERLAP; /* as the copy has none */
    return args;
}

static void prepare_quantize(bench *b) {
    mxjit_quantize_args args = quantize_args(b, b->expected);
    mxjit_problem problem = {.size = sizeof problem};
    cli_must(mxjit_host_quantize(&args));
    cli_must(mxjit_quantize_problem(&args, &problem));
    cli_must(mxjit_plan_create(b->session->device, &problem, NULL, &b->plan));
}

static mxjit_status launch_quantize(void *self, void *stream, void *slot) {
    const bench *b = self;
    mxjit_quantize_args args = quantize_args(b, slot);
    args.stream = stream;
    return mxjit_quantize(b->plan, &args);
}

static mxjit_status check_codes(void *self, void *slot) {
    return check_parts(self, slot, CODES, COLUMN_SCALES);
}

/* For the kernels that start from codes. */
static void supply_codes(bench *b) {
    mxjit_quantize_args args = quantize_args(b, b->initial);
    cli_must(mxjit_host_quantize(&args));
    memcpy(b->expected, b->initial, b->offsets[PARTS]);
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
                                   .launch_flags = from.launch_flags};
}

static void prepare_dequantize(bench *b) {
    supply_codes(b);
    mxjit_dequantize_args args = dequantize_args(b, b->expected);
    mxjit_problem problem = {.size = sizeof problem};
    cli_must(mxjit_host_dequantize(&args));
    cli_must(mxjit_dequantize_problem(&args, &problem));
    cli_must(mxjit_plan_create(b->session->device, &problem, NULL, &b->plan));
}

static mxjit_status launch_dequantize(void *self, void *stream, void *slot) {
    const bench *b = self;
    mxjit_dequantize_args args = dequantize_args(b, slot);
    args.stream = stream;
    return mxjit_dequantize(b->plan, &args);
}

static mxjit_problem one_row_product(const bench *b) {
    return (mxjit_problem){.size = sizeof(mxjit_problem),
                           .weights = b->point->format,
                           .n = b->point->n,
                           .k = b->point->k,
                           .max_m = 1};
}

static void prepare_repack(bench *b) {
    supply_codes(b);
    mxjit_problem problem = one_row_product(b);
    cli_must(mxjit_plan_create(b->session->device, &problem, NULL, &b->plan));
}

static mxjit_status launch_repack(void *self, void *stream, void *operands) {
    bench *b = self;
    char *slot = operands;
    mxjit_repack_args args = {.size = sizeof args,
                              .stream = stream,
                              .codes = slot + b->offsets[CODES],
                              .scales = slot + b->offsets[SCALES],
                              .packed = slot + b->offsets[VALUES_BACK],
                              .packed_bytes = bytes_of(b, VALUES_BACK)};
    return mxjit_repack(b->plan, &args, &b->weights);
}

/* Only a product can read repacked weights. Its x is the matrix's first row. */
static mxjit_status check_weights(void *self, void *operands) {
    const bench *b = self;
    char *slot = operands;
    size_t y_bytes = cli_bytes(MXJIT_BF16, b->point->n);
    mxjit_gemm_args args = {.size = sizeof args,
                            .m = 1,
                            .x = slot,
                            .weights = {slot + b->offsets[VALUES_BACK], b->weights.layout},
                            .y = slot + b->offsets[COLUMN_CODES],
                            .workspace_bytes = mxjit_workspace_bytes(b->plan, 1)};
    cli_must(mxjit_alloc(b->session->device, args.workspace_bytes + 1, &args.workspace));
    cli_must(mxjit_gemm(b->plan, &args));
    cli_must(mxjit_synchronize(b->session->device, NULL));
    mxjit_free(b->session->device, args.workspace);
    mxjit_check_args check = {.size = sizeof check,
                              .m = 1,
                              .x = b->expected,
                              .codes = b->expected + b->offsets[CODES],
                              .scales = b->expected + b->offsets[SCALES],
                              .y = b->expected + b->offsets[COLUMN_CODES]};
    cli_must(mxjit_download(b->session->device, (void *)check.y, args.y, y_bytes));
    mxjit_problem problem = one_row_product(b);
    return mxjit_host_check(&problem, &check, NULL);
}

#define QUANTIZES prepare_quantize, launch_quantize, check_codes
#define DEQUANTIZES prepare_dequantize, launch_dequantize, check_values
#define TRAINING                                                                                   \
    .flags = MXJIT_QUANTIZE_COLUMNWISE | MXJIT_QUANTIZE_HADAMARD,                                  \
    .scales_layout = MXJIT_LAYOUT_AITER_SCALES, .column_codes_layout = MXJIT_LAYOUT_AITER_CODES,   \
    .column_scales_layout = MXJIT_LAYOUT_AITER_SCALES

static const kernel kernels[] = {
    {"copy", 2, 0, prepare_copy, launch_copy, check_values, {0}},
    {"quantize", 1, 1, QUANTIZES, {0}},
    {"cast_transpose", 1, 2, QUANTIZES, {.flags = MXJIT_QUANTIZE_COLUMNWISE}},
    {"cast_transpose_hadamard_shuffled", 1, 2, QUANTIZES, {TRAINING}},
    {"cast_transpose_hadamard_shuffled_stochastic",
     1,
     2,
     QUANTIZES,
     {TRAINING, .rounding = MXJIT_ROUND_STOCHASTIC}},
    {"dequantize", 1, 1, DEQUANTIZES, {0}},
    {"repack", 0, 2, prepare_repack, launch_repack, check_weights, {0}},
};

/* ---- The method ---- */

static bench open_bench(const bench_session *session, const bench_point *point) {
    int64_t count = point->n * point->k;
    size_t values = cli_bytes(MXJIT_BF16, count);
    size_t codes = cli_bytes(point->format, count);
    size_t scales = (size_t)(count / mxjit_type_block(point->format));
    const size_t sizes[PARTS] = {values, values, codes, scales, codes, scales, NUMBERS_BYTES};
    bench b = {.session = session, .point = point};
    for (int part = 0; part < PARTS; part++)
        b.offsets[part + 1] = b.offsets[part] + sizes[part];

    b.initial = cli_allocate(b.offsets[PARTS], 1);
    b.expected = cli_allocate(b.offsets[PARTS], 1);
    void *random = bench_gaussian(count, 1);
    memcpy(b.initial, random, values);
    free(random);
    memcpy(b.initial + b.offsets[NUMBERS], &global_scale, sizeof(float));
    return b;
}

static void close_bench(bench *b) {
    free(b->initial);
    free(b->expected);
}

static size_t bytes_moved(const bench *b, const kernel *k) {
    return k->values_moved * bytes_of(b, VALUES) +
           k->codes_moved * (bytes_of(b, CODES) + bytes_of(b, SCALES));
}

static bench_result measure(bench *b, const kernel *k) {
    b->kernel = k;
    b->plan = NULL;
    b->note[0] = '\0';
    memset(b->initial + b->offsets[VALUES_BACK], 0xFF,
           b->offsets[NUMBERS] - b->offsets[VALUES_BACK]);
    memcpy(b->expected, b->initial, b->offsets[PARTS]);
    k->prepare(b);
    mxjit_subject subject = {.context = b,
                             .launch = k->launch,
                             .check = k->check,
                             .operands =
                                 cli_upload(b->session->device, b->initial, b->offsets[PARTS]),
                             .bytes = b->offsets[PARTS],
                             .touched_bytes = bytes_moved(b, k)};
    bench_result result = bench_measure_subject(b->session, subject, b->note);
    mxjit_free(b->session->device, subject.operands);
    mxjit_plan_destroy(b->plan);
    return result;
}

bench_result bench_measure_cast(const bench_session *session, const mxjit_problem *problem,
                                int64_t side) {
    bool quantizes = problem->op == MXJIT_QUANTIZE;
    kernel forth = {"quantize", 1, 1, QUANTIZES, {.flags = problem->quantize_flags}};
    kernel back = {"dequantize", 1, 1, DEQUANTIZES, {0}};
    bench_point point = {.format = quantizes ? problem->acts : problem->x, .n = side, .k = side};
    bench b = open_bench(session, &point);
    bench_result result = measure(&b, quantizes ? &forth : &back);
    close_bench(&b);
    return result;
}

static bool report(bench *b, const kernel *k, FILE *csv) {
    bench_result result = measure(b, k);
    if (result.verdict != BENCH_RIGHT) {
        cli_note("%s of %s: %s: %s", k->name, mxjit_type_name(b->point->format),
                 result.verdict == BENCH_WRONG ? "WRONG" : "failed", result.note);
        return false;
    }
    double rate = (double)bytes_moved(b, k) / result.microseconds;
    if (k == kernels)
        b->copy_rate = rate;
    fprintf(csv, "%s,%s,%" PRId64 ",%" PRId64, k->name, mxjit_type_name(b->point->format),
            b->point->n, b->point->k);
    if (isnan(rate))
        fputs(",,,\n", csv);
    else
        fprintf(csv, ",%.2f,%.0f,%.3f\n", result.microseconds, rate / 1000, rate / b->copy_rate);
    cli_flush(csv, "the results");
    return true;
}

int bench_casts(const bench_settings *settings) {
    for (const bench_point *point = settings->points;
         point < settings->points + settings->point_count; point++)
        if (mx_min(point->n, point->k) < 1 || mx_max(point->n, point->k) > MAX_SIDE ||
            (point->n | point->k) % SIDE_MULTIPLE != 0)
            cli_bad_usage("--quantize takes shapes in multiples of %d, up to %d", SIDE_MULTIPLE,
                          MAX_SIDE);
    bench_session session = bench_open(settings);
    cli_output csv;
    cli_output_open(&csv, settings->output_path);
    fputs("kernel,format,rows,columns,us,gb_per_s,share_of_copy\n", csv.file);
    int right = 0;
    for (int i = 0; i < settings->point_count; i++) {
        bench b = open_bench(&session, &settings->points[i]);
        for (int j = 0; j < MX_COUNT(kernels); j++)
            right += report(&b, &kernels[j], csv.file);
        close_bench(&b);
    }
    cli_output_conclude(&csv, right > 0);
    bench_close(&session);
    return right == settings->point_count * MX_COUNT(kernels) ? CLI_DONE : CLI_FAILED;
}
