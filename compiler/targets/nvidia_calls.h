/* Spelling out calls of intrinsics and inline PTX, for the files that wrap NVIDIA's
 * instructions. */
#ifndef MX_COMPILER_TARGETS_NVIDIA_CALLS_H
#define MX_COMPILER_TARGETS_NVIDIA_CALLS_H

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "compiler/ir/ir.h"
#include "runtime/base/arithmetic.h"

#define ARGUMENTS(...) MX_COUNT(((value[]){__VA_ARGS__})), ((value[]){__VA_ARGS__})

static const ir_results no_results = {0};

static inline void run(mx_ir *ir, const char *name, int count, const value arguments[]) {
    ir_intrinsic(ir, name, no_results, count, arguments);
}

typedef struct {
    char text[2048];
    size_t length;
} line;

__attribute__((format(printf, 2, 3))) static inline void append(line *l, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(l->text + l->length, sizeof l->text - l->length, format, arguments);
    va_end(arguments);
    l->length += strlen(l->text + l->length);
}

/* "{$first, ...}" */
static inline void append_operands(line *l, int first, int count) {
    for (int i = 0; i < count; i++)
        append(l, "%s$%d", i ? ", " : "{", first + i);
    append(l, "}");
}

#endif
