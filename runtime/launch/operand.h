/* The memory that a launch reads and writes, and what the host can check about it. */
#ifndef MX_RUNTIME_LAUNCH_OPERAND_H
#define MX_RUNTIME_LAUNCH_OPERAND_H

#include "mxjit.h"

/* TMA's limit. */
#define MX_STRIDE_LIMIT (INT64_C(1) << 40)

/* Of packed weights and workspaces. */
enum { MX_BUFFER_ALIGNMENT = 16 };

/* Of rows that are moved in the widest accesses. */
enum { MX_ROW_ALIGNMENT = 16 };

/* Rows of bytes on the device. An operand that is absent has no rows. */
typedef struct {
    const char *name;
    uint64_t address;
    int64_t rows;
    int64_t row_bytes;
    int64_t stride; /* in bytes */
} mx_operand;

/* A matrix as the caller describes it: `stride` counts elements, and 0 means dense rows. */
typedef struct {
    const void *data;
    int64_t rows;
    int64_t columns;
    int64_t stride;
    int element_bytes;
} mx_matrix;

/* Each of these checks what the caller gave, and describes it. A lone row gets a dense stride. */
mxjit_status mx_operand_matrix(const char *name, mx_matrix matrix, mx_operand *operand);

/* Matrices `stride` elements apart, which may interleave but not overlap. 0 means one after
 * another. */
typedef struct {
    mx_matrix matrix;
    int64_t count;
    int64_t stride;
} mx_batch;

/* In bytes. */
typedef struct {
    int64_t rows;
    int64_t matrices;
} mx_strides;

/* Where a batch's rows are unevenly spaced, the operand has only the first run of them. */
mxjit_status mx_operand_batch(const char *name, mx_batch batch, mx_operand *operand,
                              mx_strides *strides);

/* A vector of no elements is one that the problem lacks, and so must be NULL. */
mxjit_status mx_operand_vector(const char *name, const void *data, int64_t elements,
                               int element_bytes, mx_operand *operand);

/* Opaque bytes, of which the launch needs `needed`. If it needs none, anything will do. */
mxjit_status mx_operand_buffer(const char *name, const void *data, size_t bytes, int64_t needed,
                               mx_operand *operand);

/* Refuses rows that do not all start on `alignment` bytes, unless the problem allows any. */
mxjit_status mx_operand_check_rows(const mxjit_problem *problem, const mx_operand *operand,
                                   int alignment);

/* Refuses a written operand that shares a byte with any of the others. It never refuses wrongly,
 * and misses an overlap only between two matrices that both have gaps, with unequal strides. */
mxjit_status mx_operand_check_apart(const mx_operand *written, const mx_operand *others, int count);

#endif
