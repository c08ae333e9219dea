/* mxjit: safetensors files, and the checkpoints that are made of them. */
#ifndef MXJIT_FILES_H
#define MXJIT_FILES_H

#include "mxjit_moe.h"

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

/* A Hugging Face folder, or one of Mistral's. Many threads may use one handle. docs/checkpoints.md
 * has the schemes and the families. */
typedef struct mxjit_checkpoint mxjit_checkpoint;

enum {
    /* Leave x at 16 bits, even where the config quantizes activations. */
    MXJIT_CHECKPOINT_WEIGHT_ONLY = 1 << 0,
    /* Fused matrices share one rounding of x. If their x global scales differ, take the largest
     * rather than refuse; the result is then not that of the separate products. */
    MXJIT_CHECKPOINT_SHARE_X_SCALE = 1 << 1,
    /* The caller multiplies x by a layer's `input_scale`, as AWQ needs. Otherwise a layer that has
     * one is refused. */
    MXJIT_CHECKPOINT_SCALES_INPUT = 1 << 2,
    /* The caller applies the run-time rotations of compressed-tensors' transform_config. Otherwise
     * the layers of a model that has any are refused. */
    MXJIT_CHECKPOINT_ROTATES = 1 << 3,
    /* The caller uses a stored matrix only during its visit, so no copy of it need be kept. */
    MXJIT_CHECKPOINT_BRIEF_MATRICES = 1 << 4,
    /* mxjit_checkpoint_problems ends with each gate_up_proj once more, with the config's activation
     * fused in if that is SiLU or a GELU. Those problems have no clamp, and are for packing and
     * tuning: mxjit_checkpoint_load does not take their plans. */
    MXJIT_CHECKPOINT_FUSED_MLPS = 1 << 5,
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
    uint32_t flags;         /* MXJIT_CHECKPOINT_* */
    uint32_t problem_flags; /* MXJIT_PROBLEM_*, for every problem */
    /* For a model_type that mxjit does not know: one that it does, and that is built the same. */
    const char *family;
    /* The experts' activation, as mxjit_problem_set_activation takes it; default: the family's. */
    const char *activation;
} mxjit_checkpoint_options;

/* Reads config.json and maps the safetensors files. In a folder that has none, the layers follow
 * from the config's sizes. `options` may be NULL. */
MXJIT_API mxjit_status mxjit_checkpoint_open(const char *folder,
                                             const mxjit_checkpoint_options *options,
                                             mxjit_checkpoint **checkpoint);
MXJIT_API void mxjit_checkpoint_close(mxjit_checkpoint *checkpoint);

/* The names of the linear layers ("model.layers.0.mlp.up_proj") and the MoE layers
 * ("model.layers.0.mlp.experts"), quantized or not. An index past the last gives NULL.
 * Where a call takes a layer, it also takes a fusion of them ("...qkv_proj", "...gate_up_proj"),
 * or one expert's matrix as a linear layer ("...experts.7.up_proj"). */
MXJIT_API const char *mxjit_checkpoint_layer(const mxjit_checkpoint *checkpoint, size_t index);

typedef enum mxjit_layer_kind {
    MXJIT_LAYER_PLAIN = 0,        /* not quantized */
    MXJIT_LAYER_OTHER_FORMAT = 1, /* such as int4, or FP8 with a scale for each channel */
    MXJIT_LAYER_BLOCK_SCALED = 2, /* ours to run, though it may still be refused */
} mxjit_layer_kind;

/* Tells a layer that is none of our business from one that is refused. */
MXJIT_API mxjit_status mxjit_checkpoint_kind(const mxjit_checkpoint *checkpoint, const char *layer,
                                             mxjit_layer_kind *kind);

/* The problem that runs a layer, for every M. It is MXJIT_UNSUPPORTED for a layer that is not
 * quantized, or not in a way that we know. */
MXJIT_API mxjit_status mxjit_checkpoint_problem(const mxjit_checkpoint *checkpoint,
                                                const char *layer, mxjit_problem *problem);

/* What a visitor is given lives for that call. Any status but MXJIT_OK ends the walk with it. */
typedef mxjit_status mxjit_problem_visitor(void *context, const char *layer,
                                           const mxjit_problem *problem);

