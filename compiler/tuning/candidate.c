#include "compiler/tuning/candidate.h"

#include <stdio.h>
#include <string.h>

#include "compiler/planning/config_json.h"
#include "runtime/launch/plan.h"

mxjit_status mx_record_of(const mx_choice *choice, int product, mx_record *record) {
    *record = (mx_record){.min_m = choice->min_m, .max_m = choice->max_m, .product = product};
    return mx_config_to_json(&choice->configs[product], record->config) ? MXJIT_OK
                                                                        : MX_OUT_OF_MEMORY();
}

mxjit_status mx_plan_afresh(mxjit_device *device, const mx_request *request, mxjit_plan **plan) {
    mx_build build = {.device = device, .request = request};
    MX_TRY(mx_linked_jit->build(&build, 1, NULL));
    return mx_plan_adopt(device, request->problem, build.program, plan);
}

mxjit_status mx_candidate_request(const mx_candidate *candidate, mxjit_problem *problem,
                                  mx_request *request) {
    mx_choice everywhere = candidate->choice;
    everywhere.min_m = 1;
    everywhere.max_m = INT64_MAX;
    problem->min_m = candidate->choice.min_m;
    problem->max_m = candidate->choice.max_m;
    *request = (mx_request){.problem = problem, .tuned.count = mx_traits_of(problem->op)->products};
    for (int i = 0; i < request->tuned.count; i++)
        MX_TRY(mx_record_of(&everywhere, i, &request->tuned.records[i]));
    return MXJIT_OK;
}

void mx_candidate_compile(mxjit_device *device, const mxjit_problem *problem,
                          mx_candidate *candidate) {
    mxjit_problem narrowed = *problem;
    mx_request request;
    if (mx_candidate_request(candidate, &narrowed, &request) != MXJIT_OK ||
        mx_plan_afresh(device, &request, &candidate->plan) != MXJIT_OK)
        (void)snprintf(candidate->failure, sizeof candidate->failure, "%s", mxjit_last_error());
}

void mx_candidate_describe(const mxjit_problem *problem, const mx_candidate *candidate,
                           char text[MX_CANDIDATE_TEXT_BYTES]) {
    for (int i = 0; i < mx_traits_of(problem->op)->products; i++) {
        if (i > 0)
            text = stpcpy(text + strlen(text), ", then ");
        mx_config_describe(&candidate->choice.configs[i], text);
    }
}
