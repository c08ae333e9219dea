/* mxjit: block-scaled matrix products, compiled at run time.
 *
 * Open a device, plan a problem, repack the weights once, then launch as often as you like.
 * Planning may compile and takes time. A launch never compiles, allocates or synchronizes, so a
 * CUDA graph can capture it. Devices and plans may be used from many threads at once.
 *
 * A struct that opens with `size` grows at its end from release to release. Set `size` to its
 * sizeof and leave unused fields zero, which always selects the default:
 *
 *     mxjit_problem problem = {.size = sizeof problem, .weights = MXJIT_MXFP4, ...};
 *
 * docs/api.md is the manual, and docs/compatibility.md says what later releases keep.
 */
#ifndef MXJIT_H
#define MXJIT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MXJIT_API __attribute__((visibility("default")))

/* ---- Errors --------------------------------------------------------------------------------- */

typedef enum mxjit_status {
    MXJIT_OK = 0,
    MXJIT_INVALID_ARGUMENT = 1, /* the call breaks a rule stated in this header */
    MXJIT_UNSUPPORTED = 2,      /* a sound request that this device or release cannot serve */
    MXJIT_NO_DEVICE = 3,
    MXJIT_NO_KERNEL = 4, /* the kernel is not stored, and compiling is impossible or forbidden */
    MXJIT_BAD_SCHEDULE = 5,
    MXJIT_COMPILE_FAILED = 6,
    MXJIT_DEVICE_FAILED = 7,
    MXJIT_BAD_FILE = 8,
    MXJIT_OUT_OF_MEMORY = 9,
    MXJIT_WRONG_RESULT = 10, /* a result is not within the bound of the reference */
} mxjit_status;

/* Why this thread's latest failed call failed. Valid until its next call into the library. */
MXJIT_API const char *mxjit_last_error(void);

MXJIT_API const char *mxjit_version(void);

/* ---- Types ---------------------------------------------------------------------------------- */

typedef enum mxjit_type {
    MXJIT_NONE = 0,
    MXJIT_F32 = 1,
    MXJIT_BF16 = 2,
    MXJIT_F16 = 3,
    MXJIT_E4M3 = 4, /* only for x on the FP8 path, with f32 scales */
    MXJIT_MXFP4 = 16,
    MXJIT_NVFP4 = 17,
    MXJIT_MXFP6_E2M3 = 18,
    MXJIT_MXFP6_E3M2 = 19,
    MXJIT_MXFP8_E4M3 = 20,
    MXJIT_MXFP8_E5M2 = 21,
} mxjit_type;

/* Names are those of the command line: "bf16", "mxfp4". Unknown ones give MXJIT_NONE and NULL. */
MXJIT_API mxjit_type mxjit_type_from_name(const char *name);
MXJIT_API const char *mxjit_type_name(mxjit_type type);

/* Bits in one element, and elements that share a scale by default (0 for a plain float). */
MXJIT_API int mxjit_type_bits(mxjit_type type);
MXJIT_API int mxjit_type_block(mxjit_type type);

/* How a power-of-two scale follows from the largest magnitude in its block. */
typedef enum mxjit_scale_rule {
    MXJIT_SCALE_EVEN = 0,     /* its exponent, once it is rounded to the element's precision */
    MXJIT_SCALE_FLOOR = 1,    /* its exponent, as the OCP specification has it */
    MXJIT_SCALE_CEIL = 2,     /* its exponent, rounded up */
    MXJIT_SCALE_RCEIL = 3,    /* the least scale at which it does not saturate */
    MXJIT_SCALE_EVEN_175 = 4, /* as even is for FP4, whatever the element: up from 1.75 */
} mxjit_scale_rule;

typedef enum mxjit_rounding {
    MXJIT_ROUND_TIES_EVEN = 0,
    MXJIT_ROUND_TIES_AWAY = 1,
    MXJIT_ROUND_TIES_TO_ZERO = 2,
    MXJIT_ROUND_STOCHASTIC = 3,
} mxjit_rounding;

/* How a matrix of codes or of scales lies in memory. All but the first take no stride, and are
 * padded: see mxjit_layout_bytes. */
