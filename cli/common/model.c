#include "cli/common/model.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>

#include "cli/common/output.h"

#define FIELD(name) offsetof(cli_model_settings, name)

static const cli_choice x_types[] = {{"bf16", MXJIT_BF16}, {"f16", MXJIT_F16}, {0}};

const cli_option cli_model_options[] = {
    {"--model", "DIR", cli_parse_text, FIELD(folder), .help = "a Hugging Face folder"},
    {"--tensor-parallel", "RANKS", cli_parse_positive, FIELD(tensor_parallel), .alias = "--tp",
     .help = "how many ranks share each layer; default: 1"},
    {"--dtype", NULL, cli_parse_choice, FIELD(x), .choices = x_types,
     .help = "the type in which x comes; default: the config's"},
    {"--weight-only", NULL, cli_parse_flag, FIELD(weight_only),
     .help = "leave x at 16 bits, even where the config quantizes it"},
    {"--family", "MODEL_TYPE", cli_parse_text, FIELD(family),
     .help = "read a model that mxjit does not know as one that it does"},
    {0},
};

const cli_option cli_layer_options[] = {
    {"--layer", "NAME", cli_parse_text, FIELD(layer),
     .help = "as `mxjit info DIR` lists it, or a fusion: ...qkv_proj"},
    {"--rank", "R", cli_parse_count, FIELD(rank), .help = "whose share to run; default: 0"},
    {"--share-x-scale", NULL, cli_parse_flag, FIELD(share_x_scale),
     .help = "fuse despite unequal x global scales, taking the largest"},
    {0},
};

void cli_require_model(const cli_model_settings *settings, char **arguments) {
    const cli_option *given = cli_first_given(cli_model_options, arguments)
                                  ?: cli_first_given(cli_layer_options, arguments);
    if (given && !settings->folder)
        cli_bad_usage("%s needs a model", given->name);
}

void cli_spare_model(const cli_model_settings *settings, const char *output) {
    /* Not every safetensors file: an earlier output may lie in the folder. */
    static const char pattern[] = "@(*config.json|params.json|*.index.json|@(?(diffusion_pytorch_)"
                                  "model|consolidated)?(-*).safetensors)";
    DIR *folder = settings->folder && output ? opendir(settings->folder) : NULL;
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char path[PATH_MAX + NAME_MAX + 1];
        snprintf(path, sizeof path, "%s/%s", settings->folder, entry->d_name);
        if (fnmatch(pattern, entry->d_name, FNM_EXTMATCH) == 0 && cli_is_same_file(path, output))
            cli_bad_usage("the output %s would overwrite a file of the model", output);
    }
    closedir(folder);
}

mxjit_checkpoint *cli_open_model(const cli_model_settings *settings,
                                 const cli_problem_settings *problem) {
    if (problem->n != CLI_UNSET || problem->k != CLI_UNSET || problem->block || problem->bias ||
        problem->global_scale != CLI_UNSET)
        cli_bad_usage("a model decides --n, --k, --block, --bias and --global-scale for itself");
    if (problem->scale_rule || problem->groups != CLI_UNSET || problem->top_k != CLI_UNSET ||
        problem->gate != CLI_UNSET || problem->weight_on_input)
        cli_bad_usage(
            "a model decides the scale rule, and how its experts are laid out, for itself");
    if (settings->tensor_parallel > INT32_MAX || settings->rank > INT32_MAX)
        cli_bad_usage("there cannot be so many ranks");
    bool rounded = mxjit_type_block(problem->acts) > 0;
    if (rounded && !problem->weights)
        cli_bad_usage("the model's config decides how x is quantized, so --acts takes bf16 or f16");
    mxjit_type plain = rounded ? MXJIT_NONE : problem->acts;
    /* Rotations do not change the kernels, but `run` cannot apply them. */
    uint32_t flags = MXJIT_CHECKPOINT_BRIEF_MATRICES | MXJIT_CHECKPOINT_SCALES_INPUT |
                     (settings->layer ? 0 : MXJIT_CHECKPOINT_ROTATES);
    /* A schedule may know only the layers as they are. */
    if (settings->fused_mlps && !problem->schedule_path)
        flags |= MXJIT_CHECKPOINT_FUSED_MLPS;
    mxjit_checkpoint_options options = {
        .size = sizeof options,
        .x = settings->x ?: plain,
        .y = problem->out,
        .tensor_parallel = (int32_t)settings->tensor_parallel,
        .rank = (int32_t)settings->rank,
        .weights = problem->weights,
        .problem_flags = cli_problem_flags(problem),
        .acts = rounded ? problem->acts : MXJIT_NONE,
        .family = settings->family,
        .activation = problem->activation,
        .flags = flags | (settings->weight_only || plain ? MXJIT_CHECKPOINT_WEIGHT_ONLY : 0) |
                 (settings->share_x_scale ? MXJIT_CHECKPOINT_SHARE_X_SCALE : 0)};
    mxjit_checkpoint *checkpoint;
    cli_must(mxjit_checkpoint_open(settings->folder, &options, &checkpoint));
    return checkpoint;
}
