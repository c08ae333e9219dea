#include "tests/ops/layer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define ASSERT_WORKS(l, call)                                                                      \
    do {                                                                                           \
        if ((call) != MXJIT_OK) {                                                                  \
            const char *why = test_format("%s", mxjit_last_error());                               \
            ck_abort_msg("%s\n    %s", why, layer_describe(l));                                    \
        }                                                                                          \
    } while (0)

const char *layer_describe(const layer *l) {
    const mxjit_problem *p = &l->spec.problem;
    return test_format("--seed %" PRIu64 ": op %d, %s/%d, x %s, acts %d, y %s, bias %d, global "
                       "scale %d, %d groups, top %d, activation %d, gate %d, M %" PRId64
                       ", N %" PRId64 ", K %" PRId64 ", flags 0x%x, %d compute units, %s",
                       test_options.seed, p->op, mxjit_type_name(p->weights), p->block,
                       mxjit_type_name(p->x), p->acts, mxjit_type_name(p->y), p->bias,
                       p->global_scale, p->groups, p->top_k, p->activation, p->gate, l->spec.m,
                       p->n, p->k, p->flags, l->spec.compute_units,
                       l->spec.config ? l->spec.config : "the built-in schedule");
}

static bool is_batched(const layer *l) {
    return l->spec.problem.op == MXJIT_BMM || l->spec.problem.op == MXJIT_MASKED;
}

static buffer matrix(const layer *l, int element_bytes, buffer_shape shape) {
    shape.after = l->spec.exact_sizes ? 0 : 4096;
    return buffer_create(l->device, element_bytes, shape);
}

static buffer words(const layer *l, int64_t count) {
    return matrix(l, 4, (buffer_shape){.rows = 1, .width = count});
}

static buffer factors(layer *l, int64_t count, float middle) {
    buffer b = words(l, count);
    for (int64_t i = 0; i < count; i++)
        ((float *)b.host)[i] = middle * exp2f(dice_normal(&l->dice) / 2);
    return b;
}

/* The weights are small enough for the sums to land where activations bend. */
static void open_product(layer *l, int index) {
    const mxjit_problem *p = &l->spec.problem;
    int64_t rows = index ? p->k : mx_weight_rows(p);
    int64_t k = index ? p->n : p->k;
    int64_t sets = p->op == MXJIT_BMM ? 1 : p->groups;
    const int64_t global_scales[] = {0, 1, rows, index ? 1 : 2};
    layer_weights *w = &l->products[index];
    buffer_shape codes = {p->groups * rows, k * mxjit_type_bits(p->weights) / 8,
                          .gap = index ? 0 : l->spec.codes_gap};
    buffer_shape scales = {p->groups * rows, k / p->block, .gap = index ? 0 : l->spec.scales_gap};
    w->codes = matrix(l, 1, codes);
    w->scales = matrix(l, 1, scales);
    draw_weights(&l->dice, p, -2, &w->codes, &w->scales);
    w->global_scale = factors(l, sets * global_scales[p->global_scale], 1);
    w->x_global_scale = factors(l, p->acts == MXJIT_NVFP4 ? sets : 0, 0.004F);
    w->bias = matrix(l, mxjit_type_bits(p->bias) / 8,
                     (buffer_shape){.rows = p->bias != MXJIT_NONE, .width = sets * rows});
    draw_floats(&l->dice, &w->bias, p->bias);
}

layer layer_open(product_spec spec) {
    return layer_open_on(shared_device(spec.compute_units), spec);
}

layer layer_open_on(mxjit_device *device, product_spec spec) {
    layer l = {.spec = with_defaults(spec), .dice = {test_seed()}};
    mxjit_problem *p = &l.spec.problem;
    if (p->op == MXJIT_MOE && !p->activation)
        p->activation = MXJIT_ACTIVATION_SILU;
    l.device = device;
    ASSERT_WORKS(&l, plan_spec(l.device, spec, &l.plan));
    for (int i = 0; i < (p->op == MXJIT_MOE ? 2 : 1); i++)
        open_product(&l, i);

    int64_t rows = spec.m * (is_batched(&l) ? p->groups : 1);
    l.x = matrix(&l, 2, (buffer_shape){rows, p->k, spec.x_gap, .before = spec.x_offset});
    l.y = matrix(&l, mxjit_type_bits(p->y) / 8,
                 (buffer_shape){rows, mx_y_columns(p), spec.y_gap, .before = spec.y_offset});
    draw_floats(&l.dice, &l.x, p->x);
    l.y_scale = factors(&l, (p->flags & MXJIT_PROBLEM_Y_SCALE) != 0, 3);
    l.counts = words(&l, p->op == MXJIT_GROUPED || p->op == MXJIT_MASKED ? p->groups : 0);
    if (l.counts.host)
        memset(l.counts.host, 0, 4 * (size_t)p->groups);
    l.topk_ids = words(&l, spec.m * p->top_k);
    l.topk_weights = factors(&l, spec.m * p->top_k, 0.5F);
    layer_draw_routing(&l);
    l.packed = matrix(&l, 1, (buffer_shape){1, .width = (int64_t)mxjit_packed_bytes(l.plan)});
    l.workspace =
        matrix(&l, 1, (buffer_shape){1, .width = (int64_t)mxjit_workspace_bytes(l.plan, spec.m)});
    return l;
}

