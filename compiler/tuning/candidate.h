/* A candidate: one way to serve a problem, to be planned past records and schedules. */
#ifndef MX_COMPILER_TUNING_CANDIDATE_H
#define MX_COMPILER_TUNING_CANDIDATE_H

#include "compiler/lua/schedule.h"
#include "runtime/base/status.h"

typedef struct {
    mx_choice choice;
    int rank;                       /* the best that any bucket gave it */
    mxjit_plan *plan;               /* NULL until it is compiled */
    char failure[MX_MESSAGE_BYTES]; /* empty, unless compiling failed */
} mx_candidate;

enum {
    MX_MAX_CANDIDATES = 256,
    MX_CANDIDATE_TEXT_BYTES = MX_MAX_PRODUCTS * (MX_SCHEDULE_BYTES + 8)
};

/* The request that chooses it. This narrows `problem` to its range of M, and points to that. */
mxjit_status mx_candidate_request(const mx_candidate *candidate, mxjit_problem *problem,
                                  mx_request *request);

/* Its configurations are legal for the problem, which is resolved. Sets `plan` or `failure`. */
void mx_candidate_compile(mxjit_device *device, const mxjit_problem *problem,
                          mx_candidate *candidate);

/* As Lua tables. */
void mx_candidate_describe(const mxjit_problem *problem, const mx_candidate *candidate,
                           char text[MX_CANDIDATE_TEXT_BYTES]);

/* The record that would choose this product's configuration. */
mxjit_status mx_record_of(const mx_choice *choice, int product, mx_record *record);

/* Compiles and loads what the request chooses, and leaves no trace of the request in the cache. */
mxjit_status mx_plan_afresh(mxjit_device *device, const mx_request *request, mxjit_plan **plan);

#endif
