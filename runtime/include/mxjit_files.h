/* mxjit: safetensors files, and the checkpoints that are made of them. */
#ifndef MXJIT_FILES_H
#define MXJIT_FILES_H

#include "mxjit.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Safetensors files ---------------------------------------------------------------------- */

typedef struct mxjit_safetensors mxjit_safetensors;

enum { MXJIT_MAX_RANK = 8 };

/* A dense, row-major tensor in host memory. */
typedef struct mxjit_tensor {
    size_t size;
    const char *name;
    const char *dtype; /* as files spell it: "BF16", "U8", "F8_E4M3" */
    int64_t rank;
    int64_t shape[MXJIT_MAX_RANK];
    const void *data;
    size_t bytes;
} mxjit_tensor;

/* Maps the file and validates all of its header, which may take up to 100 MB. The file must not
 * be changed in place while it is open. Many threads may read from one handle. */
MXJIT_API mxjit_status mxjit_safetensors_open(const char *path, mxjit_safetensors **file);
MXJIT_API void mxjit_safetensors_close(mxjit_safetensors *file);

/* The names, in strcmp order. An index past the last gives NULL. */
MXJIT_API size_t mxjit_safetensors_count(const mxjit_safetensors *file);
MXJIT_API const char *mxjit_safetensors_name(const mxjit_safetensors *file, size_t index);
MXJIT_API int mxjit_safetensors_contains(const mxjit_safetensors *file, const char *name);

/* The tensor's pointers live until the file is closed. `data` is aligned for its dtype: it points
 * into the mapping, or at a copy if the file misaligns this tensor, as older files do. */
MXJIT_API mxjit_status mxjit_safetensors_find(const mxjit_safetensors *file, const char *name,
                                              mxjit_tensor *tensor);

/* The new file takes the place of `path` only once it is whole, so a failure loses nothing, and
 * the tensors may come from the file that is being replaced. */
MXJIT_API mxjit_status mxjit_safetensors_write(const char *path, const mxjit_tensor *tensors,
                                               size_t count);

/* ---- Checkpoints ---------------------------------------------------------------------------- */

/* A Hugging Face folder. Many threads may use one handle. docs/checkpoints.md has the schemes. */
typedef struct mxjit_checkpoint mxjit_checkpoint;

enum {
    /* Leave x at 16 bits, even where the config quantizes activations. */
    MXJIT_CHECKPOINT_WEIGHT_ONLY = 1 << 0,
};

typedef struct mxjit_checkpoint_options {
    size_t size;
    mxjit_type x;            /* default: f16 if that is the config's dtype, and otherwise bf16 */
    mxjit_type y;            /* default: as x */
    int32_t tensor_parallel; /* how many ranks share each layer; default: 1 */
    int32_t rank;            /* whose share to load */
    /* Describe the model as if its projections had these formats. Only the config's sizes are read,
     * so there are problems but no tensors. */
    mxjit_type weights;
    mxjit_type acts;
    uint64_t flags; /* MXJIT_CHECKPOINT_* */
} mxjit_checkpoint_options;

/* Reads config.json and maps the safetensors files. In a folder that has none, the layers follow
 * from the config's sizes. `options` may be NULL. */
MXJIT_API mxjit_status mxjit_checkpoint_open(const char *folder,
                                             const mxjit_checkpoint_options *options,
                                             mxjit_checkpoint **checkpoint);
MXJIT_API void mxjit_checkpoint_close(mxjit_checkpoint *checkpoint);

/* The names of the linear layers ("model.layers.0.mlp.up_proj") and the MoE layers
 * ("model.layers.0.mlp.experts"), quantized or not. An index past the last gives NULL.
 * Where a call takes a layer, it also takes a fusion of them: "...qkv_proj", "...gate_up_proj". */
MXJIT_API const char *mxjit_checkpoint_layer(const mxjit_checkpoint *checkpoint, size_t index);

/* The problem that runs a layer, for every M. It is MXJIT_UNSUPPORTED for a layer that is not
 * quantized, or not in a way that we know. */
MXJIT_API mxjit_status mxjit_checkpoint_problem(const mxjit_checkpoint *checkpoint,
                                                const char *layer, mxjit_problem *problem);

/* What a visitor is given lives for that call. Any status but MXJIT_OK ends the walk with it. */
typedef mxjit_status mxjit_problem_visitor(void *context, const char *layer,
                                           const mxjit_problem *problem);

/* Visits each distinct problem of the layers and their fusions once, with the first layer that has
 * it. Unsupported layers are left out, but there must be some other. */
MXJIT_API mxjit_status mxjit_checkpoint_problems(const mxjit_checkpoint *checkpoint,
                                                 mxjit_problem_visitor *visit, void *context);

/* Any tensor of the folder, as mxjit_safetensors_find gives it. */
MXJIT_API mxjit_status mxjit_checkpoint_tensor(const mxjit_checkpoint *checkpoint, const char *name,
                                               mxjit_tensor *tensor);

#ifdef __cplusplus
}
#endif
#endif
