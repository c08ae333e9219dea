/* mxjit bench: its options. The work is in bench/. */
#include <stdlib.h>
#include <string.h>

#include "cli/bench/point.h"
#include "cli/commands.h"
#include "cli/common/console.h"
#include "cli/common/output.h"
#include "cli/common/problem.h"
#include "mxjit_workload.h"

enum { MAX_ITEMS = 64, ITEM_BYTES = 64 };

typedef struct {
    char items[MAX_ITEMS][ITEM_BYTES];
    int count;
} list;

typedef struct {
    bench_settings bench;
    const char *formats;
    const char *shapes;
    const char *ms;
    const char *variants;
    bool overheads;
    bool quantize;
} bench_flags;

#define FIELD(name) offsetof(bench_flags, name)

static const cli_option grid_options[] = {
    {"--op", NULL, cli_parse_choice, FIELD(bench.kind.op), .help = "default: gemm",
     .choices = cli_ops},
    {"--experts", "G", cli_parse_positive, FIELD(bench.kind.groups), .alias = "--batch",
     .help = "default: 128 for bmm, 32 for moe"},
    {"--top-k", "COUNT", cli_parse_positive, FIELD(bench.kind.top_k), .help = "default: 4"},
    {"--activation", "NAME|'EXPRESSION'", cli_parse_text, FIELD(bench.kind.activation),
     .help = "for moe; default: swigluoai"},
    {"--skew", "S", cli_parse_count, FIELD(bench.kind.skew),
     .help = "route to expert e in proportion to (e + 1)^-S; default: 0"},
    {"--weights", "FORMAT,...", cli_parse_text, FIELD(formats), .help = "default: mxfp4,nvfp4"},
    {"--acts", "FORMAT", cli_parse_format, FIELD(bench.kind.acts),
     .help = "round x to this format, within the time; default: weight-only"},
    {"--fp8", NULL, cli_parse_flag, FIELD(bench.kind.fp8), .help = "take the FP8 path"},
    {"--shapes", "NxK,...", cli_parse_text, FIELD(shapes),
     .help = "default: layers of Llama 3, DeepSeek's MLA or gpt-oss"},
    {"--m", "M,...", cli_parse_text, FIELD(ms), .help = "default for gemm: 1,16,64,256,1024,4096"},
    {"--quantize", NULL, cli_parse_flag, FIELD(quantize),
     .help = "time quantizing beside a copy instead; default: 8192x8192"},
    {"--overheads", NULL, cli_parse_flag, FIELD(overheads),
     .help = "time compiling, planning and launching instead"},
    {0},
};

static const cli_option sweep_options[] = {
    {"--sweep", "FILE", cli_parse_text, FIELD(bench.sweep_path),
     .help = "time its lines, each `FORMAT M N K {table}`, instead"},
    {"--timeout", "SECONDS", cli_parse_positive, FIELD(bench.timeout),
     .help = "after which a line, with its check, counts as hung; default: 60"},
    {"--max-crashes", "COUNT", cli_parse_positive, FIELD(bench.max_crashes),
     .help = "lines that may fault or hang; default: 5"},
    {0},
};

static const cli_option method_options[] = {
    {"--variants", "NAME,...", cli_parse_text, FIELD(variants),
     .help = "default: mxjit,mxjit_no_pdl,cublas"},
    {"--replays", "COUNT", cli_parse_positive, FIELD(bench.replays),
     .help = "the time is their median; default: 9"},
    {"--check-only", NULL, cli_parse_flag, FIELD(bench.check_only),
     .help = "do everything but time; the simulator needs this"},
    {"--peers", "FILE.csv", cli_parse_text, FIELD(bench.peers_path),
     .help = "print speedups over the best peer recorded there"},
    {"--output", "FILE.csv", cli_parse_text, FIELD(bench.output_path), .alias = "-o",
     .help = "default: standard output"},
    {"--json", NULL, cli_parse_flag, FIELD(bench.json), .help = "report as one JSON object"},
    {0},
};

static list split(const char *option, const char *text) {
    list result = {0};
    do {
        size_t length = strcspn(text, ",");
        if (result.count == MAX_ITEMS || length >= ITEM_BYTES)
            cli_bad_usage("%s takes at most %d short items", option, MAX_ITEMS);
        memcpy(result.items[result.count++], text, length);
        text += length;
    } while (*text++ == ',');
    return result;
}

static bench_point parse_point(bench_point point, const char *format, const char *shape,
                               const char *m) {
    cli_parse_format(&(cli_option){.name = "--weights"}, format, &point.format);
    cli_parse_positive(&(cli_option){.name = "--m"}, m, &point.m);
    char n[ITEM_BYTES] = "";
    size_t length = strcspn(shape, "x");
    memcpy(n, shape, length);
    if (!shape[length] || !cli_read_count(n, &point.n) ||
        !cli_read_count(shape + length + 1, &point.k))
        cli_bad_usage("--shapes takes shapes such as 6144x4096, not '%s'", shape);
    return point;
}

