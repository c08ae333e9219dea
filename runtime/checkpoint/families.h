/* Model families as rows of data: their layers, how ranks share those, and what their experts do.
 * docs/checkpoints.md says how to add one. Formulas are those of sizes.h. */
#ifndef MX_RUNTIME_CHECKPOINT_FAMILIES_H
#define MX_RUNTIME_CHECKPOINT_FAMILIES_H

#include "runtime/checkpoint/sizes.h"

/* How ranks share a layer. As in Megatron, a block's first products are cut along N, and its last
 * along K. Each term of the formula is cut by itself. */
typedef enum {
    MX_WHOLE,
    MX_ROUTER, /* whole, and not among the projections that a caller's format applies to */
    MX_ROWS,
    MX_COLUMNS,
    MX_GROUPS,  /* a batch of products, one for each of the first factor of its rows */
    MX_EXPERTS, /* the rows are the intermediate size */
} mx_cut;

/* Bars separate the spellings of a name. The first is that of the family's own checkpoints. */
typedef struct {
    const char *name;
    const char *rows, *columns;
    mx_cut cut;
    const char *bias; /* conditions; NULL for never, */
    const char *when; /* and for always */
} mx_linear;

/* Part of a decoder layer. Lists of these, and of linears, end with a NULL name. */
typedef struct {
    const char *name; /* "" if the linears lie in the layer itself */
    const mx_linear *linears;
    const char *when;
} mx_block;

/* What the config's limit does to the experts' activation. */
typedef enum {
    MX_NO_CLAMP,
    MX_CLAMP_BEFORE, /* silu(min(gate, limit)) * clamp(up) */
    MX_CLAMP_AFTER,  /* min(silu(gate), limit) * clamp(up) */
    MX_CLAMP_OAI,    /* gpt-oss's, whatever hidden_act says */
} mx_clamp;

/* The names of an expert's matrices, where a config is all that we have. */
typedef enum { MX_NAMED, MX_NUMBERED, MX_FUSED, MX_UNGATED } mx_expert_names;

typedef struct {
    const char *types; /* values of model_type, separated by spaces */
    const mx_block *attention, *feed_forward;
    const mx_size *sizes;
    const char *root; /* what comes before "layers."; default: "model." */
    const char *head; /* default: "lm_head" */
    bool partial;     /* it has other layers too, so a config does not give all its shapes */

    mx_expert_names experts;
    const char *activation; /* if the config names none; default: "silu" */
    mx_clamp clamp;
    const char *limit;    /* the keys of the limit: a number, or a list with one for each layer */
    double usual_limit;   /* if there is no such key; 0 for none */
    bool interleaved;     /* in a fused matrix, the gate's rows are the even ones */
    bool weight_on_input; /* MXJIT_PROBLEM_WEIGHT_ON_INPUT */
} mx_family;

/* Both end with a NULL first member. */
extern const mx_family mx_families[];
extern const mx_size mx_usual_sizes[];

#endif
