/* Stating a problem on the command line. */
#include "cli/common/problem.h"

#include <stdlib.h>
#include <string.h>

#include "cli/common/console.h"
#include "cli/common/text.h"
#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"

enum { MAX_SCRIPT_MEBIBYTES = 1 };

const cli_choice cli_ops[] = {{"gemm", MXJIT_GEMM}, {"bmm", MXJIT_BMM}, {"moe", MXJIT_MOE}, {0}};
static const cli_choice outs[] = {
    {"bf16", MXJIT_BF16}, {"f16", MXJIT_F16}, {"f32", MXJIT_F32}, {0}};
const cli_choice cli_blocks[] = {{"16", 16}, {"32", 32}, {"64", 64}, {"128", 128}, {0}};

static void parse_acts(const cli_option *option, const char *text, void *field) {
    mxjit_type type = mxjit_type_from_name(text);
    if (mxjit_type_block(type) == 0 && mxjit_type_bits(type) != 16)
        cli_bad_usage("%s takes bf16, f16 or a format such as mxfp4, not '%s'", option->name, text);
    *(mxjit_type *)field = type;
}

static void parse_activation(const cli_option *option, const char *text, void *field) {
    mxjit_problem problem = {.size = sizeof problem};
    if (mxjit_problem_set_activation(&problem, text) != MXJIT_OK)
        cli_bad_usage("%s: %s", option->name, mxjit_last_error());
    *(const char **)field = text;
}

#define FIELD(name) offsetof(cli_problem_settings, name)

const cli_option cli_problem_options[] = {
    {"--op", NULL, cli_parse_choice, FIELD(op),
     .help = "y[M,N] = x[M,K] . w[N,K]^T, a batch of those, or a MoE layer", .choices = cli_ops},
    {"--weights", "FORMAT", cli_parse_format, FIELD(weights),
     .help = "such as mxfp4 or nvfp4; `mxjit info` lists them"},
    {"--acts", "FORMAT", parse_acts, FIELD(acts),
     .help = "round x to this format first; bf16 (default) or f16: weight-only"},
    {"--scale-rule", NULL, cli_parse_choice, FIELD(scale_rule),
     .help = "of that rounding; default: even", .choices_of = "scale_rule"},
    {"--out", NULL, cli_parse_choice, FIELD(out), .help = "the type of y; default: that of x",
     .choices = outs},
    {"--block", NULL, cli_parse_choice, FIELD(block),
     .help = "weights that share a scale; default: the format's own", .choices = cli_blocks},
    {"--m", "M", cli_parse_count, FIELD(m), .help = "rows of x and y"},
    {"--n", "N", cli_parse_positive, FIELD(n),
     .help = "columns of y; for moe, the intermediate size"},
    {"--k", "K", cli_parse_positive, FIELD(k), .help = "columns of x; a multiple of the block"},
    {"--experts", "G", cli_parse_positive, FIELD(groups), .alias = "--batch",
     .help = "of bmm or moe; default: 8"},
    {"--top-k", "COUNT", cli_parse_positive, FIELD(top_k),
     .help = "experts for each token; default: 2"},
    {"--activation", "NAME|'EXPRESSION'", parse_activation, FIELD(activation),
     .help = "such as gelu, or 'silu(min(gate, 10)) * up'; default for moe: silu"},
    {"--gate", NULL, cli_parse_choice, FIELD(gate),
     .help = "its rows in w13; default: interleaved for swigluoai, else first",
     .choices_of = "gate"},
    {"--weight-on-input", NULL, cli_parse_flag, FIELD(weight_on_input),
     .help = "router weights scale the tokens, not the experts' results"},
    {"--bias", NULL, cli_parse_flag, FIELD(bias), .help = "add a bias, of the type of y"},
    {"--global-scale", NULL, cli_parse_choice, FIELD(global_scale),
     .help = "default: tensor for nvfp4, and otherwise none", .choices_of = "global_scale"},
    {"--fp8", NULL, cli_parse_flag, FIELD(fp8),
     .help = "on Hopper: multiply in FP8, faster but not exactly"},
    {"--batch-invariant", NULL, cli_parse_flag, FIELD(batch_invariant),
     .help = "give a row of y the same bits whatever M is"},
    {"--schedule", "FILE.lua", cli_parse_text, FIELD(schedule_path),
     .help = "pick kernels with this script, not the built-in one"},
    {0},
};

void cli_require_weights(const cli_problem_settings *settings) {
    if (settings->weights == MXJIT_NONE)
        cli_bad_usage("--weights is missing");
}

