/* The checkpoint handle. It never changes once it is open. */
#ifndef MX_RUNTIME_CHECKPOINT_H
#define MX_RUNTIME_CHECKPOINT_H

#include "runtime/checkpoint/schemes.h"
#include "runtime/checkpoint/shards.h"

enum { MX_MAX_PROJECTIONS = 3 };

/* How the experts of a layer are stored. */
typedef struct {
    const char *projections[MX_MAX_PROJECTIONS]; /* those of w13 in order, and then w2's */
    mxjit_gate gate;
    bool stacked; /* one tensor holds all the experts, and its name has no expert's number */
} mx_expert_layout;

enum {
    MX_EXPERTS_NAMED,
    MX_EXPERTS_NUMBERED,
    MX_EXPERTS_INTERLEAVED,
    MX_EXPERTS_UNGATED,
    MX_EXPERTS_STACKED,
    MX_EXPERT_LAYOUTS
};

extern const mx_expert_layout mx_expert_layouts[MX_EXPERT_LAYOUTS];

typedef struct {
    int64_t rows;
    int64_t columns;
    bool bias;
} mx_shape;

/* A linear layer, or the experts of a MoE layer. */
typedef struct {
    char name[MX_LAYER_NAME_BYTES];
    const mx_expert_layout *layout; /* NULL for a linear layer */
    mx_shape shape; /* known only without tensors; of experts: [intermediate, hidden] */
} mx_module;

struct mxjit_checkpoint {
    char *folder;
    mxjit_checkpoint_options options; /* with the defaults filled in */
    json_t *config;
    json_t *side_config; /* hf_quant_config.json, if it is needed */
    const json_t *sizes; /* the part of the config that describes the language model */
    mx_schemes schemes;
    mx_shards shards;
    mx_module *modules; /* in natural order */
    size_t count;
    size_t capacity;
};

/* Adds the module "STEM.LEAF", or just "STEM" if `leaf` is NULL. */
mxjit_status mx_module_add(mxjit_checkpoint *checkpoint, const char *stem, const char *leaf,
                           const mx_expert_layout *layout, mx_shape shape);

/* NULL if there is none. */
const mx_module *mx_module_find(const mxjit_checkpoint *checkpoint, const char *name);

#endif
