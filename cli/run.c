/* mxjit run: computes one product, on random data or on the user's tensors. */
#include <inttypes.h>
#include <math.h>

#include "cli/commands.h"
#include "cli/common/console.h"
#include "cli/common/device.h"
#include "cli/common/output.h"
#include "cli/run/call.h"

typedef struct {
    cli_problem_settings problem;
    cli_device_settings device;
    cli_model_settings model;
    const char *input;
    const char *output;
    int64_t seed;
    bool check;
    bool json;
} run_settings;

#define FIELD(name) offsetof(run_settings, name)

static const cli_option options[] = {
    {"--check", NULL, cli_parse_flag, FIELD(check),
     .help = "compare every element with the fp64 reference"},
    {"--input", "FILE", cli_parse_text, FIELD(input),
     .help = "take tensors, types and sizes from this safetensors file"},
    {"--output", "FILE", cli_parse_text, FIELD(output), .alias = "-o",
     .help = "write y to this safetensors file"},
    {"--seed", "S", cli_parse_count, FIELD(seed), .help = "of the random data; default: 0"},
    {"--json", NULL, cli_parse_flag, FIELD(json), .help = "report as one JSON object"},
    {0},
};

static void print_text(const cli_call *call, const mxjit_device_info *device,
                       const mxjit_check_report *check) {
    const mxjit_problem *problem = &call->problem;
    printf("%s: %s weights, %s x, %s y, M=%" PRId64 " N=%" PRId64 " K=%" PRId64,
           call->layer ?: cli_op_name(problem->op), mxjit_type_name(problem->weights),
           mxjit_type_name(problem->acts ?: problem->x), mxjit_type_name(problem->y), call->m,
           problem->n, problem->k);
    if (problem->op != MXJIT_GEMM)
        printf(problem->top_k ? ", %d experts, top %d" : ", a batch of %d", problem->groups,
               problem->top_k);
    printf("\ndevice: %s, %s (%s); kernels compiled: %" PRId64 "\n",
           cli_backend_name(device->backend), device->name, device->target, device->compiled);
    if (check)
        printf("check: %s; %" PRId64 " of %" PRId64
               " elements are wrong, and the worst error is %.2g of its bound\n",
               check->wrong ? "FAILED" : "passed", check->wrong, check->checked, check->worst);
}

static void print_json(const cli_call *call, const mxjit_device_info *device,
                       const mxjit_check_report *check) {
    const mxjit_problem *problem = &call->problem;
    json_t *verdict = NULL;
    if (check)
        verdict = json_pack("{s:b, s:I, s:I, s:o}", "passed", check->wrong == 0, "checked",
                            (json_int_t)check->checked, "wrong", (json_int_t)check->wrong, "worst",
                            isfinite(check->worst) ? json_real(check->worst) : json_null());
    json_t *report = json_pack("{s:s, s:s, s:I, s:s, s:s, s:s, s:s, s:I, s:I, s:I, s:o*}", //
                               "device", cli_backend_name(device->backend),                //
                               "target", device->target,                                   //
                               "compiled", (json_int_t)device->compiled,                   //
                               "op", cli_op_name(problem->op),                             //
                               "weights", mxjit_type_name(problem->weights),               //
                               "acts", mxjit_type_name(problem->acts ?: problem->x),       //
                               "out", mxjit_type_name(problem->y),                         //
                               "m", (json_int_t)call->m,                                   //
                               "n", (json_int_t)problem->n,                                //
                               "k", (json_int_t)problem->k,                                //
                               "check", verdict);
    if (call->layer)
        json_object_update_new(report, cli_describe_layer(call->layer, problem));
    cli_print_json(report);
}

static cli_call state_call(run_settings *settings, char **arguments) {
    const cli_model_settings *model = &settings->model;
    if (settings->input && !settings->output && !settings->check)
        cli_bad_usage("--input needs --output or --check, or else the result is thrown away");
    if (model->folder || model->layer) {
        if (!model->folder || !model->layer || !settings->input)
            cli_bad_usage("running a layer needs --model, --layer and --input");
        if (settings->problem.weights || settings->problem.m != CLI_UNSET)
            cli_bad_usage("the model and the input decide --weights and --m");
        return cli_call_from_model(model, &settings->problem, settings->input);
    }
    cli_require_model(model, arguments);
    cli_require_weights(&settings->problem);
    if (settings->input)
        return cli_call_from_file(&settings->problem, settings->input);
    cli_default_sizes(&settings->problem, 16, 256, 512);
    return (cli_call){.problem = cli_problem(&settings->problem), .m = settings->problem.m};
}

