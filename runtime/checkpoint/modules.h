/* The list of a checkpoint's layers, and the names of their matrices. */
#ifndef MX_RUNTIME_CHECKPOINT_MODULES_H
#define MX_RUNTIME_CHECKPOINT_MODULES_H

#include "runtime/checkpoint/families.h"
#include "runtime/checkpoint/pattern.h"

enum { MX_MAX_PROJECTIONS = 3, MX_MATRIX_NAME_BYTES = MX_LAYER_NAME_BYTES + 64 };

/* The matrices of one expert. */
typedef struct {
    const char *projections[MX_MAX_PROJECTIONS]; /* those of w13 in order, and then w2's */
    bool fused;                                  /* the first holds both the gate and up */
} mx_expert_layout;

/* The first ones are indexed by mx_expert_names. */
enum { MX_EXPERT_LAYOUTS = MX_UNGATED + 2 };
extern const mx_expert_layout mx_expert_layouts[MX_EXPERT_LAYOUTS];

/* Where the matrices of the layer "a.experts" are. */
typedef enum {
    MX_APART,   /* a.experts.0.up_proj */
    MX_STACKED, /* a.experts.up_proj holds every expert */
    MX_BESIDE,  /* a.up_proj does */
    MX_LOST,    /* in no form that we know */
} mx_expert_place;

typedef struct {
    int64_t rows;
    int64_t columns;
    bool bias;
} mx_shape;

/* A linear layer, or the experts of a MoE layer. */
typedef struct {
    char name[MX_LAYER_NAME_BYTES];
    const mx_expert_layout *layout; /* NULL for a linear layer */
    mx_expert_place place;
    bool scaled;             /* of stored experts: some tensor is a scale */
    const mx_linear *linear; /* without tensors: what gives its shape, or NULL if nothing does */
} mx_module;

typedef struct {
    mx_module *all;
    size_t count;
    size_t capacity;
} mx_modules;

mxjit_status mx_modules_add(mx_modules *modules, const mx_module *module);

/* Into natural order, with each name once. */
void mx_modules_sort(mx_modules *modules);

/* NULL if there is none. The list must be sorted. */
const mx_module *mx_modules_find(const mx_modules *modules, const char *name);

/* How many matrices a linear layer or one expert has, and what each is called. */
int mx_module_projections(const mx_module *module);
void mx_name_matrix(const mx_module *module, int projection, int expert,
                    char name[MX_MATRIX_NAME_BYTES]);

/* What follows the last dot. */
const char *mx_leaf_of(const char *name);

#endif
