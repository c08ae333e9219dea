/* mxjit_checkpoint_load: assembles a layer's matrices on the device, and repacks them. Codes and
 * block scales are never recomputed, which is what makes a fusion exact. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/layer.h"
#include "runtime/launch/plan.h"
#include "runtime/problem/formats.h"
#include "runtime/problem/groups.h"
#include "runtime/problem/problem.h"
#include "runtime/problem/text.h"

enum { ALIGNMENT = 128 };

/* A vector of floats, with `each` of them for every expert. */
typedef struct {
    int64_t first; /* in the loader's `floats` */
    int64_t each;
} term;

typedef struct {
    mxjit_problem problem;
    void *codes; /* on the device, until they are repacked */
    void *scales;
    term global_scale, bias, x_global_scale;
} product;

typedef struct {
    mx_layer layer;
    const mxjit_plan *plan;
    int64_t experts; /* 1 for a linear layer */
    product products[MX_MAX_PRODUCTS];
    float *floats; /* every term, as it will follow the packed weights */
    int64_t float_count;
    char *memory;
} loader;

static mxjit_status check_plan(const loader *l) {
    mxjit_problem own = l->layer.problem, planned = l->plan->problem;
    char wanted[MX_PROBLEM_TEXT_BYTES], given[MX_PROBLEM_TEXT_BYTES];
    own.x = planned.x;
    own.y = planned.y;
    own.flags = planned.flags | (own.flags & MXJIT_PROBLEM_WEIGHT_ON_INPUT);
    own.top_k = own.op == planned.op ? planned.top_k : own.top_k;
    mx_problem_describe(&own, wanted);
    mx_problem_describe(&planned, given);
    if (strcmp(wanted, given) != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "'%s' needs a plan of (%s), not of (%s)",
                       l->layer.name, wanted, given);
    return MXJIT_OK;
}

static term reserve(loader *l, int64_t each) {
    term reserved = {l->float_count, each};
    l->float_count += mx_round_up(l->experts * each, ALIGNMENT / sizeof(float));
    return reserved;
}

static mxjit_status allocate(loader *l) {
    const mxjit_problem *whole = &l->plan->problem;
    l->experts = whole->groups;
    for (int i = 0; i < mx_traits_of(whole->op)->products; i++) {
        product *p = &l->products[i];
        p->problem = mx_product_of(whole, i);
        int64_t rows = mx_weight_rows(&p->problem);
        size_t elements = (size_t)(l->experts * rows * p->problem.k);
        p->global_scale = reserve(l, mx_global_scale_count(&p->problem));
        p->bias = reserve(l, whole->bias ? rows : 0);
        p->x_global_scale = reserve(l, mx_format_has_global_scale(mx_format_of(whole->acts)));
        MX_TRY(mxjit_alloc(l->plan->device, elements * (size_t)mxjit_type_bits(whole->weights) / 8,
                           &p->codes));
        MX_TRY(mxjit_alloc(l->plan->device, elements / (size_t)whole->block, &p->scales));
    }
    l->floats = calloc((size_t)l->float_count + 1, sizeof(float));
    return l->floats ? MXJIT_OK : MX_OUT_OF_MEMORY();
}

/* Makes `rows` rows of `width` bytes the dense rows from `first` on. */
static mxjit_status upload_rows(mxjit_device *device, char *to, int64_t first, const char *from,
                                int64_t stride, int64_t rows, int64_t width) {
    size_t bytes = (size_t)(rows * width);
    if (stride == width)
        return mxjit_upload(device, to + first * width, from, bytes);
    char *dense = malloc(bytes);
    if (!dense)
        return MX_OUT_OF_MEMORY();
    for (int64_t row = 0; row < rows; row++)
        memcpy(dense + row * width, from + row * stride, (size_t)width);
    mxjit_status status = mxjit_upload(device, to + first * width, dense, bytes);
    free(dense);
    return status;
}

static float *floats_of(const loader *l, term t, int expert) {
    return l->floats + t.first + expert * t.each;
}

/* The scale decides which values x is rounded to, so no factor on y can make up for another. */
static mxjit_status place_x_scale(const loader *l, const mxjit_stored_matrix *matrix,
                                  float *shared) {
    if (matrix->row > 0 && *shared != matrix->x_global_scale &&
        !(l->layer.checkpoint->options.flags & MXJIT_CHECKPOINT_SHARE_X_SCALE))
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "the matrices of '%s' round x with unequal global scales (%g and %g), so "
                       "they cannot be fused exactly: run them apart or weight-only, or ask to "
                       "share the largest x scale",
                       l->layer.name, *shared, matrix->x_global_scale);
    *shared = fmaxf(*shared, matrix->x_global_scale);
    return MXJIT_OK;
}