typedef enum mxjit_layout {
    MXJIT_LAYOUT_LINEAR = 0,
    MXJIT_LAYOUT_128X4 = 1, /* scales, as CUTLASS and FlashInfer have them */
    MXJIT_LAYOUT_8X4 = 2,   /* scales, as TensorRT-LLM has those of activations */
    MXJIT_LAYOUT_AITER_SCALES = 3,
    MXJIT_LAYOUT_AITER_CODES = 4, /* the (16, 16) weight shuffle */
} mxjit_layout;

/* ---- Devices -------------------------------------------------------------------------------- */

typedef struct mxjit_device mxjit_device;

typedef enum mxjit_backend {
    MXJIT_BACKEND_AUTO = 0, /* a GPU, or MXJIT_NO_DEVICE; never the simulator */
    MXJIT_BACKEND_CUDA = 1,
    MXJIT_BACKEND_HIP = 2,
    MXJIT_BACKEND_SIM = 3,     /* runs the target's kernels on the CPU */
    MXJIT_BACKEND_OFFLINE = 4, /* answers questions and emits code, but launches nothing */
} mxjit_backend;

enum {
    MXJIT_DEVICE_NO_JIT = 1 << 0,   /* use stored kernels only */
    MXJIT_DEVICE_NO_CACHE = 1 << 1, /* neither read nor write the disk cache */
    MXJIT_DEVICE_LOG = 1 << 2,      /* as MXJIT_LOG=1: each plan lists its kernels on stderr */
    /* Planning checks each kernel once against the reference, on a small input. It replaces a wrong
     * one with another loop, or else gives MXJIT_WRONG_RESULT. On AMD GPUs no graph may be under
     * capture then. It is the default for targets and assemblers that we never ran on hardware,
     * unless MXJIT_CHECK_KERNELS=0. */
    MXJIT_DEVICE_CHECK_KERNELS = 1 << 3,
    /* The simulator also takes host pointers, whose bounds it cannot check. */
    MXJIT_DEVICE_HOST_MEMORY = 1 << 4,
};

typedef struct mxjit_device_options {
    size_t size;
    mxjit_backend backend;
    int32_t ordinal;       /* which GPU */
    const char *target;    /* default: the GPU's own; "sm_90a" where there is no GPU */
    const char *cache_dir; /* default: $MXJIT_CACHE_DIR, or else mxjit in the XDG cache folder */
    uint32_t flags;        /* MXJIT_DEVICE_* */
    int32_t compute_units; /* plan for this many multiprocessors; default: all of them */
    const char *records; /* tuning records; default: $MXJIT_RECORDS, or tuning.json in the cache */
    int64_t cache_limit; /* in bytes; default: $MXJIT_CACHE_LIMIT, or else 1 GiB */
    /* A kernel pack, which planning tries first; default: $MXJIT_PACK. A device that has one and
     * does not compile leaves the cache alone. See mxjit_pack.h. */
    const char *pack;
    const char *manifest; /* a file to add each planned problem to; default: $MXJIT_MANIFEST */
} mxjit_device_options;

typedef struct mxjit_device_info {
    size_t size;
    mxjit_backend backend;
    int32_t compute_units;
    const char *name;      /* the strings live as long as the device */
    const char *target;    /* "sm_90a" */
    const char *cache_dir; /* NULL if there is none */
    int64_t shared_bytes;  /* shared memory that one block may use */
    int64_t compiled;      /* kernels compiled for this handle so far */
    const char *records;   /* the file of tuning records; NULL if there is none */
    int64_t cache_limit;
} mxjit_device_info;

/* `options` may be NULL. Destroy a device's plans before closing it. */
MXJIT_API mxjit_status mxjit_device_open(const mxjit_device_options *options,
                                         mxjit_device **device);
MXJIT_API void mxjit_device_close(mxjit_device *device);
MXJIT_API mxjit_status mxjit_device_describe(const mxjit_device *device, mxjit_device_info *info);

/* Device memory, for programs that have no allocator of their own. On a GPU any device pointer
 * will do instead; the simulator knows only these. Copies return when the data has arrived. */
