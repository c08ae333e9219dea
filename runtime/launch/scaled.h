/* A block-scaled matrix as a launch's argument: its codes and its scales, each in some layout. */
#ifndef MX_RUNTIME_LAUNCH_SCALED_H
#define MX_RUNTIME_LAUNCH_SCALED_H

#include "runtime/launch/operand.h"
#include "runtime/problem/formats.h"
#include "runtime/program/recipe.h"

enum { MX_CODES, MX_SCALES, MX_PARTS };

/* The inputs that carry one part to a kernel. */
typedef struct {
    const char *name;
    mx_input data;
    mx_input stride; /* in a tiled layout, the padded row */
    mx_input layout;
} mx_part_inputs;

extern const mx_part_inputs mx_row_inputs[MX_PARTS];    /* of weights, or of rowwise results */
extern const mx_part_inputs mx_column_inputs[MX_PARTS]; /* of columnwise results */
extern const mx_part_inputs mx_x_inputs[MX_PARTS];

/* As the caller describes it. */
typedef struct {
    const mx_format *format;
    int block;
    int64_t rows;
    int64_t columns;
    struct {
        const void *data;
        int64_t stride;
        mxjit_layout layout;
    } parts[MX_PARTS];
} mx_scaled;

/* Checks the matrix, describes its parts with their padding, and sets their inputs. */
mxjit_status mx_scaled_read(const mx_scaled *matrix, const mx_part_inputs which[MX_PARTS],
                            mx_operand operands[MX_PARTS], int64_t inputs[MX_INPUT_COUNT]);

static inline int mx_block_bytes(const mx_format *format, int block) {
    return block * mx_format_bits(format) / 8;
}

/* The widest access, up to 16 bytes, that suits every block of an aligned row of codes. */
static inline int mx_codes_alignment(const mx_format *format, int block) {
    int bytes = mx_block_bytes(format, block) | 16;
    return bytes & -bytes;
}

#endif
