/* Random operands for any product. */
#ifndef MX_RUNTIME_WORKLOAD_OPERANDS_H
#define MX_RUNTIME_WORKLOAD_OPERANDS_H

#include "runtime/problem/groups.h"
#include "runtime/program/operands.h"

/* The same bytes on the host and on the device. */
typedef struct {
    void *host;
    void *device;
    size_t bytes;
} mx_buffer;

/* Successive calls start this many tokens further into the routing at most, and so meet other
 * experts than those whose weights the last call left in L2. */
enum { MX_SPARE_TOKENS = 1024 };

/* Values are independent, so the start of x is a dense x for any smaller M. */
typedef struct {
    mxjit_device *device;
    mxjit_problem problem;
    mx_buffer of[MX_INPUT_COUNT]; /* as in mx_arguments; those that the problem lacks stay NULL */
    mx_buffer y_before;           /* of an accumulating product */
} mx_random_operands;

/* Free them even after a failure. */
mxjit_status mx_operands_create(mxjit_device *device, const mxjit_problem *problem, int64_t max_m,
                                mx_random_operands *operands);
void mx_operands_free(mx_random_operands *operands);

/* Fills the top-k ids, if the op has them. `skew` is that of mxjit_workload_method. */
mxjit_status mx_operands_route(const mx_random_operands *operands, double skew);

/* Deals M rows to the groups, if the op counts them. */
mxjit_status mx_operands_count_rows(const mx_random_operands *operands, int64_t m);

/* A call's arguments on one side or the other. Its routing starts at `first_token`. */
mx_arguments mx_operands_at(const mx_random_operands *operands, bool on_device, int64_t m,
                            int64_t first_token);

/* Those of one operand, which may be 0. */
size_t mx_operand_bytes(const mxjit_problem *problem, mx_input input, int64_t m);

#endif