MXJIT_API mxjit_status mxjit_alloc(mxjit_device *device, size_t bytes, void **memory);
MXJIT_API void mxjit_free(mxjit_device *device, void *memory);
MXJIT_API mxjit_status mxjit_upload(mxjit_device *device, void *to, const void *from, size_t bytes);
MXJIT_API mxjit_status mxjit_download(mxjit_device *device, void *to, const void *from,
                                      size_t bytes);
/* Within the device. Unlike those two it only enqueues the copy, so a graph can capture it. */
MXJIT_API mxjit_status mxjit_copy(mxjit_device *device, void *stream, void *to, const void *from,
                                  size_t bytes);
MXJIT_API mxjit_status mxjit_synchronize(mxjit_device *device, void *stream);

/* ---- Problems and plans --------------------------------------------------------------------- */

typedef struct mxjit_plan mxjit_plan;

typedef enum mxjit_op {
    MXJIT_GEMM = 0,     /* y[M,N] = global_scale * (x[M,K] . w[N,K]^T) + bias[N] */
    MXJIT_BMM = 1,      /* a batch of such products; see mxjit_bmm.h */
    MXJIT_GROUPED = 2,  /* runs of x's rows, each with its expert's weights; see mxjit_moe.h */
    MXJIT_MASKED = 3,   /* the same, with a matrix of x for each expert */
    MXJIT_MOE = 4,      /* a whole layer of experts, from routing to y */
    MXJIT_QUANTIZE = 5, /* see mxjit_quantize.h */
    MXJIT_DEQUANTIZE = 6,
} mxjit_op;

typedef enum mxjit_global_scale {
    MXJIT_GLOBAL_SCALE_NONE = 0,
    MXJIT_GLOBAL_SCALE_TENSOR = 1, /* one f32 multiplier; each expert is a tensor of its own */
    MXJIT_GLOBAL_SCALE_COLUMN = 2, /* one for each output column */
    MXJIT_GLOBAL_SCALE_HALF = 3,   /* for each matrix, the gate's and then up's; one for w2 */
} mxjit_global_scale;

/* With a gate, a column of the result is act(gate) * up. Without one it is act(sum).
 * docs/activations.md has more names, and the language of expressions. */
typedef enum mxjit_activation {
    MXJIT_ACTIVATION_NONE = 0,
    MXJIT_ACTIVATION_SILU = 1,
    MXJIT_ACTIVATION_GELU = 2,
    MXJIT_ACTIVATION_GELU_TANH = 3,
    MXJIT_ACTIVATION_RELU2 = 4, /* max(v, 0)^2 */
    /* gpt-oss: g * sigmoid(1.702 g) * (clamp(up, -limit, limit) + 1), g = min(gate, limit) */
    MXJIT_ACTIVATION_SWIGLU_OAI = 5,
    MXJIT_ACTIVATION_EXPRESSION = 6, /* what mxjit_problem.expression says */
} mxjit_activation;

enum { MXJIT_EXPRESSION_BYTES = 512 };

/* Segments end at multiples of this, and so must the K that they divide. */
enum { MXJIT_SEGMENT_STEP = 128 };

/* With an activation, the weights and their bias have 2N rows, and this says which of them are the
 * gate's. The others are up's. */
typedef enum mxjit_gate {
    MXJIT_GATE_FIRST = 0,       /* the first half */
    MXJIT_GATE_SECOND = 1,      /* the second half */
    MXJIT_GATE_INTERLEAVED = 2, /* the even rows, as in gpt-oss */
    MXJIT_GATE_NONE = 3,        /* the matrix has N rows */
} mxjit_gate;

