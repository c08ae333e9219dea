/* Taking tensors from a user's file. Every refusal names the file and the tensor. */
#ifndef MX_CLI_COMMON_TENSORS_H
#define MX_CLI_COMMON_TENSORS_H

#include "cli/common/console.h"
#include "mxjit_files.h"

#define CLI_LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct {
    const char *path;
    mxjit_safetensors *file;
} cli_input;

/* `dtypes` lists the acceptable ones, and ends with NULL. */
mxjit_tensor cli_take_tensor(const cli_input *input, const char *name, const char *const *dtypes);

/* NULL if the file has none. */
const float *cli_take_x_global_scale(const cli_input *input);

mxjit_tensor cli_take_ids(const cli_input *input); /* topk_ids, with any number of rows */

typedef struct {
    char text[256];
} cli_shape;

cli_shape cli_spell_shape(const int64_t *shape, int64_t rank); /* "8, 16" */

/* Fails with "FILE: tensor 'w' is U8 [8, 16], but " and the rest. */
CLI_PRINTF(3)
_Noreturn void cli_refuse_tensor(const cli_input *input, const mxjit_tensor *tensor,
                                 const char *format, ...);

/* Mentions the tensors that are not in `used`, which ends with NULL. Refuses one whose name is
 * nearly that of a missing one, since the result would silently lack it. */
void cli_note_unused(const cli_input *input, const char *const *used);

/* Between plain float types and their dtypes. */
mxjit_type cli_type_of(const mxjit_tensor *tensor);
const char *cli_dtype_of(mxjit_type type);

#endif
