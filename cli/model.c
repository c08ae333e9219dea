#include "cli/model.h"

#include "cli/console.h"

#define FIELD(name) offsetof(cli_model_settings, name)

const cli_option cli_model_options[] = {
    {"--model", "DIR", cli_parse_text, FIELD(folder), .help = "a Hugging Face folder"},
    {"--tensor-parallel", "RANKS", cli_parse_positive, FIELD(tensor_parallel), .alias = "--tp",
     .help = "how many ranks share each layer; default: 1"},
    {"--weight-only", NULL, cli_parse_flag, FIELD(weight_only),
     .help = "leave x at 16 bits, even where the config quantizes it"},
    {0},
};

mxjit_checkpoint *cli_open_model(const cli_model_settings *settings,
                                 const cli_problem_settings *problem) {
    if (problem->n != CLI_UNSET || problem->k != CLI_UNSET || problem->block || problem->bias ||
        problem->global_scale != CLI_UNSET)
        cli_bad_usage("a model decides --n, --k, --block, --bias and --global-scale for itself");
    if (settings->tensor_parallel > INT32_MAX || settings->rank > INT32_MAX)
        cli_bad_usage("there cannot be so many ranks");
    bool rounded = mxjit_type_block(problem->acts) > 0;
    if (rounded && !problem->weights)
        cli_bad_usage("the model's config decides how x is quantized, so --acts takes bf16 or f16");
    mxjit_checkpoint_options options = {
        .size = sizeof options,
        .x = rounded ? MXJIT_NONE : problem->acts,
        .y = problem->out,
        .tensor_parallel = (int32_t)settings->tensor_parallel,
        .rank = (int32_t)settings->rank,
        .weights = problem->weights,
        .acts = rounded ? problem->acts : MXJIT_NONE,
        .flags = settings->weight_only ? MXJIT_CHECKPOINT_WEIGHT_ONLY : 0};
    mxjit_checkpoint *checkpoint;
    cli_must(mxjit_checkpoint_open(settings->folder, &options, &checkpoint));
    return checkpoint;
}
