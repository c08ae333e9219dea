/* The first check: a kernel whose target or assembler has never run our tests on hardware is
 * checked against the reference, on a small input, before the first plan that has it is handed
 * out. */
#ifndef MX_RUNTIME_PLAN_FIRST_CHECK_H
#define MX_RUNTIME_PLAN_FIRST_CHECK_H

#include "runtime/device/jit.h"

/* MXJIT_WRONG_RESULT, naming the kernel, if one fails. With `failures` it goes on past those whose
 * loops are not yet listed there, and adds them. */
mxjit_status mx_first_check(const mxjit_plan *plan, mx_failures *failures);

#endif