static void make_grid(bench_flags *flags) {
    static const struct {
        const char *formats, *shapes, *ms;
    } grids[] = {
        [MXJIT_GEMM] = {"mxfp4,nvfp4",
                        "6144x4096,4096x4096,28672x4096,4096x14336,57344x8192,8192x28672",
                        "1,16,64,256,1024,4096"},
        [MXJIT_BMM] = {"mxfp4", "512x128,128x512", "1,16,128"},
        [MXJIT_MOE] = {"mxfp4,nvfp4", "2880x2880", "1,16,256,4096"},
    };
    bench_settings *bench = &flags->bench;
    mxjit_op op = bench->kind.op;
    list formats = split("--weights", flags->formats ? flags->formats : grids[op].formats);
    list shapes = split("--shapes", flags->shapes ? flags->shapes : grids[op].shapes);
    list ms = split("--m", flags->ms ? flags->ms : grids[op].ms);
    int count = formats.count * shapes.count * ms.count;
    bench->points = cli_allocate((size_t)count, sizeof(bench_point));
    for (int format = 0; format < formats.count; format++)
        for (int shape = 0; shape < shapes.count; shape++)
            for (int m = 0; m < ms.count; m++)
                bench->points[bench->point_count++] = parse_point(
                    bench->kind, formats.items[format], shapes.items[shape], ms.items[m]);
}

static void complete_kind(bench_point *kind) {
    bench_point usual = bench_usual_point(kind->op);
    if ((kind->skew || kind->activation) && !usual.top_k)
        cli_bad_usage("--skew and --activation are for --op moe");
    kind->activation = kind->activation ?: usual.activation;
    mxjit_problem probe = {.size = sizeof probe};
    if (kind->activation && mxjit_problem_set_activation(&probe, kind->activation) != MXJIT_OK)
        cli_bad_usage("--activation: %s", mxjit_last_error());
    kind->groups = kind->groups ? kind->groups : usual.groups;
    kind->top_k = kind->top_k ? kind->top_k : usual.top_k;
}

static void choose_variants(bench_flags *flags) {
    list names = split("--variants", flags->variants);
    for (int i = 0; i < names.count; i++) {
        int variant;
        cli_parse_choice(&(cli_option){.name = "--variants", .choices = bench_variants},
                         names.items[i], &variant);
        flags->bench.variants[variant] = true;
    }
}

static void refuse_conflicts(const bench_flags *flags) {
    const bench_settings *bench = &flags->bench;
    if (bench->replays > MXJIT_MAX_REPLAYS)
        cli_bad_usage("--replays is at most %d", MXJIT_MAX_REPLAYS);
    if (flags->overheads && (bench->output_path || bench->peers_path || bench->kind.op))
        cli_bad_usage("--overheads takes neither --output nor --peers, and only gemm");
    if (flags->quantize && (flags->ms || flags->overheads || bench->sweep_path ||
                            bench->peers_path || bench->json || bench->kind.op))
        cli_bad_usage(
            "--quantize takes none of --op, --m, --overheads, --sweep, --peers and --json");
    if (bench->kind.acts && (flags->quantize || flags->overheads))
        cli_bad_usage("--acts goes with neither --quantize nor --overheads");
    bool times_ours = bench->variants[BENCH_MXJIT] || bench->variants[BENCH_NO_PDL];
    if (!times_ours && bench->kind.op != MXJIT_GEMM)
        cli_bad_usage("the variant cublas is timed only with --op gemm");
    if (!bench->sweep_path)
        return;
    if (flags->formats || flags->shapes || flags->ms || flags->overheads || bench->json)
        cli_bad_usage("--sweep takes none of --weights, --shapes, --m, --overheads and --json");
    if (!times_ours)
        cli_bad_usage("--sweep times only the variants mxjit and mxjit_no_pdl");
}

static int bench(char **arguments) {
    bench_flags flags = {.bench = {.replays = 9, .timeout = 60, .max_crashes = 5},
                         .variants = "mxjit,mxjit_no_pdl,cublas"};
    const cli_group groups[] = {{"Grid", grid_options, &flags},
                                {"Sweep", sweep_options, &flags},
                                {"Method and results", method_options, &flags},
                                {"Device", cli_device_options, &flags.bench.device},
                                {0}};
    cli_parse(&cli_bench, groups, arguments);
    cli_claim_output(groups, flags.bench.output_path);
    choose_variants(&flags);
    complete_kind(&flags.bench.kind);
    refuse_conflicts(&flags);
    if (flags.bench.sweep_path)
        return bench_sweep(&flags.bench);
    if (flags.quantize) {
        flags.shapes = flags.shapes ? flags.shapes : "8192x8192";
        flags.ms = "1";
    }
    make_grid(&flags);
    int status = flags.quantize    ? bench_casts(&flags.bench)
                 : flags.overheads ? bench_overheads(&flags.bench)
                                   : bench_grid(&flags.bench);
    free(flags.bench.points);
    return status;
}

const cli_command cli_bench = {
    .name = "bench",
    .summary = "time kernels beside cuBLAS, or sweep their configurations",
    .usage = "mxjit bench [OPTIONS]",
    .details =
        "Each kernel is timed in a graph that calls it back to back over 300 MB of weights,\n"
        "and that graph is checked. The results are CSV, in microseconds a call.\n\n"
        "Examples:\n"
        "  mxjit bench -o h100.csv\n"
        "  mxjit bench --weights nvfp4 --shapes 4096x4096 --m 1,16 --peers peers.csv\n"
        "  mxjit bench --sweep candidates.txt --replays 3 -o sweep.csv\n",
    .main = bench,
};
