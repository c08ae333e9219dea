#include "compiler/planning/blueprint.h"

#include "runtime/base/status.h"
#include "runtime/problem/acts.h"

mxjit_status mx_blueprint_start(const mx_device_facts *device, const mxjit_problem *problem,
                                mx_blueprint *blueprint) {
    static const mx_placement placements[] = {
        [MXJIT_GEMM] = MX_PLACE_DENSE,       [MXJIT_BMM] = MX_PLACE_BATCHED,
        [MXJIT_GROUPED] = MX_PLACE_GROUPED,  [MXJIT_MASKED] = MX_PLACE_MASKED,
        [MXJIT_MOE] = MX_PLACE_GATHERED,     [MXJIT_QUANTIZE] = MX_PLACE_DENSE,
        [MXJIT_DEQUANTIZE] = MX_PLACE_DENSE,
    };
    *blueprint = (mx_blueprint){.problem = *problem, .placement = placements[problem->op]};
    if (problem->segments)
        blueprint->placement = MX_PLACE_SEGMENTED;
    MX_TRY(mx_target_find(device->target, &blueprint->target));
    if (!problem->weights)
        return MXJIT_OK;
    MX_TRY(mx_packing_plan(blueprint->target, problem, &blueprint->stored));
    blueprint->packing = blueprint->stored;
    if (problem->flags & MXJIT_PROBLEM_FP8 && !mx_fp8_by_table(problem))
        return mx_packing_narrow(blueprint->target, &blueprint->stored, &blueprint->packing);
    return MXJIT_OK;
}

void mx_blueprint_keep_layout(mx_blueprint *blueprint) {
    *blueprint = (mx_blueprint){
        .target = blueprint->target, .packing = blueprint->stored, .stored = blueprint->stored};
}