enum {
    /* Rows of x and y may start at any element. Without this flag, rows of x start on 16 bytes
     * and, if N is even, rows of y on two elements, as those of dense tensors do. */
    MXJIT_PROBLEM_UNALIGNED = 1 << 0,
    /* A row of y has the same bits whatever M is, and wherever in x its row stands. */
    MXJIT_PROBLEM_BATCH_INVARIANT = 1 << 1,
    /* On Hopper: multiply in FP8. Faster with many tokens, but not exact; docs/fp8.md has the
     * error. x may then come as MXJIT_E4M3, with a scale for each token or, if `acts_block` is
     * 128, for each 128 elements. */
    MXJIT_PROBLEM_FP8 = 1 << 2,
    /* MXJIT_GEMM with an f32 y: the result is added to what y holds. */
    MXJIT_PROBLEM_ACCUMULATE = 1 << 7,
    /* MXJIT_BMM: the result is divided by a number in device memory. */
    MXJIT_PROBLEM_Y_SCALE = 1 << 8,
    /* MXJIT_MOE: a router weight scales the token on its way into the expert, and not after. */
    MXJIT_PROBLEM_WEIGHT_ON_INPUT = 1 << 9,
    /* The plan has no product, but serves mxjit_unpack, for the weights of the same problem. */
    MXJIT_PROBLEM_UNPACK = 1 << 10,
    /* MXJIT_GROUPED: each group starts at the next multiple of MXJIT_SEGMENT_STEP rows. */
    MXJIT_PROBLEM_PADDED = 1 << 11,
    /* MXJIT_QUANTIZE: it takes the rows that `row_indices` names. */
    MXJIT_PROBLEM_GATHER = 1 << 12,
    /* MXJIT_QUANTIZE with an activation: it takes the gradient of the activation's input. */
    MXJIT_PROBLEM_BACKWARD = 1 << 13,
};

enum {
    MXJIT_QUANTIZE_COLUMNWISE = 1 << 0,  /* quantize the transpose too, in the same pass */
    MXJIT_QUANTIZE_HADAMARD = 1 << 1,    /* transform every 16 elements of a block first */
    MXJIT_QUANTIZE_PLAIN_ZEROS = 1 << 2, /* -0 counts as +0, and a block of zeros gets scale 1 */
    MXJIT_QUANTIZE_AS_ACTS = 1 << 3,     /* NVFP4: as a product rounds x, not as weights are made */
};

/* MXJIT_QUANTIZE turns values of type `x` into the format `acts`, and MXJIT_DEQUANTIZE the format
 * `x` into values of type `y`, both in blocks of `acts_block`. Neither has weights or sizes. */
typedef struct mxjit_problem {
    size_t size;
    mxjit_op op;
    mxjit_type weights; /* a block-scaled format */
    int32_t block;      /* 16, 32, 64 or 128; default: the format's own */
    mxjit_type x;       /* bf16 (default) or f16; or the format of `acts`, if x comes as codes */
    mxjit_type y;       /* bf16, f16 or f32; default: as x, or bf16 if x comes as codes */
    mxjit_type bias;    /* bf16, f16 or f32; default: no bias */
    mxjit_global_scale global_scale;
    uint32_t flags; /* MXJIT_PROBLEM_* */
    int64_t n;
    int64_t k;     /* a multiple of the block */
    int64_t min_m; /* the plan serves M = 0 and min_m <= M <= max_m; default: every M. */
    int64_t max_m; /* A narrow range compiles fewer kernels. */
    /* Quantized activations: x is rounded to this block-scaled format before the product, on every
     * target. Default: x is used as it comes. */
    mxjit_type acts;
    int32_t acts_block;          /* default: the format's own */
    mxjit_scale_rule scale_rule; /* of that rounding; NVFP4 takes only the default */
    int32_t groups;              /* the batch, or the experts held here; 0 for MXJIT_GEMM */
    int32_t top_k;               /* MXJIT_MOE: experts for each token */
    mxjit_activation activation; /* default: none, or SiLU for MXJIT_MOE */
    mxjit_gate gate;             /* if there is an activation */
    float swiglu_limit;          /* default: 7 */
    mxjit_rounding rounding;     /* MXJIT_QUANTIZE only, */
    uint32_t quantize_flags;     /* and so are these: MXJIT_QUANTIZE_* */
    /* In place of `activation`: any activation's name, or an expression in `gate` and `up`, such as
     * "silu(min(gate, 10)) * clamp(up, -10, 10)". Resolving leaves it in canonical form, or moves
     * it to `activation` if that has a value for it. */
    char expression[MXJIT_EXPRESSION_BYTES];
    /* MXJIT_GEMM, for weight gradients: K is cut into so many segments at each launch, and y is
     * [segments, M, N], with each segment's own sums. See `segment_ends`. Default: K is whole. */
    int64_t segments;
} mxjit_problem;

