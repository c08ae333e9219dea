/* The problems of a model's dense MLPs where a server fuses the activation into gate_up_proj. */
#ifndef MX_CLI_COMMON_MLP_H
#define MX_CLI_COMMON_MLP_H

#include "mxjit_files.h"

/* Visits each distinct one once. There is none unless the config in `folder` names SiLU or a GELU,
 * or no activation at all, which means SiLU. */
mxjit_status cli_visit_fused_mlps(const char *folder, const mxjit_checkpoint *checkpoint,
                                  mxjit_problem_visitor *visit, void *context);

#endif
