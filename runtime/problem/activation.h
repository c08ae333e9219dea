/* A problem's activation: its names, its canonical form, and the graph that it stands for. */
#ifndef MX_RUNTIME_PROBLEM_ACTIVATION_H
#define MX_RUNTIME_PROBLEM_ACTIVATION_H

#include <stdbool.h>

#include "mxjit.h"

typedef struct mx_expression mx_expression;

/* Checks the activation, the gate and swiglu_limit, and gives them the one form that all their
 * spellings share. */
mxjit_status mx_activation_resolve(mxjit_problem *problem);

/* mxjit_problem_set_activation with a format, whose numbers ignore the host's locale. */
__attribute__((format(printf, 2, 3))) mxjit_status mx_activation_format(mxjit_problem *problem,
                                                                        const char *format, ...);

/* mxjit_problem_activation, for our own problems, which need no `size`. */
const char *mx_activation_text(const mxjit_problem *problem);

/* Leaves the problem with neither an activation nor a gate. */
void mx_activation_clear(mxjit_problem *problem);

/* The expanded graph of a resolved problem. Without an activation that is just `gate`. */
void mx_activation_graph(const mxjit_problem *problem, mx_expression *graph);

static inline bool mx_is_gated(const mxjit_problem *problem) {
    return problem->activation && problem->gate != MXJIT_GATE_NONE;
}

/* The inputs that make one result: a gate and an up, or else just one. */
static inline int mx_activation_inputs(const mxjit_problem *problem) {
    return mx_is_gated(problem) ? 2 : 1;
}

#endif
