/* Bindings: how a kernel that is one step of an op finds its operands.
 *
 * A template asks for "x" or "the workspace", and by default gets the caller's. An op can bind any
 * input to something else instead, such as a region of the workspace that an earlier step wrote. */
#ifndef MX_COMPILER_IR_BINDINGS_H
#define MX_COMPILER_IR_BINDINGS_H

#include "runtime/program/recipe.h"

/* fixed + per_m * M, with the caller's M. */
typedef struct {
    int64_t fixed;
    int64_t per_m;
} mx_amount;

/* The caller's input `base`, if `has_base`, plus `offset`. */
typedef struct {
    bool is_bound;
    bool has_base;
    mx_input base;
    mx_amount offset;
} mx_binding;

typedef struct {
    mx_binding inputs[MX_INPUT_COUNT];
    mx_amount reserved; /* the op's regions; the kernel's own workspace comes after them */
} mx_bindings;

enum { MX_BINDINGS_TEXT_BYTES = 64 * (MX_INPUT_COUNT + 1) };

/* Sets a region of the workspace aside, on 16 bytes for every M, and returns its offset. */
mx_amount mx_reserve(mx_bindings *bindings, mx_amount bytes);

void mx_bind(mx_bindings *bindings, mx_input input, mx_input base, mx_amount offset);
void mx_bind_number(mx_bindings *bindings, mx_input input, mx_amount number);

/* For the kernel's key. */
void mx_bindings_describe(const mx_bindings *bindings, char text[MX_BINDINGS_TEXT_BYTES]);

#endif