/* Sets `activation` and `expression` from a name or an expression, and `gate` if the name implies
 * it. A mistake in the text is refused with its position, and leaves the problem as it was. */
MXJIT_API mxjit_status mxjit_problem_set_activation(mxjit_problem *problem, const char *text);

/* The problem's own `expression`, if it has one, or else the name of its `activation`, such as
 * "none". NULL if that has no name. */
MXJIT_API const char *mxjit_problem_activation(const mxjit_problem *problem);

typedef struct mxjit_plan_options {
    size_t size;
    const char *schedule;      /* Lua source; default: tuning records, and the built-in schedule */
    const char *schedule_name; /* what error messages call it, such as its file name */
} mxjit_plan_options;

/* Checks the problem as far as it can without a device, and fills in its defaults. */
MXJIT_API mxjit_status mxjit_problem_resolve(const mxjit_problem *problem, mxjit_problem *resolved);

/* MXJIT_OK, or the status with which planning would refuse. It runs the built-in schedule for
 * the whole range of M, but compiles nothing. */
MXJIT_API mxjit_status mxjit_supported(const mxjit_device *device, const mxjit_problem *problem);

/* Finds or compiles every kernel that the problem needs, and loads them. `options` may be NULL.
 * Destroy a plan only when its launches have finished and no graph holds them. */
MXJIT_API mxjit_status mxjit_plan_create(mxjit_device *device, const mxjit_problem *problem,
                                         const mxjit_plan_options *options, mxjit_plan **plan);
MXJIT_API void mxjit_plan_destroy(mxjit_plan *plan);

typedef struct mxjit_kernel_info {
    size_t size;
    int64_t min_m; /* the values of M that it serves */
    int64_t max_m;
    const char *name;     /* as profilers show it; the strings live as long as the plan */
    const char *schedule; /* its configuration, as a Lua table */
    int64_t threads;
    int64_t shared_bytes;
    const char *origin;    /* "pack", "cache" or "compiler" */
    const char *chosen_by; /* "default", "record" or "schedule" */
} mxjit_kernel_info;

/* The kernels that compute the product, by rising M. */
MXJIT_API int mxjit_plan_kernel_count(const mxjit_plan *plan);
MXJIT_API mxjit_status mxjit_plan_kernel(const mxjit_plan *plan, int index,
                                         mxjit_kernel_info *info);

/* Bytes that the repacked weights take. */
MXJIT_API size_t mxjit_packed_bytes(const mxjit_plan *plan);

/* Bytes of workspace that are enough for every M up to `m`. Often 0. */
MXJIT_API size_t mxjit_workspace_bytes(const mxjit_plan *plan, int64_t m);

typedef enum mxjit_code {
    MXJIT_CODE_LLVM = 0,
    MXJIT_CODE_ASSEMBLY = 1, /* PTX, or GCN assembly */
    MXJIT_CODE_BINARY = 2,   /* a cubin (ptxas, nvJitLink or a GPU), or a code object */
} mxjit_code;

/* The code of the main kernel that would serve `m`, in memory that the caller passes to free().
 * Text is followed by a zero byte, which `bytes` does not count. */
MXJIT_API mxjit_status mxjit_emit(mxjit_device *device, const mxjit_problem *problem,
                                  const mxjit_plan_options *options, int64_t m, mxjit_code kind,
                                  void **code, size_t *bytes);

/* ---- Launches ------------------------------------------------------------------------------- */

/* Pointers in this section are device pointers. Work goes to `stream` (a CUstream or a
 * hipStream_t; NULL is the default stream) in the calling thread's current context. A stride of 0
 * means dense rows. */

/* Repacked weights. They suit every plan with the same target, format, block, types of x and
 * `acts`, N, K, groups and gate in this build of the library, and must not be stored. The FP8 path
 * without `acts` shares those of a bf16 x. The bytes may be moved; keep `layout`. This struct never
 * grows. */
