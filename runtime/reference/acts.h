/* Quantized activations for the checker: the x that a product really multiplies. */
#ifndef MX_RUNTIME_REFERENCE_ACTS_H
#define MX_RUNTIME_REFERENCE_ACTS_H

#include "mxjit_host.h"

/* Dense rows of code * scale in bf16, without the global scale, in memory for free(). The caller
 * frees it after a failure too. */
mxjit_status mx_host_round_x(const mxjit_problem *problem, const mxjit_check_args *args,
                             void **rounded);

#endif
