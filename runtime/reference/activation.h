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
 * An infinite error says that the kernel may give anything, NaN too, as where a divisor could be
 * zero. Otherwise it must repeat a value that is NaN or infinite. */
mx_bounded mx_reference_activate(const mx_expression *graph, const mx_bounded rows[]);

#endif