static int make_call(const run_settings *settings, cli_call call) {
    mxjit_plan_options schedule = cli_plan_options(&settings->problem);
    mxjit_device *device = cli_open_device(&settings->device);
    mxjit_plan *plan;
    cli_must(mxjit_plan_create(device, &call.problem, &schedule, &plan));
    if (!settings->input)
        cli_call_generate(&call, settings->seed);
    cli_call_compute(&call, device, plan);

    if (settings->check && call.checkpoint)
        cli_call_gather(&call);
    mxjit_check_report check = {.size = sizeof check};
    mxjit_status verdict =
        settings->check ? mxjit_host_check_operands(&call.problem, call.operands, NULL, &check)
                        : MXJIT_OK;
    if (verdict == MXJIT_WRONG_RESULT)
        cli_note("%s", mxjit_last_error());
    else
        cli_must(verdict);
    if (settings->output && verdict == MXJIT_OK)
        cli_call_save(&call, settings->output);
    mxjit_device_info info = cli_describe_device(device);
    (settings->json ? print_json : print_text)(&call, &info, settings->check ? &check : NULL);

    mxjit_plan_destroy(plan);
    mxjit_device_close(device);
    cli_free_plan_options(&schedule);
    cli_call_free(&call);
    return verdict == MXJIT_OK ? CLI_DONE : CLI_FAILED;
}

static int run(char **arguments) {
    run_settings settings = {.problem = CLI_NO_PROBLEM};
    const cli_group groups[] = {{"Problem", cli_problem_options, &settings.problem},
                                {"Data", options, &settings},
                                {"Model", cli_model_options, &settings.model},
                                {"Layer", cli_layer_options, &settings.model},
                                {"Device", cli_device_options, &settings.device},
                                {0}};
    cli_parse(&cli_run, groups, arguments);
    cli_claim_output(groups, settings.output);
    cli_spare_model(&settings.model, settings.output);
    return make_call(&settings, state_call(&settings, arguments));
}

const cli_command cli_run = {
    .name = "run",
    .summary = "compute a product, on random data or on your tensors",
    .usage =
        "mxjit run --weights FORMAT [--m M --n N --k K] [--check] [OPTIONS]\n"
        "       mxjit run --weights FORMAT --input IN --output OUT [OPTIONS]\n"
        "       mxjit run --model DIR --layer NAME --input IN --output OUT [--check] [OPTIONS]",
    .details =
        "Random data is Gaussian, and its sizes default to M=16 N=256 K=512.\n"
        "An input file holds:\n"
        "  x               [M, K]             BF16 or F16\n"
        "  w               [N, K * bits / 8]  U8, the first element in the lowest bits\n"
        "  w_scale         [N, K / block]     U8, or the scales' own 8-bit dtype\n"
        "  w_global_scale  [1] or [N]         F32 multipliers; optional\n"
        "  x_global_scale  [1]                F32 multiplier, for --acts nvfp4; optional\n"
        "  bias            [N]                BF16, F16 or F32; optional\n"
        "For bmm, x, w and w_scale have a batch dimension in front. For moe it holds x, and:\n"
        "  w13, w13_scale  [E, 2N, ...]       as w; optionally w13_bias [E, 2N]\n"
        "  w2, w2_scale    [E, K, ...]        optionally w2_bias [E, K]\n"
        "  topk_ids        [M, top k]         I32; optionally expert_map, I32\n"
        "  topk_weights    [M, top k]         F32\n\n"
        "Examples:\n"
        "  mxjit run --weights mxfp4 --m 16 --n 4096 --k 4096 --check\n"
        "  mxjit run --weights nvfp4 --input layer.safetensors --output y.safetensors\n",
    .main = run,
};
