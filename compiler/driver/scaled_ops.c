#include "compiler/driver/scaled_ops.h"

#include "runtime/base/arithmetic.h"

static const mx_mma *instruction_for(const mx_device_facts *device, const mxjit_problem *problem) {
    const mx_target *target = NULL;
    bool is_known = mx_target_find(device->target, &target) == MXJIT_OK;
    return is_known ? mx_scaled_instruction(target, problem) : NULL;
}

bool mx_multiplies_codes(const mx_device_facts *device, const mxjit_problem *problem) {
    return instruction_for(device, problem) != NULL;
}

/* The weights lie alike for all the formats of x that one instruction takes. */
void mx_repack_as_codes(const mx_device_facts *device, const mxjit_problem *problem,
                        mx_kernel_spec *repack) {
    repack->role = "repack_scaled";
    repack->emit = mx_emit_repack_scaled;
    repack->problem.acts = problem->weights;
    repack->problem.acts_block = problem->block;
    if (instruction_for(device, &repack->problem) != instruction_for(device, problem))
        repack->problem.acts = MXJIT_MXFP8_E4M3; /* or any other that is as wide as can be */
}

/* Each group may end in a partial tile. */
mx_amount mx_packed_x_bytes(const mx_device_facts *device, const mxjit_problem *product,
                            const mx_config *config, int64_t rows_per_m) {
    /* If this fails, so will the product's kernel, and say why. */
    mx_blueprint blueprint;
    (void)mx_blueprint_start(device, product, &blueprint);
    mx_packing x = mx_packing_of_x(&blueprint.packing, product, config->tile_m);
    int64_t tile_bytes = (int64_t)x.chunks * x.chunk_bytes;
    return (mx_amount){.fixed = tile_bytes * mx_max(product->groups, 1),
                       .per_m = mx_ceil_div(tile_bytes, config->tile_m) * rows_per_m};
}

mx_chain mx_scaled_chain(const mx_device_facts *device, const mxjit_problem *problem,
                         const mx_config *config) {
    mx_kernel_spec product = mx_product_spec("gemm", problem, config);
    mx_amount region = mx_reserve(&product.bindings, mx_packed_x_bytes(device, problem, config, 1));
    mx_kernel_spec pack = {.role = "pack_x",
                           .emit = mx_emit_pack_x,
                           .problem = *problem,
                           .bindings = product.bindings};
    pack.problem.quantize_flags |= MXJIT_QUANTIZE_AS_ACTS;
    mx_bind(&pack.bindings, MX_IN_Y, MX_IN_WORKSPACE, region);
    mx_bind_number(&pack.bindings, MX_IN_COLUMNS, (mx_amount){.fixed = problem->k});
    mx_bind_number(&pack.bindings, MX_IN_TILE_TOKENS, (mx_amount){.fixed = config->tile_m});
    mx_bind(&product.bindings, MX_IN_X, MX_IN_WORKSPACE, region);
    /* The first step admits the product only once nothing can be writing the weights. */
    mx_bind_number(&product.bindings, MX_IN_CONSTANT_WEIGHTS, (mx_amount){.fixed = 1});
    return (mx_chain){.count = 2, .kernels = {pack, product}, .main = 1};
}
