/* The two texts of a problem, which follow from the table of its fields.
 *
 * A description is for cache keys and messages: gemm weights=mxfp4 block=32 x=bf16 ...
 * A line is for manifests, packs and records: gemm { weights = "mxfp4", n = 4096, k = 4096 }
 * Packs are indexed by lines, so a problem's must never change. It names only the fields that make
 * a difference, and so stays the same when problems gain a field. */
#ifndef MX_RUNTIME_PROBLEM_TEXT_H
#define MX_RUNTIME_PROBLEM_TEXT_H

#include "mxjit.h"

enum {
    MX_PROBLEM_TEXT_BYTES = 640 + MXJIT_EXPRESSION_BYTES,
    MX_PROBLEM_LINE_BYTES = 768 + MXJIT_EXPRESSION_BYTES,
};

/* Names every field that is not zero, but for the range of M. Choices must be valid. */
void mx_problem_describe(const mxjit_problem *problem, char text[MX_PROBLEM_TEXT_BYTES]);

/* Spells out a resolved problem. Fails only if the table of fields is incomplete. */
mxjit_status mx_problem_line(const mxjit_problem *problem, char line[MX_PROBLEM_LINE_BYTES]);

/* The same, without the range of M. */
mxjit_status mx_problem_identity(const mxjit_problem *problem, char line[MX_PROBLEM_LINE_BYTES]);

#endif