static void for_each_buffer(layer *l, void (*act)(buffer *)) {
    buffer *own[] = {&l->x,          &l->y,        &l->y_scale,
                     &l->counts,     &l->topk_ids, &l->topk_weights,
                     &l->expert_map, &l->workspace};
    for (int i = 0; i < MX_COUNT(own); i++)
        act(own[i]);
    for (layer_weights *w = l->products; w < l->products + MX_MAX_PRODUCTS; w++) {
        buffer *its[] = {&w->codes, &w->scales, &w->global_scale, &w->bias, &w->x_global_scale};
        for (int i = 0; i < MX_COUNT(its); i++)
            act(its[i]);
    }
}

void layer_close(layer *l) {
    for_each_buffer(l, buffer_destroy);
    buffer_destroy(&l->packed);
    mxjit_plan_destroy(l->plan);
}

void layer_set(buffer *b, const void *dense) {
    size_t row_bytes = (size_t)(b->width * b->element_bytes);
    for (int64_t row = 0; row < b->rows; row++)
        memcpy(buffer_at(b, row, 0), (const char *)dense + row * row_bytes, row_bytes);
}

void layer_set_expert_map(layer *l, const int32_t *map, int count) {
    l->expert_map = words(l, count);
    layer_set(&l->expert_map, map);
}

void layer_draw_routing(layer *l) {
    int ids = l->expert_map.host ? (int)l->expert_map.width : l->spec.problem.groups;
    for (int64_t i = 0; i < l->topk_ids.width; i++)
        ((int32_t *)l->topk_ids.host)[i] = dice_between(&l->dice, 0, ids - 1);
}

static void upload(buffer *b) {
    buffer_upload(b);
}

void layer_upload(layer *l) {
    buffer_fill(&l->y, POISON);
    buffer_fill(&l->workspace, POISON);
    for_each_buffer(l, upload);
}

void layer_repack(layer *l) {
    const layer_weights *w = l->products;
    mxjit_repack_args args = {.size = sizeof args,
                              .stream = l->stream,
                              .codes = w[0].codes.device,
                              .codes_stride = w[0].codes.stride,
                              .scales = w[0].scales.device,
                              .scales_stride = w[0].scales.stride,
                              .w2_codes = w[1].codes.device,
                              .w2_scales = w[1].scales.device,
                              .packed = l->packed.device,
                              .packed_bytes = l->packed.width};
    ASSERT_WORKS(l, mxjit_repack(l->plan, &args, &l->weights));
}

static int64_t row_stride(const layer *l, const buffer *b) {
    return l->token_major ? b->stride * l->spec.problem.groups : b->stride;
}

static int64_t group_stride(const layer *l, const buffer *b) {
    return l->token_major ? b->stride : 0;
}

static mxjit_expert_terms terms_of(const layer_weights *w) {
    return (mxjit_expert_terms){(const float *)w->global_scale.device, w->bias.device,
                                (const float *)w->x_global_scale.device};
}

#define COMMON_ARGUMENTS(type, l)                                                                  \
    .size = sizeof(type), .stream = (l)->stream, .m = (l)->spec.m, .x = (l)->x.device,             \
    .x_stride = row_stride(l, &(l)->x), .weights = (l)->weights, .y = (l)->y.device,               \
    .y_stride = row_stride(l, &(l)->y), .workspace = (l)->workspace.device,                        \
    .workspace_bytes = (l)->workspace.width, .flags = (l)->spec.launch_flags

mxjit_bmm_args layer_bmm_args(const layer *l) {
    mxjit_expert_terms terms = terms_of(l->products);
    return (mxjit_bmm_args){COMMON_ARGUMENTS(mxjit_bmm_args, l),
                            .x_batch_stride = group_stride(l, &l->x),
                            .y_batch_stride = group_stride(l, &l->y),
                            .global_scale = terms.global_scale,
                            .bias = terms.bias,
                            .x_global_scale = terms.x_global_scale,
                            .y_scale = (const float *)l->y_scale.device};
}

