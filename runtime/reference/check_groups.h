/* Checking the ops that have many weight matrices, a batch of y's rows at a time. */
#ifndef MX_RUNTIME_REFERENCE_CHECK_GROUPS_H
#define MX_RUNTIME_REFERENCE_CHECK_GROUPS_H

#include <stdbool.h>

#include "mxjit_host.h"

/* The problem is resolved, M is positive, and the report starts as zeros. A wrong result is not a
 * failure here. If `result` is set, y is written there and not compared. */
mxjit_status mx_check_groups(const mxjit_problem *problem, const mxjit_check_args *args,
                             void *result, mxjit_check_report *report);

/* Adds what was found elsewhere. The order does not matter. */
void mx_report_merge(mxjit_check_report *total, const mxjit_check_report *part);

/* Refuses an optional operand unless it is given exactly if it is declared. */
mxjit_status mx_given_as_declared(const char *name, const void *given, bool declared);

#endif
