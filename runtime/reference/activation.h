/* An activation in fp64, and how far a kernel's may be from it. */
#ifndef MX_RUNTIME_REFERENCE_ACTIVATION_H
#define MX_RUNTIME_REFERENCE_ACTIVATION_H

#include "runtime/expression/expression.h"
#include "runtime/problem/activation.h"

/* A number, and how far a kernel's may be from it. */
typedef struct {
    double value;
    double error;
} mx_bounded;

/* `graph` is from mx_activation_graph, and `rows` are the gate and, if there is one, up.
 *
 * A value that is NaN or infinite has no error: the kernel must give the same. An infinite error
 * says that the kernel may give anything, NaN too, as where a divisor could be zero. */
mx_bounded mx_reference_activate(const mx_expression *graph, const mx_bounded rows[]);

#endif
