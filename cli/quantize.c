/* mxjit quantize: runs the quantize kernel on a tensor of the user's. */
#include <inttypes.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/common/device.h"
#include "cli/common/output.h"
#include "cli/common/problem.h"
#include "cli/common/tensors.h"
#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"

typedef struct {
    mxjit_quantize_args args;
    cli_device_settings device;
    int hadamard;
    int64_t signs;
    int64_t seed;
    bool columnwise;
    bool plain_zeros;
    bool as_acts;
    const char *input;
    const char *output;
    bool json;
} quantize_settings;

static const cli_choice scale_layouts[] = {{"linear", MXJIT_LAYOUT_LINEAR},
                                           {"128x4", MXJIT_LAYOUT_128X4},
                                           {"8x4", MXJIT_LAYOUT_8X4},
                                           {"aiter", MXJIT_LAYOUT_AITER_SCALES},
                                           {0}};
static const cli_choice code_layouts[] = {
    {"linear", MXJIT_LAYOUT_LINEAR}, {"aiter", MXJIT_LAYOUT_AITER_CODES}, {0}};
static const cli_choice hadamard_sizes[] = {{"16", 16}, {0}};

#define FIELD(name) offsetof(quantize_settings, name)

static const cli_option options[] = {
    {"--format", "FORMAT", cli_parse_format, FIELD(args.format),
     .help = "such as mxfp4 or nvfp4; `mxjit info` lists them"},
    {"--block", NULL, cli_parse_choice, FIELD(args.block),
     .help = "elements that share a scale; default: the format's own", .choices = cli_blocks},
    {"--scale-rule", NULL, cli_parse_choice, FIELD(args.scale_rule), .help = "default: even",
     .choices_of = "scale_rule"},
    {"--rounding", NULL, cli_parse_choice, FIELD(args.rounding),
     .help = "where ties go, or stochastic; default: even", .choices_of = "rounding"},
    {"--seed", "S", cli_parse_count, FIELD(seed), .help = "of stochastic rounding; default: 0"},
    {"--plain-zeros", NULL, cli_parse_flag, FIELD(plain_zeros),
     .help = "take -0 for +0, and give a block of zeros the scale 1"},
    {"--as-acts", NULL, cli_parse_flag, FIELD(as_acts),
     .help = "for nvfp4: as a product rounds x, not as weights are made"},
    {"--hadamard", NULL, cli_parse_choice, FIELD(hadamard),
     .help = "transform every 16 elements first", .choices = hadamard_sizes},
    {"--hadamard-signs", "MASK", cli_parse_count, FIELD(signs),
     .help = "bit i negates element i before the transform"},
    {"--columnwise", NULL, cli_parse_flag, FIELD(columnwise),
     .help = "quantize the transpose too, into q_col and scale_col"},
    {"--scale-layout", NULL, cli_parse_choice, FIELD(args.scales_layout),
     .help = "default: linear, which has no padding", .choices = scale_layouts},
    {"--code-layout", NULL, cli_parse_choice, FIELD(args.codes_layout), .help = "default: linear",
     .choices = code_layouts},
    {"--input", "FILE", cli_parse_text, FIELD(input), .help = "a safetensors file that holds x"},
    {"--output", "FILE", cli_parse_text, FIELD(output), .alias = "-o",
     .help = "the safetensors file to write"},
    {"--json", NULL, cli_parse_flag, FIELD(json), .help = "report as one JSON object"},
    {0},
};

enum { MOST_RESULTS = 5 };

/* The tensors to write. Until they are fetched, their data is on the device. */
typedef struct {
    mxjit_device *device;
    int count;
    mxjit_tensor tensors[MOST_RESULTS];
} results;

