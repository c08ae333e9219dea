/* The fixture of the ops with groups: a planned problem, its buffers, and a check of its result. */
#ifndef MX_TEST_LAYER_H
#define MX_TEST_LAYER_H

#include "mxjit_bmm.h"
#include "mxjit_moe.h"
#include "runtime/problem/groups.h"
#include "tests/ops/product.h"

typedef struct {
    buffer codes, scales, global_scale, bias, x_global_scale;
} layer_weights;

typedef struct {
    product_spec spec;
    bool token_major; /* a batch's x and y are [M, B, ...] */
    mxjit_device *device;
    mxjit_plan *plan;
    dice dice;
    layer_weights products[MX_MAX_PRODUCTS];
    buffer x, y, y_scale, counts, topk_ids, topk_weights, expert_map, packed, workspace;
    mxjit_weights weights;
    void *stream;
} layer;

/* Plans, allocates, and draws random inputs into the host's twins. Counts start as zeros. */
layer layer_open(product_spec spec);
layer layer_open_on(mxjit_device *device, product_spec spec);
void layer_close(layer *l);

const char *layer_describe(const layer *l);

/* These change the host's twins alone. */
void layer_set(buffer *b, const void *dense);
void layer_set_expert_map(layer *l, const int32_t *map, int count);
void layer_draw_routing(layer *l);

/* Uploads the inputs, and poisons y and the workspace. */
void layer_upload(layer *l);
void layer_repack(layer *l);

mxjit_bmm_args layer_bmm_args(const layer *l);
mxjit_moe_args layer_moe_args(const layer *l);
mxjit_grouped_args layer_grouped_args(const layer *l);
mxjit_check_args layer_check_args(const layer *l);
void layer_launch(const layer *l);

/* Waits, downloads y, checks it, and asserts that nothing else in or around y or the workspace was
 * written. Returns the digest of y. */
uint64_t layer_verify(layer *l);

/* Uploads, repacks, launches and verifies. */
uint64_t layer_run(layer *l);

#endif
