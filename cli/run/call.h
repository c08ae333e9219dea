/* One call of an op on host tensors: where they come from, and what becomes of them. */
#ifndef MX_CLI_RUN_CALL_H
#define MX_CLI_RUN_CALL_H

#include "cli/common/model.h"
#include "cli/common/tensors.h"
#include "mxjit_operands.h"

typedef struct {
    mxjit_problem problem;
    int64_t m;
    mxjit_operand operands[MXJIT_MAX_OPERANDS]; /* on the host */
    cli_input input;                            /* if set, it holds the data that is not owned */
    mxjit_checkpoint *checkpoint; /* if set, the device gets its weights from this layer */
    const char *layer;
    void *owned[MXJIT_MAX_OPERANDS];
    int owned_count;
} cli_call;

/* Each states the problem, and finds its inputs. */
cli_call cli_call_from_file(const cli_problem_settings *settings, const char *path);
cli_call cli_call_from_model(const cli_model_settings *model, const cli_problem_settings *settings,
                             const char *path);

/* For a call that has only its problem and M. Plan first, so a refusal takes no memory. */
void cli_call_generate(cli_call *call, int64_t seed);

/* Lists the problem's operands, and takes those of these roles from the input. */
void cli_call_read(cli_call *call, uint32_t roles);

/* Copies a checkpoint's layer into the operands for the check, and restates the problem to suit. */
void cli_call_gather(cli_call *call);

/* NULL if the list has none of this name. */
mxjit_operand *cli_find_operand(mxjit_operand *operands, const char *name);

/* Gives an operand zeroed memory, which cli_call_free will free, and returns it. */
void *cli_call_allocate(cli_call *call, mxjit_operand *operand);

/* Uploads, repacks, multiplies, and downloads y. */
void cli_call_compute(cli_call *call, mxjit_device *device, const mxjit_plan *plan);

void cli_call_save(cli_call *call, const char *path);
void cli_call_free(cli_call *call);

#endif