static mxjit_status place_matrix(void *context, const mxjit_stored_matrix *matrix) {
    const loader *l = context;
    const product *p = &l->products[matrix->product];
    int64_t all_rows = mx_weight_rows(&p->problem), end = matrix->row + matrix->rows;
    /* The global scales of a product split its rows evenly, be they one, two or one for each. */
    float *global_scales = floats_of(l, p->global_scale, matrix->expert);
    int64_t each = p->global_scale.each;
    for (int64_t i = matrix->row * each / all_rows; i < end * each / all_rows; i++)
        global_scales[i] = matrix->global_scale;
    if (p->x_global_scale.each)
        MX_TRY(place_x_scale(l, matrix, floats_of(l, p->x_global_scale, matrix->expert)));
    if (matrix->bias)
        MX_TRY(mxjit_host_convert(floats_of(l, p->bias, matrix->expert) + matrix->row, MXJIT_F32,
                                  matrix->bias, matrix->bias_type, (size_t)matrix->rows));
    int64_t first = matrix->expert * all_rows + matrix->row;
    MX_TRY(upload_rows(l->plan->device, p->codes, first, matrix->codes, matrix->codes_stride,
                       matrix->rows, matrix->columns * mxjit_type_bits(p->problem.weights) / 8));
    return upload_rows(l->plan->device, p->scales, first, matrix->scales, matrix->scales_stride,
                       matrix->rows, matrix->columns / p->problem.block);
}

static mxjit_expert_terms terms_of(const product *p, const float *floats) {
    return (mxjit_expert_terms){
        .global_scale = p->global_scale.each ? floats + p->global_scale.first : NULL,
        .bias = p->bias.each ? floats + p->bias.first : NULL,
        .x_global_scale = p->x_global_scale.each ? floats + p->x_global_scale.first : NULL};
}

static mxjit_status repack(loader *l, mxjit_layer *loaded) {
    mxjit_device *device = l->plan->device;
    size_t packed_bytes = (size_t)mx_round_up((int64_t)mxjit_packed_bytes(l->plan), ALIGNMENT);
    size_t float_bytes = (size_t)l->float_count * sizeof(float);
    MX_TRY(mxjit_alloc(device, packed_bytes + float_bytes, (void **)&l->memory));
    float *floats = (float *)(l->memory + packed_bytes);
    if (float_bytes > 0)
        MX_TRY(mxjit_upload(device, floats, l->floats, float_bytes));
    mxjit_layer layer = {.memory = l->memory,
                         .terms = terms_of(&l->products[0], floats),
                         .w2_terms = terms_of(&l->products[1], floats)};
    mxjit_repack_args args = {.size = sizeof args,
                              .codes = l->products[0].codes,
                              .scales = l->products[0].scales,
                              .w2_codes = l->products[1].codes,
                              .w2_scales = l->products[1].scales,
                              .packed = l->memory,
                              .packed_bytes = packed_bytes};
    MX_TRY(mxjit_repack(l->plan, &args, &layer.weights));
    MX_TRY(mxjit_synchronize(device, NULL));
    return MX_SIZED_WRITE(mxjit_layer, loaded, &layer);
}

static mxjit_status load(loader *l, mxjit_layer *loaded) {
    MX_TRY(check_plan(l));
    MX_TRY(allocate(l));
    MX_TRY(mx_layer_visit(&l->layer, place_matrix, l));
    return repack(l, loaded);
}

mxjit_status mxjit_checkpoint_load(const mxjit_checkpoint *checkpoint, const char *layer,
                                   const mxjit_plan *plan, mxjit_layer *loaded) {
    MX_TRY(mx_check_given("the plan", plan));
    MX_TRY(MX_SIZED_WRITE(mxjit_layer, loaded, &(mxjit_layer){0}));
    loader l = {.plan = plan};
    MX_TRY(mx_layer_describe(checkpoint, layer, &l.layer));
    mxjit_status status = load(&l, loaded);
    for (int i = 0; i < MX_MAX_PRODUCTS; i++) {
        mxjit_free(plan->device, l.products[i].codes);
        mxjit_free(plan->device, l.products[i].scales);
    }
    if (status != MXJIT_OK)
        mxjit_free(plan->device, l.memory);
    free(l.floats);
    return status;
}
