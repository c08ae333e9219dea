#include "compiler/driver/group_ops.h"

#include "compiler/driver/scaled_ops.h"
#include "runtime/base/arithmetic.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/groups.h"
#include "templates/common/placement.h"

/* A chain in the making. Each gets the bindings as they stand when it is placed. */
typedef struct {
    const mx_device_facts *device;
    const mxjit_problem *problem;
    mx_bindings bindings;
    mx_chain chain;
} builder;

static mx_amount fixed(int64_t number) {
    return (mx_amount){.fixed = number};
}

static mx_amount for_each_row(const builder *c, int64_t number) {
    return (mx_amount){.per_m = number * mx_rows_per_m(c->problem)};
}

static void place(builder *c, mx_kernel_spec spec) {
    spec.bindings = c->bindings;
    c->chain.kernels[c->chain.count++] = spec;
}

/* Every kernel's own workspace lies beyond all the regions, those of later steps too. */
static mx_chain finish(builder *c) {
    for (int i = 0; i < c->chain.count; i++)
        c->chain.kernels[i].bindings.reserved = c->bindings.reserved;
    return c->chain;
}

static void bind_region(builder *c, mx_input input, mx_amount bytes) {
    mx_bind(&c->bindings, input, MX_IN_WORKSPACE, mx_reserve(&c->bindings, bytes));
}

/* Room for the smallest tiles, so that the regions lie alike under every configuration, and
 * buckets can share their kernels. */
static void bind_tile_list(builder *c, mx_input list) {
    enum { SMALLEST_TILE = 8 };
    mx_amount bytes = for_each_row(c, MX_LISTED_TILE_BYTES / SMALLEST_TILE);
    bytes.fixed = (int64_t)(c->problem->groups + 1) * MX_LISTED_TILE_BYTES;
    bind_region(c, list, bytes);
}

/* Dense rows in the workspace become y. */
static void write_to_workspace(builder *c, mxjit_type type, int64_t width) {
    int64_t row_bytes = width * mxjit_type_bits(type) / 8;
    bind_region(c, MX_IN_Y, for_each_row(c, row_bytes));
    mx_bind_number(&c->bindings, MX_IN_Y_STRIDE, fixed(row_bytes));
    mx_bind_number(&c->bindings, MX_IN_Y_GROUP_STRIDE, (mx_amount){.per_m = row_bytes});
}

/* What the last step wrote becomes x, and y is the caller's again. */
static void read_what_was_written(builder *c) {
    static const mx_input x[] = {MX_IN_X, MX_IN_X_STRIDE, MX_IN_X_GROUP_STRIDE};
    static const mx_input y[] = {MX_IN_Y, MX_IN_Y_STRIDE, MX_IN_Y_GROUP_STRIDE};
    for (int i = 0; i < MX_COUNT(x); i++) {
        c->bindings.inputs[x[i]] = c->bindings.inputs[y[i]];
        c->bindings.inputs[y[i]] = (mx_binding){0};
    }
}

static void stage(builder *c, const mxjit_problem *product, const mx_config *config) {
    mxjit_problem staging = *product;
    staging.y = mx_compute_type(product);
    if (mx_multiplies_codes(c->device, product))
        bind_region(c, MX_IN_Y,
                    mx_packed_x_bytes(c->device, product, config, mx_rows_per_m(c->problem)));
    else
        write_to_workspace(c, staging.y, staging.k);
    mx_bind_number(&c->bindings, MX_IN_TILE_TOKENS, fixed(config->tile_m));
    place(c, (mx_kernel_spec){.role = "stage", .emit = mx_emit_staging, .problem = staging});
    c->bindings.inputs[MX_IN_TILE_TOKENS] = (mx_binding){0};
    read_what_was_written(c);
}

/* No block knows which weights it needs before the routing is done. So the step after that waits
 * before anything, and for the rest the weights and the tile lists are as good as constant. */
static void mark_constant_weights(builder *c) {
    for (int i = 0; i < c->chain.count; i++)
        mx_bind_number(&c->chain.kernels[i].bindings, MX_IN_CONSTANT_WEIGHTS, fixed(i != 1));
}

static void list_tiles(builder *c, const mx_config *config) {
    bind_tile_list(c, MX_IN_TILE_LIST);
    mx_bind_number(&c->bindings, MX_IN_TILE_TOKENS, fixed(config->tile_m));
    place(c, (mx_kernel_spec){.role = "list", .emit = mx_emit_tile_list, .problem = *c->problem});
}

mx_chain mx_grouped_chain(const mx_device_facts *device, const mxjit_problem *problem,
                          const mx_config configs[]) {
    const mx_op_traits *op = mx_traits_of(problem->op);
    builder c = {.device = device, .problem = problem};
    if (op->has_experts)
        list_tiles(&c, configs);
    if (problem->acts)
        stage(&c, problem, configs);
    c.chain.main = c.chain.count;
    place(&c, mx_product_spec(op->name, problem, configs));
    if (op->has_experts)
        mark_constant_weights(&c);
    return finish(&c);
}

/* ---- The MoE layer -------------------------------------------------------------------------- */

