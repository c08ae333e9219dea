/* Matrix instructions as rows of a table: their shape, and which lane holds which element.
 *
 * The weights are always the A operand, decoded in registers, and tokens run along the
 * instruction's N. */
#ifndef MX_COMPILER_TARGETS_MMA_H
#define MX_COMPILER_TARGETS_MMA_H

#include "compiler/ir/ir.h"
#include "runtime/problem/formats.h"

typedef struct {
    int row;
    int column;
} mx_coordinate;

/* Each bit of a lane's number, and of an element's number within the lane, flips bits of the
 * element's coordinate. */
typedef struct {
    int elements; /* in one lane */
    mx_coordinate lane[6];
    mx_coordinate element[5];
} mx_fragment;

enum { MX_MAX_FRAGMENT = 8 }; /* elements in one lane */

/* A lane's codes for one instruction, and from byte `scale_byte` of a word on, its scales. */
typedef struct {
    const mx_encoding *element;
    value codes[8];
    value scale;
    int scale_byte;
} mx_scaled_operand;

/* How a block-scaled instruction wants its operands to lie (templates/weights/scaled_layout.c). */
typedef enum {
    MX_IN_LANES,    /* each lane loads its own */
    MX_IN_MATRICES, /* a warp loads them together, as matrices of 8 rows of 16 bytes */
    MX_IN_ROWS, /* the instruction reads rows of shared memory, and accumulates in tensor memory */
} mx_code_order;

typedef struct {
    int rows;
    int tokens;
    int depth;
    mx_fragment weights; /* row and k */
    mx_fragment x;       /* token and k */
    mx_fragment acc;     /* row and token */
    /* accumulators += weights . x, whose elements come in pairs, as 32-bit integers. NULL if one
     * warp cannot do it alone. */
    void (*multiply)(ir_type pair, const value weights[], const value x[], value acc[]);
    /* In its place, for an instruction that applies a scale to every `span` k. NULL likewise. */
    void (*multiply_scaled)(const mx_scaled_operand *weights, const mx_scaled_operand *x,
                            value acc[]);
    int span;
    bool scales_have_mantissa;
    int code_bits; /* the room that it has for each code; 0 if just what the code needs */
    mx_code_order order;
    int own_rows[5]; /* if rows are reassigned: for each bit of ours, the instruction's */
} mx_mma;

extern const mx_mma mx_mma_m16n8k16;
extern const mx_mma mx_wgmma_k32;
extern const mx_mma mx_mfma_32x16x16;
extern const mx_mma mx_mfma_32x16x32[]; /* the fastest first, and then a row of zeros */

/* A target's block-scaled instructions, the fastest first. A row of zeros ends them. */
extern const mx_mma mx_mfma_scaled[];
extern const mx_mma mx_mma_scaled[];
extern const mx_mma mx_tcgen05_scaled[];

/* The instruction's rows are ours to assign. This assigns them so that the rows which one lane
 * accumulators are neighbours in y, and can be stored together. */
mx_mma mx_mma_with_adjacent_rows(const mx_mma *mma);

/* The instruction's own number for a row, which may lie in any strip. */
value mx_mma_own_row(const mx_mma *mma, value row);

/* Where an element lies, counted from the lane's first. */
mx_coordinate mx_fragment_offset(const mx_fragment *fragment, int element);

/* The element that lies so far from the lane's first. There must be one. */
int mx_fragment_element(const mx_fragment *fragment, int row, int column);

/* How many rows one lane touches. */
int mx_fragment_rows(const mx_fragment *fragment);

/* Where a lane's first element lies. */
value mx_fragment_row(const mx_fragment *fragment, value lane);
value mx_fragment_column(const mx_fragment *fragment, value lane);

#endif