void cli_default_sizes(cli_problem_settings *settings, int64_t m, int64_t n, int64_t k) {
    settings->m = settings->m == CLI_UNSET ? m : settings->m;
    settings->n = settings->n == CLI_UNSET ? n : settings->n;
    settings->k = settings->k == CLI_UNSET ? k : settings->k;
}

void cli_serve_only(mxjit_problem *problem, int64_t m) {
    /* Every plan serves M = 0, but a range of 0 would ask for every M. */
    problem->min_m = problem->max_m = mx_max(m, 1);
}

const char *cli_op_name(mxjit_op op) {
    return mxjit_choice_name("op", (int)op);
}

static int32_t count_or(int64_t stated, int32_t otherwise) {
    return stated == CLI_UNSET ? otherwise : (int32_t)mx_min(stated, INT32_MAX);
}

static void state_activation(const cli_problem_settings *settings, mxjit_problem *problem) {
    const char *text = settings->activation;
    if (!text)
        text = settings->op == MXJIT_MOE ? "silu" : "none";
    if (settings->gate != CLI_UNSET)
        problem->gate = (mxjit_gate)settings->gate;
    else if (strcasestr(text, "swigluoai") && !strcasestr(text, "_uninterleave"))
        problem->gate = MXJIT_GATE_INTERLEAVED;
    cli_must(mxjit_problem_set_activation(problem, text));
}

/* What was stated for an op that does not take it goes through, and planning refuses it. */
static void state_groups(const cli_problem_settings *settings, mxjit_problem *problem) {
    bool routed = settings->op == MXJIT_MOE;
    problem->groups = count_or(settings->groups, settings->op == MXJIT_GEMM ? 0 : 8);
    problem->top_k = count_or(settings->top_k, routed ? 2 : 0);
    state_activation(settings, problem);
    if (settings->weight_on_input)
        problem->flags |= MXJIT_PROBLEM_WEIGHT_ON_INPUT;
}

uint32_t cli_problem_flags(const cli_problem_settings *settings) {
    return (settings->batch_invariant ? MXJIT_PROBLEM_BATCH_INVARIANT : 0) |
           (settings->fp8 ? MXJIT_PROBLEM_FP8 : 0);
}

mxjit_problem cli_problem(const cli_problem_settings *settings) {
    bool rounds = mxjit_type_block(settings->acts) > 0;
    if (settings->scale_rule && !rounds)
        cli_bad_usage("--scale-rule needs a block-scaled --acts");
    mxjit_problem problem = {
        .size = sizeof problem,
        .op = settings->op,
        .weights = settings->weights,
        .block = settings->block ? settings->block : mxjit_type_block(settings->weights),
        .x = settings->acts && !rounds ? settings->acts : MXJIT_BF16,
        .acts = rounds ? settings->acts : MXJIT_NONE,
        .scale_rule = settings->scale_rule,
        .flags = cli_problem_flags(settings),
        .n = settings->n,
        .k = settings->k,
    };
    problem.x = settings->x ? settings->x : problem.x;
    problem.y = settings->out ? settings->out : problem.x;
    problem.bias = settings->bias ? problem.y : MXJIT_NONE;
    if (settings->global_scale != CLI_UNSET)
        problem.global_scale = (mxjit_global_scale)settings->global_scale;
    else if (cli_has_float_scales(settings->weights))
        problem.global_scale = MXJIT_GLOBAL_SCALE_TENSOR;
    state_groups(settings, &problem);
    if (settings->m != CLI_UNSET)
        cli_serve_only(&problem, settings->m);
    return problem;
}

char *cli_read_script(const char *path) {
    return cli_read_text(path, MAX_SCRIPT_MEBIBYTES);
}

mxjit_plan_options cli_plan_options(const cli_problem_settings *settings) {
    const char *path = settings->schedule_path;
    return (mxjit_plan_options){.size = sizeof(mxjit_plan_options),
                                .schedule = path ? cli_read_script(path) : NULL,
                                .schedule_name = path};
}

void cli_free_plan_options(mxjit_plan_options *options) {
    free((char *)options->schedule);
}

bool cli_has_float_scales(mxjit_type format) {
    /* The quantizer proposes a global scale other than 1 only for such formats. */
    static const float block[128] = {1};
    mxjit_quantize_args args = {.size = sizeof args,
                                .format = format,
                                .values_type = MXJIT_F32,
                                .rows = 1,
                                .columns = MX_COUNT(block),
                                .values = block};
    float global_scale;
    cli_must(mxjit_host_global_scale(&args, &global_scale));
    return global_scale != 1;
}