typedef struct mxjit_weights {
    void *data;
    uint64_t layout;
} mxjit_weights;

typedef struct mxjit_repack_args {
    size_t size;
    void *stream;
    /* [N, K * bits / 8] bytes, or 2N rows with a gate. Element 0 is in the lowest bits. */
    const void *codes;
    int64_t codes_stride;
    const void *scales; /* [N, K / block] bytes */
    int64_t scales_stride;
    void *packed; /* aligned to 16 bytes, or for a B200 or B300 to 32; 128 is faster */
    size_t packed_bytes;
    /* With groups, codes and scales have a matrix for each. These
     * are the bytes from one to the next, which may be fewer than from row to row. */
    int64_t codes_group_stride;
    int64_t scales_group_stride;
    /* For MXJIT_MOE the above are w13, and these are w2, dense. Both go into `packed`. */
    const void *w2_codes;      /* [groups, K, N * bits / 8] */
    const void *w2_scales;     /* [groups, K, N / block] */
    mxjit_layout codes_layout; /* each matrix is padded by itself; MXJIT_MOE takes only linear */
    mxjit_layout scales_layout;
} mxjit_repack_args;

MXJIT_API mxjit_status mxjit_repack(const mxjit_plan *plan, const mxjit_repack_args *args,
                                    mxjit_weights *weights);

/* Turns repacked weights back into values, such as a backward pass needs. Each is a code times its
 * block's scale, without any global scale. A NaN may spread through its row. */
typedef struct mxjit_unpack_args {
    size_t size;
    void *stream;
    mxjit_weights weights;
    int64_t matrix; /* 0, or 1 for the w2 of MXJIT_MOE */
    void *values;   /* dense bf16, aligned to 16 bytes, with the groups and rows of the codes */
    size_t values_bytes;
} mxjit_unpack_args;

/* The plan's problem has MXJIT_PROBLEM_UNPACK. */
MXJIT_API mxjit_status mxjit_unpack(const mxjit_plan *plan, const mxjit_unpack_args *args);

enum {
    /* No unfinished work on the stream writes the weights, so the kernel may fetch them while the
     * previous kernel still runs. */
    MXJIT_LAUNCH_CONSTANT_WEIGHTS = 1 << 0,
    /* Start only when the previous kernel has ended: no programmatic dependent launch. */
    MXJIT_LAUNCH_NO_OVERLAP = 1 << 1,
};

typedef struct mxjit_gemm_args {
    size_t size;
    void *stream;
    int64_t m;
    const void *x;
    int64_t x_stride; /* in elements; in bytes, if x comes as codes */
    mxjit_weights weights;
    const float *global_scale; /* each of these two is given exactly if the problem has it */
    const void *bias;
    void *y;
    int64_t y_stride; /* in elements */
    void *workspace;  /* any contents, aligned to 16 bytes; one for each concurrent launch */
    size_t workspace_bytes;
    uint64_t flags; /* MXJIT_LAUNCH_* */
    /* Exactly if x comes as codes: [M, K / acts_block] bytes. Or if it comes as MXJIT_E4M3: f32
     * multipliers, [M, K / 128] or [M, 1]. */
    const void *x_scales;
    int64_t x_scales_stride;     /* in elements */
    const float *x_global_scale; /* one positive multiplier, exactly if `acts` is NVFP4 */
    mxjit_layout x_layout;       /* if x comes as codes */
    mxjit_layout x_scales_layout;
    /* If f32 scales are column-major, from one of a token's to the next. `x_scales_stride` is
     * then 1. */
    int64_t x_scales_block_stride;
    /* [segments], exactly if the problem has them. Each runs from the end of the one before, or
     * from 0. An end is clamped to 0 .. K and rounded down to a multiple of MXJIT_SEGMENT_STEP. A
     * segment without elements gives zeros, or with MXJIT_PROBLEM_ACCUMULATE leaves y as it was. */
    const int32_t *segment_ends;
} mxjit_gemm_args;

MXJIT_API mxjit_status mxjit_gemm(const mxjit_plan *plan, const mxjit_gemm_args *args);

#ifdef __cplusplus
}
#endif
#endif
