#include "compiler/planning/legality.h"

#include "compiler/planning/blueprint.h"
#include "runtime/base/status.h"

mx_abilities mx_abilities_of(const mx_device_facts *device, const mxjit_problem *problem) {
    static const mxjit_problem weight_only = {.weights = MXJIT_MXFP4, .block = 32, .x = MXJIT_BF16};
    mx_blueprint b;
    if (mx_blueprint_start(device, problem ? problem : &weight_only, &b) != MXJIT_OK)
        return (mx_abilities){0};
    return (mx_abilities){.has_warpgroup_mma = b.target->has_warpgroup_mma,
                          .has_async_copies = b.target->isa->async_copy != NULL,
                          .has_warp_copies = b.target->has_warp_copies,
                          .has_tma = b.target->has_tma,
                          .has_tensor_memory = b.target->tensor_columns > 0,
                          .multiplies_codes = b.packing.decoder == MX_DECODE_NOTHING,
                          .tile_m_step = b.packing.mma.tokens,
                          .tile_n_step = b.packing.mma.rows,
                          .tile_k_step = b.packing.chunk_k};
}

mxjit_status mx_check_config(const mx_device_facts *device, const mxjit_problem *problem,
                             const mx_config *config, mx_resources *resources) {
    mx_blueprint blueprint;
    MX_TRY(mx_blueprint_start(device, problem, &blueprint));
    MX_TRY(mx_blueprint_configure(device, config, &blueprint));
    *resources = blueprint.resources;
    return MXJIT_OK;
}
