/* Matrix instructions as rows of a table: their shape, and which lane holds which element.
 *
 * The weights are always the A operand, decoded in registers, and tokens run along the
 * instruction's N. */
#ifndef MX_MMA_H
#define MX_MMA_H

#include "compiler/ir.h"
#include "runtime/formats.h"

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

/* A lane's codes as they are stored, and in the low byte of `scale` the one that it gives. */
typedef struct {
    const mx_encoding *element;
    value codes[8];
    value scale;
} mx_scaled_operand;

typedef struct {
    int rows;
    int tokens;
    int depth;
    mx_fragment weights; /* row and k */
    mx_fragment x;       /* token and k */
    mx_fragment sums;    /* row and token */
    /* sums += weights . x, whose elements come in pairs, as 32-bit integers. NULL if one warp
     * cannot do it alone. */
    void (*multiply)(ir_type pair, const value weights[], const value x[], value sums[]);
    /* In its place, for an instruction that applies a power-of-two scale to every `span` k. */
    void (*multiply_scaled)(const mx_scaled_operand *weights, const mx_scaled_operand *x,
                            value sums[]);
    int span;
} mx_mma;

extern const mx_mma mx_mma_m16n8k16;
extern const mx_mma mx_wgmma_k32;
extern const mx_mma mx_mfma_32x16x16;
extern const mx_mma mx_mfma_scaled;

/* The instruction's rows are ours to assign. This assigns them so that the rows which one lane
 * sums are neighbours in y, and can be stored together. */
mx_mma mx_mma_with_adjacent_rows(const mx_mma *mma);

/* Where an element lies, counted from the lane's first. */
mx_coordinate mx_fragment_offset(const mx_fragment *fragment, int element);

/* How many rows one lane touches. */
int mx_fragment_rows(const mx_fragment *fragment);

/* Where a lane's first element lies. */
value mx_fragment_row(const mx_fragment *fragment, value lane);
value mx_fragment_column(const mx_fragment *fragment, value lane);

#endif
