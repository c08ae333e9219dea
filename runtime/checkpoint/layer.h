/* A layer as mxjit runs it: one module, a fusion of several, or a set of experts. */
#ifndef MX_RUNTIME_CHECKPOINT_LAYER_H
#define MX_RUNTIME_CHECKPOINT_LAYER_H

#include "runtime/checkpoint/stored.h"

/* This rank's rows or columns. */
typedef struct {
    int64_t first;
    int64_t count;
} mx_span;

typedef struct {
    const mx_module *module;
    const char *leaf; /* the end of its name: "up_proj" */
    mx_shape shape;   /* of all ranks together */
    mx_span rows;
    mx_span columns;
} mx_projection;

typedef struct {
    const mxjit_checkpoint *checkpoint;
    const char *name;
    mx_scheme scheme;
    mxjit_problem problem;                         /* resolved */
    mx_projection projections[MX_MAX_PROJECTIONS]; /* side by side; but an expert's last is w2 */
    int count;
} mx_layer;

/* Of a set of experts, this looks only at the first. */
mxjit_status mx_layer_describe(const mxjit_checkpoint *checkpoint, const char *name,
                               mx_layer *layer);

/* Finds a projection's tensors, which must agree with the description. */
mxjit_status mx_layer_find(const mx_layer *layer, int index, int expert, mx_stored *stored);

/* If `name` is the first member of a fusion, writes the name of that. */
bool mx_fusion_led_by(const char *name, char fusion[MX_LAYER_NAME_BYTES]);

#endif
