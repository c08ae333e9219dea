/* Checking a product against its reference, or writing the reference out. */
#ifndef MX_RUNTIME_REFERENCE_CHECK_H
#define MX_RUNTIME_REFERENCE_CHECK_H

#include "runtime/program/operands.h"

/* As mxjit_host_check and mxjit_host_product. Both refuse what a launch would, but for alignment.
 */
mxjit_status mx_check_product(const mxjit_problem *problem, const mx_arguments *args,
                              const float *y_before, int64_t budget, mxjit_check_report *report);
mxjit_status mx_write_product(const mxjit_problem *problem, const mx_arguments *args,
                              const float *y_before);

#endif