/* A product of the layer, once its rows stand sorted in the workspace. */
static mxjit_problem on_sorted_rows(mxjit_problem product) {
    product.op = MXJIT_GROUPED;
    product.top_k = 0;
    product.flags &= ~(uint32_t)(MXJIT_PROBLEM_WEIGHT_ON_INPUT | MXJIT_PROBLEM_UNALIGNED);
    return product;
}

static void turn_to_w2(builder *c) {
    static const mx_input pairs[][2] = {
        {MX_IN_CODES, MX_IN_W2_CODES},
        {MX_IN_SCALES, MX_IN_W2_SCALES},
        {MX_IN_GLOBAL_SCALE, MX_IN_W2_GLOBAL_SCALE},
        {MX_IN_BIAS, MX_IN_W2_BIAS},
        {MX_IN_X_GLOBAL_SCALE, MX_IN_W2_X_GLOBAL_SCALE},
    };
    for (int i = 0; i < MX_COUNT(pairs); i++)
        mx_bind(&c->bindings, pairs[i][0], pairs[i][1], fixed(0));
    c->bindings.inputs[MX_IN_TILE_LIST] = c->bindings.inputs[MX_IN_W2_TILE_LIST];

    /* If this fails, so will the first product's kernel, and say why. */
    mx_blueprint w13;
    (void)mx_blueprint_start(c->device, c->problem, &w13);
    mx_bind(&c->bindings, MX_IN_PACKED, MX_IN_PACKED, fixed(w13.packing.bytes));
}

mx_chain mx_moe_repack(const mx_device_facts *device, const mxjit_problem *problem) {
    builder c = {.device = device, .problem = problem};
    place(&c, mx_repack_spec(device, problem));
    turn_to_w2(&c);
    mxjit_problem w2 = mx_product_of(problem, 1);
    int64_t code_bytes = w2.k * mxjit_type_bits(w2.weights) / 8;
    int64_t scale_bytes = w2.k / w2.block;
    mx_bind_number(&c.bindings, MX_IN_CODES_STRIDE, fixed(code_bytes));
    mx_bind_number(&c.bindings, MX_IN_CODES_GROUP_STRIDE, fixed(code_bytes * w2.n));
    mx_bind_number(&c.bindings, MX_IN_SCALES_STRIDE, fixed(scale_bytes));
    mx_bind_number(&c.bindings, MX_IN_SCALES_GROUP_STRIDE, fixed(scale_bytes * w2.n));
    place(&c, mx_repack_spec(device, &w2));
    return finish(&c);
}

static void sort_pairs(builder *c, const mx_config configs[]) {
    bind_tile_list(c, MX_IN_TILE_LIST);
    bind_tile_list(c, MX_IN_W2_TILE_LIST);
    bind_region(c, MX_IN_SORTED_PAIRS, for_each_row(c, 4));
    bind_region(c, MX_IN_PAIR_ROWS, for_each_row(c, 4));
    mx_bindings regions = c->bindings;
    mx_bind_number(&c->bindings, MX_IN_TILE_TOKENS, fixed(configs[0].tile_m));
    mx_bind_number(&c->bindings, MX_IN_W2_TILE_TOKENS, fixed(configs[1].tile_m));
    place(c, (mx_kernel_spec){.role = "sort", .emit = mx_emit_sort, .problem = *c->problem});
    c->bindings = regions;
}

/* Only threads can gather, and only rows that need nothing done to them. */
static bool gathers_in_product(const mxjit_problem *problem, const mx_config *config) {
    uint32_t needs_staging = MXJIT_PROBLEM_WEIGHT_ON_INPUT | MXJIT_PROBLEM_UNALIGNED;
    return !problem->acts && !(problem->flags & needs_staging) &&
           (config->loop == MX_LOOP_DIRECT || config->loader == MX_LOADER_THREADS);
}

static void multiply(builder *c, const char *role, const mxjit_problem *product,
                     const mx_config *config) {
    write_to_workspace(c, product->y, product->n);
    place(c, mx_product_spec(role, product, config));
    read_what_was_written(c);
}

mx_chain mx_moe_chain(const mx_device_facts *device, const mxjit_problem *problem,
                      const mx_config configs[]) {
    builder c = {.device = device, .problem = problem};
    mx_bind_number(&c.bindings, MX_IN_M, for_each_row(&c, 1));
    sort_pairs(&c, configs);

    mxjit_problem first = mx_product_of(problem, 0);
    if (!gathers_in_product(problem, &configs[0])) {
        stage(&c, problem, &configs[0]);
        first = on_sorted_rows(first);
    }
    c.chain.main = c.chain.count;
    multiply(&c, "moe_w13", &first, &configs[0]);

    turn_to_w2(&c);
    mxjit_problem second = on_sorted_rows(mx_product_of(problem, 1));
    if (problem->acts)
        stage(&c, &second, &configs[1]);
    multiply(&c, "moe_w2", &second, &configs[1]);

    c.bindings.inputs[MX_IN_M] = (mx_binding){0};
    place(&c, (mx_kernel_spec){.role = "combine", .emit = mx_emit_combine, .problem = *problem});
    mark_constant_weights(&c);
    return finish(&c);
}
