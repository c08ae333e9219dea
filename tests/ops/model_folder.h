/* The fixture of the checkpoint tests: a model folder, written as each tool would write it. */
#ifndef MX_MODEL_FOLDER_H
#define MX_MODEL_FOLDER_H

#include "runtime/base/arithmetic.h"
#include "tests/ops/cli_shell.h"
#include "tests/support/dice.h"

#define BLOCK "model.layers.0."

/* JSON in these tests has single quotes. */
typedef struct {
    const char *quantization; /* the quantization_config */
    mxjit_type weights;
    mxjit_type acts;
    const char *codes; /* the ends of the tensors' names */
    const char *global_scale;
    const char *x_global_scale;
    bool divisors;
} dialect;

enum { CT_NVFP4, MODELOPT_NVFP4, QUARK_MXFP6, QUARK_W4A6, CT_MXFP8, DIALECTS };
extern const dialect dialects[DIALECTS];

typedef struct {
    int rows, columns;
    float global_scale, x_global_scale; /* multipliers, for the formats that have them */
    bool bias;
} matrix_spec;

/* What the file's bytes stand for, and the bytes that tests spoil. */
typedef struct {
    matrix_spec spec;
    float *values;
    float *bias;
    uint8_t *scales;
} stored_matrix;

enum { MAX_TENSORS = 128 };

typedef struct {
    const dialect *dialect;
    dice dice;
    mxjit_tensor tensors[MAX_TENSORS];
    size_t count;
} model_folder;

/* Memory that lives until the test ends. */
void *lasting(size_t count, size_t each);

/* Writes config.json into the scratch folder: a small Llama's sizes, and then `members`, which
 * prevail. */
void write_config(const char *members);
void write_json(const char *name, const char *json);

model_folder folder_begin(int dialect_index, const char *more_members);
stored_matrix folder_add(model_folder *folder, const char *name, matrix_spec spec);
mxjit_tensor *folder_tensor(model_folder *folder, const char *name);

/* With more than one file, there is an index, and neighbouring tensors go to different files. */
void folder_write(const model_folder *folder, int files);

#define AS_STORED ((mxjit_checkpoint_options){0})

mxjit_status open_scratch(mxjit_checkpoint_options options, mxjit_checkpoint **checkpoint);
mxjit_checkpoint *must_open(const char *folder, mxjit_checkpoint_options options);

/* A line for each distinct problem: "gemm mxfp4/bf16 64x128 bias". */
const char *list_problems(const mxjit_checkpoint *checkpoint);

/* A visitor of matrices that does nothing. */
mxjit_matrix_visitor pass_matrix;

/* Any tensor of plain floats, as f32. */
float *read_floats(const char *path, const char *name, int64_t count);

/* Each element is within `tolerance` times the root mean square of `wanted`. */
void assert_near(const float *got, const float *wanted, int64_t count, double tolerance);

#endif
