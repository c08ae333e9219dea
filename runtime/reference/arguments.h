/* The checker's entry: between mxjit_check_args and the operand table. */
#ifndef MX_RUNTIME_REFERENCE_ARGUMENTS_H
#define MX_RUNTIME_REFERENCE_ARGUMENTS_H

#include "runtime/program/operands.h"

mxjit_check_args mx_check_args_of(const mx_arguments *arguments);

/* Refuses what a launch would, but for alignment, and gives the inputs that its kernels would get.
 * The problem is resolved, and M at least 1. */
mxjit_status mx_check_operands(const mxjit_problem *problem, const mxjit_check_args *args,
                               bool writes_y, int64_t inputs[MX_INPUT_COUNT]);

#endif
