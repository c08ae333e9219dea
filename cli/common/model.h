/* Model folders on the command line: naming one, and listing its layers. */
#ifndef MX_CLI_COMMON_MODEL_H
#define MX_CLI_COMMON_MODEL_H

#include "cli/common/console.h"
#include "cli/common/problem.h"
#include "mxjit_files.h"

typedef struct {
    const char *folder;
    int64_t tensor_parallel;
    mxjit_type x;
    bool weight_only;
    const char *family;
    bool fused_mlps;   /* no option, but the command's own choice */
    const char *layer; /* from here on, cli_layer_options */
    int64_t rank;
    bool share_x_scale;
} cli_model_settings;

extern const cli_option cli_model_options[];
extern const cli_option cli_layer_options[];

/* Refuses the options of those two tables if there is no folder for them to apply to. */
void cli_require_model(const cli_model_settings *settings, char **arguments);

/* Refuses an `output`, which may be NULL, that is the model's config, index or weights. */
void cli_spare_model(const cli_model_settings *settings, const char *output);

/* Of the problem's options, --out is the type of y, and a 16-bit --acts means weight-only.
 * --weights, with a block-scaled --acts if any, stands in for the config's scheme, and
 * --activation for its experts' activation. */
mxjit_checkpoint *cli_open_model(const cli_model_settings *settings,
                                 const cli_problem_settings *problem);

/* Lists the layers and the distinct problems, and gives the exit status. `check` reads every expert
 * and every scale. */
int cli_report_model(const mxjit_checkpoint *checkpoint, bool check, bool json);

/* Lists the layers that are in other formats, and fails if one in ours cannot run. `weight_only` is
 * the same model opened that way, or NULL. Says whether some layers can run only from it. */
bool cli_require_every_layer(const mxjit_checkpoint *checkpoint,
                             const mxjit_checkpoint *weight_only);

json_t *cli_describe_layer(const char *layer, const mxjit_problem *problem);

#endif
