/* The memory that a call reads and writes, and what the host can check about it. */
#ifndef MX_RUNTIME_PROBLEM_REGIONS_H
#define MX_RUNTIME_PROBLEM_REGIONS_H

#include "mxjit.h"

/* TMA's limit. */
#define MX_STRIDE_LIMIT (INT64_C(1) << 40)

enum {
    MX_BUFFER_ALIGNMENT = 16, /* of packed weights and workspaces */
    MX_ROW_ALIGNMENT = 16,    /* of rows that are moved in the widest accesses */
};

/* Matrices of rows, with strides in bytes. An operand that is absent has no rows. */
typedef struct {
    const char *name;
    uint64_t address;
    int64_t row_bytes;
    int64_t rows, stride;
    int64_t matrices, group_stride;
} mx_region;

/* An array as the caller gives it. Strides count elements, and 0 means dense. */
typedef struct {
    const void *data;
    int64_t stride, group_stride;
    mxjit_layout layout;
    int64_t column_stride; /* only f32 scales of x have one */
} mx_argument;

typedef struct {
    int64_t matrices, rows, columns;
    int element_bytes;
} mx_extents;

/* Checks an argument, and describes it. Matrices may interleave, but not overlap. A lone row gets a
 * dense stride, and a lone matrix the stride of its rows. */
mxjit_status mx_region_of(const char *name, mx_argument given, mx_extents extents,
                          mx_region *region);

/* Opaque bytes, of which the call needs `needed`. If it needs none, anything will do. */
mxjit_status mx_region_of_buffer(const char *name, const void *data, size_t bytes, int64_t needed,
                                 mx_region *region);

/* Refuses rows that do not all start on `alignment` bytes, unless the problem allows any. */
mxjit_status mx_region_check_rows(const mxjit_problem *problem, const mx_region *region,
                                  int alignment);

/* Refuses a written region that shares a byte with any of the others. It may be among them. */
mxjit_status mx_region_check_apart(const mx_region *written, const mx_region *others, int count);

#endif
