/* A layer as mxjit runs it: one module, a fusion of several, or a set of experts. */
#ifndef MX_RUNTIME_CHECKPOINT_LAYER_H
#define MX_RUNTIME_CHECKPOINT_LAYER_H

#include "runtime/checkpoint/ranks.h"
#include "runtime/checkpoint/stored.h"

typedef struct {
    const mx_module *module;
    int index;      /* among the module's matrices */
    mx_shape shape; /* of all ranks together */
    mx_share share;
} mx_projection;

/* It may point into itself, so it must not be copied. */
typedef struct {
    const mxjit_checkpoint *checkpoint;
    const char *name;
    mx_scheme scheme;
    mxjit_problem problem;                         /* resolved */
    mx_projection projections[MX_MAX_PROJECTIONS]; /* side by side; but an expert's last is w2 */
    int count;
    mx_module lone; /* a matrix that is not among the layers, such as one expert's */
} mx_layer;

/* Of a set of experts, this looks at the tensors of the first only. */
mxjit_status mx_layer_describe(const mxjit_checkpoint *checkpoint, const char *name,
                               mx_layer *layer);

/* Finds a projection's tensors, which must agree with the description. */
mxjit_status mx_layer_find(const mx_layer *layer, int index, int expert, mx_stored *stored);

/* As mxjit_checkpoint_matrices, with pointers that live for one visit. */
mxjit_status mx_layer_visit(const mx_layer *layer, mxjit_matrix_visitor *visit, void *context);

/* If `name` is the first member of a fusion, writes the name of that. */
bool mx_fusion_led_by(const char *name, char fusion[MX_LAYER_NAME_BYTES]);

#endif
