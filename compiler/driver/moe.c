#include "compiler/driver/moe.h"

#include "runtime/base/arithmetic.h"
#include "runtime/problem/groups.h"

static void turn_to_w2(mx_chain *chain) {
    static const mx_input pairs[][2] = {
        {MX_IN_CODES, MX_IN_W2_CODES},
        {MX_IN_SCALES, MX_IN_W2_SCALES},
        {MX_IN_GLOBAL_SCALE, MX_IN_W2_GLOBAL_SCALE},
        {MX_IN_BIAS, MX_IN_W2_BIAS},
        {MX_IN_X_GLOBAL_SCALE, MX_IN_W2_X_GLOBAL_SCALE},
    };
    mx_bindings *bindings = &chain->bindings;
    for (int i = 0; i < MX_COUNT(pairs); i++)
        mx_bind(bindings, pairs[i][0], pairs[i][1], (mx_amount){0});
    bindings->inputs[MX_IN_TILE_LIST] = bindings->inputs[MX_IN_W2_TILE_LIST];

    /* If this fails, so will the first product's kernel, and say why. */
    mx_blueprint w13;
    (void)mx_blueprint_start(chain->device, chain->problem, &w13);
    mx_bind(bindings, MX_IN_PACKED, MX_IN_PACKED, (mx_amount){.fixed = w13.packing.bytes});
}

void mx_add_moe_repack(mx_chain *chain) {
    mx_chain_repack(chain, chain->problem);
    turn_to_w2(chain);
    mxjit_problem w2 = mx_product_of(chain->problem, 1);
    int64_t code_bytes = w2.k * mxjit_type_bits(w2.weights) / 8;
    int64_t scale_bytes = w2.k / w2.block;
    mx_chain_bind_number(chain, MX_IN_CODES_STRIDE, code_bytes);
    mx_chain_bind_number(chain, MX_IN_CODES_GROUP_STRIDE, code_bytes * w2.n);
    mx_chain_bind_number(chain, MX_IN_SCALES_STRIDE, scale_bytes);
    mx_chain_bind_number(chain, MX_IN_SCALES_GROUP_STRIDE, scale_bytes * w2.n);
    mx_chain_repack(chain, &w2);
}

void mx_add_moe_unpack(mx_chain *chain) {
    mx_chain_unpack(chain, chain->problem);
    turn_to_w2(chain);
    mxjit_problem w2 = mx_product_of(chain->problem, 1);
    mx_chain_unpack(chain, &w2);
}

/* M counts the caller's tokens, unless a step has it count their pairs. */
static void count_pairs(mx_chain *chain) {
    mx_bind_number(&chain->bindings, MX_IN_M, (mx_amount){.per_m = chain->problem->top_k});
}

static void count_tokens(mx_chain *chain) {
    mx_chain_unbind(chain, MX_IN_M);
}

/* By the time that a product runs, staging has applied any router's weight to its x. */
static mxjit_problem product_of(const mx_chain *chain, int index) {
    mxjit_problem product = mx_product_of(chain->problem, index);
    product.flags &= ~(uint32_t)MXJIT_PROBLEM_WEIGHT_ON_INPUT;
    return product;
}

static bool can_read_x_in_place(const mxjit_problem *layer) {
    return !mx_converts_x(layer) &&
           !(layer->flags & (MXJIT_PROBLEM_WEIGHT_ON_INPUT | MXJIT_PROBLEM_UNALIGNED));
}

static void add_sort(mx_chain *chain, const mx_config configs[]) {
    mx_chain_bind_tile_list(chain, MX_IN_TILE_LIST);
    mx_chain_bind_tile_list(chain, MX_IN_W2_TILE_LIST);
    mx_chain_bind_rows(chain, MX_IN_SORTED_PAIRS, 4);
    mx_chain_bind_rows(chain, MX_IN_PAIR_ROWS, 4);
    mx_chain_bind_number(chain, MX_IN_TILE_TOKENS, configs[0].tile_m);
    mx_chain_bind_number(chain, MX_IN_W2_TILE_TOKENS, configs[1].tile_m);
    mx_chain_add(
        chain, (mx_kernel_spec){.role = "sort", .emit = mx_emit_sort, .problem = *chain->problem});
    mx_chain_unbind(chain, MX_IN_TILE_TOKENS);
    mx_chain_unbind(chain, MX_IN_W2_TILE_TOKENS);
    chain->awaits_routing = true;
}

/* Returns where the first product then finds x: by token if it can gather, which takes threads,
 * and otherwise in a row for each pair. */
static mx_placement prepare_x(mx_chain *chain, const mx_config *config) {
    const mxjit_problem *layer = chain->problem;
    bool can_gather = config->loop == MX_LOOP_DIRECT || config->loader == MX_LOADER_THREADS;
    if (can_gather && can_read_x_in_place(layer))
        return MX_PLACE_GATHERED;
    if (can_gather && layer->flags & MXJIT_PROBLEM_FP8 &&
        !(layer->flags & MXJIT_PROBLEM_WEIGHT_ON_INPUT)) {
        count_tokens(chain);
        mx_chain_stage(chain, layer, MX_PLACE_DENSE, config);
        count_pairs(chain);
        return MX_PLACE_GATHERED;
    }
    mx_chain_stage(chain, layer, MX_PLACE_GATHERED, config);
    return MX_PLACE_GROUPED;
}

static void add_sorted_layer(mx_chain *chain, const mx_config configs[]) {
    mxjit_problem w13 = product_of(chain, 0);
    mxjit_problem w2 = product_of(chain, 1);
    add_sort(chain, configs);
    mx_placement rows = prepare_x(chain, &configs[0]);
    chain->main = chain->count;
    mx_chain_product(chain, "moe_w13", &w13, rows, &configs[0], false);
    turn_to_w2(chain);
    if (mx_converts_x(&w2))
        mx_chain_stage(chain, &w2, MX_PLACE_GROUPED, &configs[1]);
    mx_chain_product(chain, "moe_w2", &w2, MX_PLACE_GROUPED, &configs[1], false);
    count_tokens(chain);
    mx_chain_add(
        chain,
        (mx_kernel_spec){.role = "combine", .emit = mx_emit_combine, .problem = *chain->problem});
}

static void add_unsorted_layer(mx_chain *chain, const mx_config configs[]) {
    mxjit_problem w13 = product_of(chain, 0);
    mxjit_problem w2 = product_of(chain, 1);
    chain->awaits_routing = true;
    mx_chain_product(chain, "moe_w13", &w13, MX_PLACE_UNSORTED, &configs[0], false);
    turn_to_w2(chain);
    count_tokens(chain);
    w2.y = chain->problem->y;
    mx_chain_add(chain, (mx_kernel_spec){.role = "moe_w2_combine",
                                         .emit = mx_emit_combining_product,
                                         .problem = w2,
                                         .placement = MX_PLACE_BY_PAIR,
                                         .config = &configs[1]});
}

void mx_add_moe_layer(mx_chain *chain, const mx_config configs[]) {
    count_pairs(chain);
    if (configs[0].sort || configs[1].sort || !can_read_x_in_place(chain->problem))
        add_sorted_layer(chain, configs);
    else
        add_unsorted_layer(chain, configs);
}
