/* Naming a model folder on the command line. */
#ifndef CLI_MODEL_H
#define CLI_MODEL_H

#include "cli/problem.h"
#include "mxjit_files.h"

typedef struct {
    const char *folder;
    int64_t tensor_parallel;
    int64_t rank;
    bool weight_only;
} cli_model_settings;

extern const cli_option cli_model_options[];

/* Of the problem's options, --acts and --out give the types of x and y, and --weights, with a
 * block-scaled --acts if any, stands in for the config's scheme. */
mxjit_checkpoint *cli_open_model(const cli_model_settings *settings,
                                 const cli_problem_settings *problem);

/* Lists the layers and the distinct problems, and gives the exit status. */
int cli_report_model(const mxjit_checkpoint *checkpoint, bool json);

#endif