mxjit_moe_args layer_moe_args(const layer *l) {
    return (mxjit_moe_args){COMMON_ARGUMENTS(mxjit_moe_args, l),
                            .topk_ids = (const int32_t *)l->topk_ids.device,
                            .topk_weights = (const float *)l->topk_weights.device,
                            .expert_map = (const int32_t *)l->expert_map.device,
                            .expert_map_count = l->expert_map.width,
                            .w13 = terms_of(&l->products[0]),
                            .w2 = terms_of(&l->products[1])};
}

mxjit_grouped_args layer_grouped_args(const layer *l) {
    return (mxjit_grouped_args){
        COMMON_ARGUMENTS(mxjit_grouped_args, l), .x_group_stride = group_stride(l, &l->x),
        .y_group_stride = group_stride(l, &l->y), .counts = (const int32_t *)l->counts.device,
        .terms = terms_of(l->products)};
}

mxjit_check_args layer_check_args(const layer *l) {
    const layer_weights *w = l->products;
    return (mxjit_check_args){.size = sizeof(mxjit_check_args),
                              .m = l->spec.m,
                              .x = l->x.host,
                              .x_stride = row_stride(l, &l->x),
                              .x_group_stride = group_stride(l, &l->x),
                              .codes = w[0].codes.host,
                              .codes_stride = w[0].codes.stride,
                              .scales = w[0].scales.host,
                              .scales_stride = w[0].scales.stride,
                              .global_scale = (const float *)w[0].global_scale.host,
                              .bias = w[0].bias.host,
                              .x_global_scale = (const float *)w[0].x_global_scale.host,
                              .y = l->y.host,
                              .y_stride = row_stride(l, &l->y),
                              .y_group_stride = group_stride(l, &l->y),
                              .y_scale = (const float *)l->y_scale.host,
                              .counts = (const int32_t *)l->counts.host,
                              .topk_ids = (const int32_t *)l->topk_ids.host,
                              .topk_weights = (const float *)l->topk_weights.host,
                              .expert_map = (const int32_t *)l->expert_map.host,
                              .expert_map_count = l->expert_map.width,
                              .w2_codes = w[1].codes.host,
                              .w2_scales = w[1].scales.host,
                              .w2_global_scale = (const float *)w[1].global_scale.host,
                              .w2_bias = w[1].bias.host,
                              .w2_x_global_scale = (const float *)w[1].x_global_scale.host};
}

void layer_launch(const layer *l) {
    mxjit_bmm_args bmm = layer_bmm_args(l);
    mxjit_moe_args moe = layer_moe_args(l);
    mxjit_grouped_args grouped = layer_grouped_args(l);
    switch (l->spec.problem.op) {
    case MXJIT_BMM: ASSERT_WORKS(l, mxjit_bmm(l->plan, &bmm)); break;
    case MXJIT_MOE: ASSERT_WORKS(l, mxjit_moe(l->plan, &moe)); break;
    default: ASSERT_WORKS(l, mxjit_grouped(l->plan, &grouped));
    }
}

/* Whether a row of y's buffer lies within the counts. */
static bool is_counted(const layer *l, int64_t row) {
    const int32_t *counts = (const int32_t *)l->counts.host;
    int64_t groups = l->spec.problem.groups;
    if (is_batched(l))
        return l->token_major ? row / groups < counts[row % groups]
                              : row % l->spec.m < counts[row / l->spec.m];
    for (int i = 0; i < groups; i++)
        row -= mx_max(counts[i], 0);
    return row < 0;
}

static bool only_counted_rows_were_written(const layer *l) {
    for (int64_t row = 0; l->counts.host && row < l->y.rows; row++)
        for (int64_t i = is_counted(l, row) ? 0 : l->y.width * l->y.element_bytes; i-- > 0;)
            if (buffer_at(&l->y, row, 0)[i] != POISON)
                return false;
    return buffer_is_poison_outside(&l->y, l->y.rows);
}

uint64_t layer_verify(layer *l) {
    ASSERT_WORKS(l, mxjit_synchronize(l->device, l->stream));
    buffer_download(&l->y);
    buffer_download(&l->workspace);
    if (!only_counted_rows_were_written(l) || !buffer_is_poison_outside(&l->workspace, 1))
        ck_abort_msg("a write went astray\n    %s", layer_describe(l));
    mxjit_check_args args = layer_check_args(l);
    ASSERT_WORKS(l, mxjit_host_check(&l->spec.problem, &args, NULL));
    return buffer_digest(&l->y, l->y.rows);
}

uint64_t layer_run(layer *l) {
    layer_upload(l);
    layer_repack(l);
    layer_launch(l);
    return layer_verify(l);
}
