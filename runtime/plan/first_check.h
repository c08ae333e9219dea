/* The first check: a kernel of a target that has never run on hardware is checked against the
 * reference, on a small input, before the first plan that has it is handed out. */
#ifndef MX_RUNTIME_PLAN_FIRST_CHECK_H
#define MX_RUNTIME_PLAN_FIRST_CHECK_H

#include "mxjit.h"

/* MXJIT_WRONG_RESULT, naming the kernel, if one fails. */
mxjit_status mx_first_check(const mxjit_plan *plan);

#endif
