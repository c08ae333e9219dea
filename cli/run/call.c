/* What a call holds, and whether its result is right. */
#include "cli/run/call.h"

#include <stdlib.h>

#include "cli/common/data.h"

int cli_product_count(const mxjit_problem *problem) {
    return problem->op == MXJIT_MOE ? 2 : 1;
}

int64_t cli_call_rows(const cli_call *call) {
    return call->problem.op == MXJIT_BMM ? call->problem.groups * call->m : call->m;
}

cli_extents cli_extents_of(const mxjit_problem *problem, int product) {
    int64_t rows = product ? problem->k : mx_weight_rows(problem);
    int64_t sets = problem->op == MXJIT_MOE ? problem->groups : 1;
    const int64_t global_scales[] = {[MXJIT_GLOBAL_SCALE_TENSOR] = 1,
                                     [MXJIT_GLOBAL_SCALE_COLUMN] = rows,
                                     [MXJIT_GLOBAL_SCALE_HALF] = product ? 1 : 2};
    return (cli_extents){
        .rows = (problem->groups ? problem->groups : 1) * rows,
        .k = product ? problem->n : problem->k,
        .biases = problem->bias ? sets * rows : 0,
        .global_scales = sets * global_scales[problem->global_scale],
        .x_global_scales = problem->acts && cli_has_float_scales(problem->acts) ? sets : 0,
    };
}

cli_call cli_call_from_settings(const cli_problem_settings *settings) {
    return (cli_call){.problem = cli_problem(settings), .m = settings->m};
}

void *cli_call_own(cli_call *call, void *memory) {
    return call->owned[call->owned_count++] = memory;
}

mxjit_status cli_call_check(const cli_call *call, mxjit_check_report *report) {
    const cli_weights *first = &call->products[0], *second = &call->products[1];
    mxjit_check_args args = {.size = sizeof args,
                             .m = call->m,
                             .x = call->x,
                             .codes = first->codes,
                             .scales = first->scales,
                             .global_scale = first->global_scale,
                             .bias = first->bias,
                             .x_global_scale = first->x_global_scale,
                             .y = call->y,
                             .topk_ids = call->topk_ids,
                             .topk_weights = call->topk_weights,
                             .expert_map = call->expert_map,
                             .expert_map_count = call->expert_map_count,
                             .w2_codes = second->codes,
                             .w2_scales = second->scales,
                             .w2_global_scale = second->global_scale,
                             .w2_bias = second->bias,
                             .w2_x_global_scale = second->x_global_scale};
    return mxjit_host_check(&call->problem, &args, report);
}

void cli_call_free(cli_call *call) {
    for (int i = 0; i < call->owned_count; i++)
        free(call->owned[i]);
    mxjit_checkpoint_close(call->checkpoint);
    mxjit_safetensors_close(call->file);
    free(call->y);
}