/* Visits each distinct problem of the layers and their fusions, on any rank, once, with the first
 * layer that has it. Unsupported layers are left out, but there must be some other. So the
 * problems cover the model only if no layer of MXJIT_LAYER_BLOCK_SCALED is refused. */
MXJIT_API mxjit_status mxjit_checkpoint_problems(const mxjit_checkpoint *checkpoint,
                                                 mxjit_problem_visitor *visit, void *context);

/* A visitor may copy its problem, so that must have the caller's `size`. The macro passes it. The
 * function of the same name serves programs that were compiled before the struct grew. */
MXJIT_API mxjit_status mxjit_checkpoint_problems_sized(const mxjit_checkpoint *checkpoint,
                                                       size_t size, mxjit_problem_visitor *visit,
                                                       void *context);
#define mxjit_checkpoint_problems(checkpoint, ...)                                                 \
    mxjit_checkpoint_problems_sized(checkpoint, sizeof(mxjit_problem), __VA_ARGS__)

/* A layer on a device: what mxjit_gemm or mxjit_moe takes besides x, y and the routing. */
typedef struct mxjit_layer {
    size_t size;
    void *memory; /* holds all the rest; pass it to mxjit_free */
    mxjit_weights weights;
    mxjit_expert_terms terms; /* of a linear layer, or of w13 */
    mxjit_expert_terms w2_terms;
} mxjit_layer;

/* Uploads and repacks a layer, and waits. The plan is one of the layer's problem, but its x, y,
 * top_k and range of M are free, and so are its flags, unless the model needs
 * MXJIT_PROBLEM_WEIGHT_ON_INPUT. The checkpoint may be closed afterwards. */
MXJIT_API mxjit_status mxjit_checkpoint_load(const mxjit_checkpoint *checkpoint, const char *layer,
                                             const mxjit_plan *plan, mxjit_layer *loaded);

/* This rank's share of one stored matrix. The pointers live until the checkpoint is closed. They
 * lead into the mapped files, or to a copy if the file has the matrix in another form: see
 * MXJIT_CHECKPOINT_BRIEF_MATRICES. Strides count bytes. */
typedef struct mxjit_stored_matrix {
    size_t size;
    int32_t expert;  /* or the index in the batch of a BMM; 0 in a linear layer */
    int32_t product; /* 1 for w2, and otherwise 0 */
    int64_t row;     /* where it starts among the rows of its fusion, or of its expert's w13 */
    int64_t rows;
    int64_t columns;
    const void *codes;
    int64_t codes_stride;
    const void *scales;
    int64_t scales_stride;
    float global_scale; /* multipliers, whatever the file holds; 1 if there is none */
    float x_global_scale;
    const void *bias; /* or NULL; of ranks that share K, only the first has it */
    mxjit_type bias_type;
    const void *input_scale; /* [columns], or NULL; see MXJIT_CHECKPOINT_SCALES_INPUT */
    mxjit_type input_scale_type;
} mxjit_stored_matrix;

typedef mxjit_status mxjit_matrix_visitor(void *context, const mxjit_stored_matrix *matrix);

/* For callers who own their buffers: checks and visits a layer's matrices, expert by expert. */
MXJIT_API mxjit_status mxjit_checkpoint_matrices(const mxjit_checkpoint *checkpoint,
                                                 const char *layer, mxjit_matrix_visitor *visit,
                                                 void *context);

/* Any tensor of the folder, as mxjit_safetensors_find gives it. */
MXJIT_API mxjit_status mxjit_checkpoint_tensor(const mxjit_checkpoint *checkpoint, const char *name,
                                               mxjit_tensor *tensor);

/* ---- GGUF ----------------------------------------------------------------------------------- */

/* Turns `count` elements in GGUF's MXFP4 blocks (type 39) or NVFP4 blocks (type 40) into codes and
 * scales as mxjit_repack takes them. `count` fills whole blocks, of 32 or of 64 elements. */
MXJIT_API mxjit_status mxjit_gguf_convert(mxjit_type format, const void *blocks, size_t count,
                                          void *codes, void *scales);

#ifdef __cplusplus
}
#endif
#endif
