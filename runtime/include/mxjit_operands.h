/* For bindings and tools: a problem's fields by name, and any product's operands by name, type and
 * shape. The other headers take bare pointers. The calls here also know what each pointer leads to,
 * and refuse an array of the wrong type or shape. docs/api.md has an example. */
#ifndef MXJIT_OPERANDS_H
#define MXJIT_OPERANDS_H

#include "mxjit_host.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Fields --------------------------------------------------------------------------------- */

typedef enum mxjit_field_kind {
    MXJIT_FIELD_INT32 = 0,
    MXJIT_FIELD_INT64 = 1,
    MXJIT_FIELD_FLOAT = 2,
    MXJIT_FIELD_CHOICE = 3,     /* an enum */
    MXJIT_FIELD_FLAG = 4,       /* one bit of a uint32_t */
    MXJIT_FIELD_ACTIVATION = 5, /* a text, which mxjit_problem_set_activation takes */
} mxjit_field_kind;

enum { MXJIT_MAX_CHOICES = 256 };

/* This struct never grows. */
typedef struct mxjit_field {
    const char *name; /* as manifests and Python spell it */
    mxjit_field_kind kind;
    size_t offset;                    /* in mxjit_problem */
    const char *(*choice)(int value); /* the name of a choice's value, or NULL */
    uint32_t flag;
} mxjit_field;

/* Every field but `size` and `op`, and every flag. The list ends with a NULL name. */
MXJIT_API const mxjit_field *mxjit_problem_fields(void);

/* The name of a value of a field, of "op", or of "target" (which libmxjit_rt does not list). NULL
 * if there is no such value. Values lie below MXJIT_MAX_CHOICES, and may have gaps. */
MXJIT_API const char *mxjit_choice_name(const char *field, int value);

/* ---- Operands ------------------------------------------------------------------------------- */

typedef enum mxjit_role {
    MXJIT_ROLE_MATRIX = 1 << 0, /* codes or scales of weights, which the repack reads */
    MXJIT_ROLE_TERM = 1 << 1,   /* a bias or global scale that goes with the weights */
    MXJIT_ROLE_INPUT = 1 << 2,  /* comes anew with each launch */
    MXJIT_ROLE_OUTPUT = 1 << 3,
} mxjit_role;

enum { MXJIT_OPERAND_RANK = 3, MXJIT_MAX_OPERANDS = 64 };

/* A list of these ends with a NULL name, and may be in any order. This struct never grows. */
typedef struct mxjit_operand {
    const char *name; /* as in mxjit_check_args */
    /* "bf16", "f16", "f32", "i32" or "u8". Bytes that are 8-bit floats may also be given under that
     * name: "e4m3", "e5m2" or "e8m0". */
    const char *dtype;
    void *data;
    int32_t rank;
    int64_t shape[MXJIT_OPERAND_RANK];
    int64_t strides[MXJIT_OPERAND_RANK]; /* in elements */
    mxjit_role role;                     /* the library fills in these two, and never reads them */
    size_t bytes;
} mxjit_operand;

/* Lists what a call with this M takes, as dense arrays without data. A MoE layer may also be given
 * "expert_map", which is i32 and of any length. The strings are never freed. */
MXJIT_API mxjit_status mxjit_problem_operands(const mxjit_problem *problem, int64_t m,
                                              mxjit_operand operands[MXJIT_MAX_OPERANDS]);

/* Refuses a list that does not hold exactly the problem's operands of these roles. M is that of x.
 * The calls below check the same, but pass over operands of roles that they do not read. */
MXJIT_API mxjit_status mxjit_operands_check(const mxjit_problem *problem, uint32_t roles,
                                            const mxjit_operand *operands);

/* As mxjit_repack, for linear layouts. */
MXJIT_API mxjit_status mxjit_repack_operands(const mxjit_plan *plan, const mxjit_operand *operands,
                                             void *stream, void *packed, size_t packed_bytes,
                                             mxjit_weights *weights);

typedef struct mxjit_launch_args { /* as in mxjit_gemm_args */
    size_t size;
    void *stream;
    mxjit_weights weights;
    void *workspace;
    size_t workspace_bytes;
    uint64_t flags;
} mxjit_launch_args;

/* As mxjit_gemm, mxjit_bmm, mxjit_grouped or mxjit_moe, whichever the plan is for. Here topk_ids
 * may also be "i64", unless the kernels come from a pack that is too old to read them. */
MXJIT_API mxjit_status mxjit_launch(const mxjit_plan *plan, const mxjit_operand *operands,
                                    const mxjit_launch_args *args);

/* As mxjit_host_product and mxjit_host_check. An accumulating product adds to what y holds, and its
 * check needs that as `y_before`, with y's strides. */
MXJIT_API mxjit_status mxjit_host_launch(const mxjit_problem *problem,
                                         const mxjit_operand *operands);
MXJIT_API mxjit_status mxjit_host_check_operands(const mxjit_problem *problem,
                                                 const mxjit_operand *operands,
                                                 const float *y_before, mxjit_check_report *report);

/* Fills all but y with random values, as a workload does. They must be dense, in host memory. */
MXJIT_API mxjit_status mxjit_host_random(const mxjit_problem *problem,
                                         const mxjit_operand *operands, uint64_t seed);

#ifdef __cplusplus
}
#endif
#endif
