/* Codes and scales in global memory, in whichever layouts the launch names. */
#ifndef MX_TEMPLATES_COMMON_SCALED_MATRIX_H
#define MX_TEMPLATES_COMMON_SCALED_MATRIX_H

#include "runtime/program/operands.h"
#include "templates/common/context.h"

/* A matrix of bytes. The extents leave out the layout's padding. */
typedef struct {
    bool holds_codes;
    value data;
    value stride;
    value layout;
    value rows;
    value row_bytes;
} byte_matrix;

typedef struct {
    byte_matrix parts[MX_PARTS];
    int block_words;
    int alignment; /* of every block's codes */
} scaled_matrix;

/* `alignment` is mx_codes_alignment, or 1. The extents are 32-bit device values or literals. */
scaled_matrix scaled_matrix_open(const context *c, const mx_part_inputs inputs[MX_PARTS],
                                 const mx_format *format, int block, int alignment, value rows,
                                 value columns);

void scaled_matrix_load_codes(const scaled_matrix *matrix, value row, value block, value words[]);
value scaled_matrix_load_scale(const scaled_matrix *matrix, value row, value block);

/* Writes whatever exists of the block, which may lie outside the matrix. */
void scaled_matrix_store(const scaled_matrix *matrix, value row, value block, value scale,
                         const value words[]);

/* Words at an address that is aligned to so many bytes, in the widest accesses that this allows. */
void load_words(value address, int alignment, int count, value words[]);
void store_words(value address, int alignment, int count, const value words[]);

#endif