/* The shape includes the layout's padding. */
static void *add_result(results *r, const char *name, mxjit_layout layout, int64_t rows,
                        int64_t row_bytes) {
    int64_t cell = (int64_t)mxjit_layout_bytes(layout, 1, 1);
    int64_t narrowest = 1;
    while ((int64_t)mxjit_layout_bytes(layout, 1, narrowest + 1) == cell)
        narrowest++;
    mxjit_tensor *tensor = &r->tensors[r->count++];
    *tensor = (mxjit_tensor){
        .size = sizeof *tensor,
        .name = name,
        .dtype = "U8",
        .rank = 2,
        .shape = {mx_round_up(rows, cell / narrowest), mx_round_up(row_bytes, narrowest)},
        .bytes = mxjit_layout_bytes(layout, rows, row_bytes)};
    void *memory = NULL;
    if (tensor->bytes > 0)
        cli_must(mxjit_alloc(r->device, tensor->bytes, &memory));
    tensor->data = memory;
    return memory;
}

static void add_results(results *r, mxjit_quantize_args *a) {
    a->codes =
        add_result(r, "q", a->codes_layout, a->rows, (int64_t)cli_bytes(a->format, a->columns));
    a->scales = add_result(r, "scale", a->scales_layout, a->rows, a->columns / a->block);
    if (!(a->flags & MXJIT_QUANTIZE_COLUMNWISE))
        return;
    int64_t padded = mx_round_up(a->rows, a->block);
    a->column_codes_layout = a->codes_layout;
    a->column_scales_layout = a->scales_layout;
    a->column_codes =
        add_result(r, "q_col", a->codes_layout, a->columns, (int64_t)cli_bytes(a->format, padded));
    a->column_scales = add_result(r, "scale_col", a->scales_layout, a->columns, padded / a->block);
}

static void save(results *r, const float *global_scale, const char *path) {
    for (mxjit_tensor *tensor = r->tensors; tensor < r->tensors + r->count; tensor++) {
        void *copy = cli_allocate(tensor->bytes, 1);
        if (tensor->bytes > 0)
            cli_must(mxjit_download(r->device, copy, tensor->data, tensor->bytes));
        mxjit_free(r->device, (void *)tensor->data);
        tensor->data = copy;
    }
    r->tensors[r->count] = (mxjit_tensor){sizeof(mxjit_tensor), "global_scale", "F32", 1, {1},
                                          global_scale,         sizeof(float)};
    cli_must(mxjit_safetensors_write(path, r->tensors, (size_t)r->count + (global_scale != NULL)));
    for (int i = 0; i < r->count; i++)
        free((void *)r->tensors[i].data);
}

/* Points the arguments at the file's x, and finds the global scale if the format has one. */
static void take_input(const cli_input *input, mxjit_quantize_args *args, float *global_scale) {
    mxjit_tensor x = cli_take_tensor(input, "x", CLI_LIST("BF16", "F16", "F32"));
    if (x.rank != 2 || x.shape[1] % args->block != 0)
        cli_refuse_tensor(input, &x, "it must be a matrix whose rows are whole blocks of %d",
                          args->block);
    args->values_type = cli_type_of(&x);
    args->rows = x.shape[0];
    args->columns = x.shape[1];
    args->values = x.data;
    if (!cli_has_float_scales(args->format)) {
        cli_note_unused(input, CLI_LIST("x"));
        return;
    }
    args->global_scale = global_scale;
    const float *given = cli_take_x_global_scale(input);
    if (given)
        *global_scale = *given;
    else
        cli_must(mxjit_host_global_scale(args, global_scale));
    cli_note_unused(input, CLI_LIST("x", "x_global_scale"));
}

static void compute(mxjit_device *device, mxjit_quantize_args args, const char *output) {
    mxjit_problem problem = {.size = sizeof problem};
    mxjit_plan *plan;
    cli_must(mxjit_quantize_problem(&args, &problem));
    cli_must(mxjit_plan_create(device, &problem, NULL, &plan));
    const float *global_scale = args.global_scale;
    args.values =
        cli_upload(device, args.values, cli_bytes(args.values_type, args.rows * args.columns));
    args.global_scale = cli_upload(device, global_scale, sizeof(float));
    args.seed = cli_upload(device, args.seed, sizeof(uint64_t));
    results r = {.device = device};
    add_results(&r, &args);
    cli_must(mxjit_quantize(plan, &args));
    cli_must(mxjit_synchronize(device, NULL));
    save(&r, global_scale, output);
    mxjit_free(device, (void *)args.values);
    mxjit_free(device, (void *)args.global_scale);
    mxjit_free(device, (void *)args.seed);
    mxjit_plan_destroy(plan);
}

