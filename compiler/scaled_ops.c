#include "compiler/scaled_ops.h"

bool mx_multiplies_codes(const mx_device_facts *device, const mxjit_problem *problem) {
    const mx_target *target = NULL;
    return mx_target_find(device->target, &target) == MXJIT_OK && mx_packs_codes(target, problem);
}

/* The weights lie alike for every format of x. */
mx_orders mx_scaled_repack(const mxjit_problem *problem) {
    mx_order order = mx_order_repack(problem);
    order.role = "repack_scaled";
    order.emit = mx_emit_repack_scaled;
    order.problem.acts = problem->weights;
    order.problem.acts_block = problem->block;
    return (mx_orders){.count = 1, .orders = {order}};
}

mx_orders mx_scaled_route(const mx_device_facts *device, const mxjit_problem *problem,
                          const mx_config *config) {
    /* If this fails, so will the product's order, and say why. */
    mx_blueprint blueprint;
    (void)mx_blueprint_start(device, problem, &blueprint);
    const mx_packing *x = &blueprint.x_packing;
    int64_t panel_bytes = (int64_t)x->chunks * x->chunk_bytes;

    mx_order product = mx_order_product("gemm", problem, config);
    mx_amount region = mx_reserve(
        &product.bindings, (mx_amount){.fixed = panel_bytes, .per_m = panel_bytes / x->panel_rows});
    mx_order pack = {.role = "pack_x",
                     .emit = mx_emit_pack_x,
                     .problem = *problem,
                     .bindings = product.bindings};
    mx_bind(&pack.bindings, MX_IN_Y, MX_IN_WORKSPACE, region);
    mx_bind_number(&pack.bindings, MX_IN_COLUMNS, (mx_amount){.fixed = problem->k});
    mx_bind_number(&pack.bindings, MX_IN_SPAN_COLUMNS,
                   (mx_amount){.fixed = (int64_t)x->chunks * x->chunk_k});
    mx_bind(&product.bindings, MX_IN_X, MX_IN_WORKSPACE, region);
    return (mx_orders){.count = 2, .orders = {pack, product}, .main = 1};
}