static void report(const quantize_settings *settings, const mxjit_device *device) {
    const mxjit_quantize_args *args = &settings->args;
    mxjit_device_info info = cli_describe_device(device);
    if (settings->json) {
        cli_print_json(json_pack("{s:s, s:s, s:I, s:s, s:I, s:I}", "device",
                                 cli_backend_name(info.backend), "target", info.target, "compiled",
                                 (json_int_t)info.compiled, "format", mxjit_type_name(args->format),
                                 "rows", (json_int_t)args->rows, "columns",
                                 (json_int_t)args->columns));
        return;
    }
    printf("quantized %" PRId64 " x %" PRId64 " to %s on %s (%s), into %s\n", args->rows,
           args->columns, mxjit_type_name(args->format), cli_backend_name(info.backend),
           info.target, settings->output);
}

static void complete(quantize_settings *settings) {
    mxjit_quantize_args *args = &settings->args;
    if (!args->format || !settings->input || !settings->output)
        cli_bad_usage("quantize needs --format, --input and --output");
    if (settings->signs >> settings->hadamard)
        cli_bad_usage("--hadamard-signs needs --hadamard 16, and a mask below 65536");
    if (settings->seed && args->rounding != MXJIT_ROUND_STOCHASTIC)
        cli_bad_usage("--seed needs --rounding stochastic");
    args->block = args->block ? args->block : mxjit_type_block(args->format);
    args->flags = (settings->columnwise ? MXJIT_QUANTIZE_COLUMNWISE : 0) |
                  (settings->hadamard ? MXJIT_QUANTIZE_HADAMARD : 0) |
                  (settings->plain_zeros ? MXJIT_QUANTIZE_PLAIN_ZEROS : 0) |
                  (settings->as_acts ? MXJIT_QUANTIZE_AS_ACTS : 0);
    args->hadamard_signs = (uint64_t)settings->signs;
    if (args->rounding == MXJIT_ROUND_STOCHASTIC)
        args->seed = (const uint64_t *)&settings->seed;
}

static int quantize(char **arguments) {
    quantize_settings settings = {.args.size = sizeof settings.args};
    const cli_group groups[] = {{"Quantization", options, &settings},
                                {"Device", cli_device_options, &settings.device},
                                {0}};
    cli_parse(&cli_quantize_command, groups, arguments);
    cli_claim_output(groups, settings.output);
    complete(&settings);
    cli_input input = {.path = settings.input};
    cli_must(mxjit_safetensors_open(input.path, &input.file));
    float global_scale;
    take_input(&input, &settings.args, &global_scale);
    mxjit_device *device = cli_open_device(&settings.device);
    compute(device, settings.args, settings.output);
    report(&settings, device);
    mxjit_device_close(device);
    mxjit_safetensors_close(input.file);
    return CLI_DONE;
}

const cli_command cli_quantize_command = {
    .name = "quantize",
    .summary = "quantize a matrix to a block-scaled format",
    .usage = "mxjit quantize --format FORMAT --input IN --output OUT [OPTIONS]",
    .details =
        "The input file holds:\n"
        "  x               [R, C]             BF16, F16 or F32\n"
        "  x_global_scale  [1]                F32 multiplier, for nvfp4; default: fitted to x\n"
        "The output file gets, with the layouts' padding:\n"
        "  q               [R, C * bits / 8]  U8, the first element in the lowest bits\n"
        "  scale           [R, C / block]     U8\n"
        "  global_scale    [1]                F32, for nvfp4\n"
        "  q_col, scale_col                   the same for x transposed, whose rows are\n"
        "                                     extended with zeros to whole blocks\n\n"
        "Example:\n"
        "  mxjit quantize --format mxfp4 --hadamard 16 --columnwise --input x.safetensors \\\n"
        "      --output q.safetensors\n",
    .main = quantize,
};
