#include "runtime/launch/operand.h"

#include <inttypes.h>
#include <stdbool.h>

#include "runtime/base/status.h"

static mxjit_status check_placement(const mx_operand *operand, int alignment) {
    if (operand->address == 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s is a null pointer", operand->name);
    if (operand->address & (uint64_t)(alignment - 1))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s at 0x%" PRIx64 " is not aligned to %d bytes",
                       operand->name, operand->address, alignment);
    int64_t span;
    uint64_t end;
    if (__builtin_mul_overflow(operand->rows - 1, operand->stride, &span) ||
        __builtin_add_overflow(span, operand->row_bytes, &span) ||
        __builtin_add_overflow(operand->address, span, &end))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s runs past the end of the address space",
                       operand->name);
    return MXJIT_OK;
}

mxjit_status mx_operand_matrix(const char *name, mx_matrix matrix, mx_operand *operand) {
    if (matrix.stride == 0 || matrix.rows == 1)
        matrix.stride = matrix.columns;
    if (matrix.stride < matrix.columns)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the stride of %s is %" PRId64 ", less than its row of %" PRId64, name,
                       matrix.stride, matrix.columns);
    int64_t stride;
    if (__builtin_mul_overflow(matrix.stride, matrix.element_bytes, &stride) ||
        stride >= MX_STRIDE_LIMIT)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the stride of %s is %" PRId64 ", but rows must be under 2^40 bytes apart",
                       name, matrix.stride);
    *operand = (mx_operand){name, (uintptr_t)matrix.data, matrix.rows,
                            matrix.columns * matrix.element_bytes, stride};
    return check_placement(operand, matrix.element_bytes);
}

mxjit_status mx_operand_batch(const char *name, mx_batch batch, mx_operand *operand,
                              mx_strides *strides) {
    mx_matrix one = batch.matrix;
    MX_TRY(mx_operand_matrix(name, one, operand));
    *strides = (mx_strides){operand->stride, operand->stride};
    if (batch.count == 1)
        return MXJIT_OK;

    /* The first row of every matrix. */
    mx_matrix firsts = {one.data, batch.count, one.columns, batch.stride, one.element_bytes};
    if (batch.stride == 0 &&
        __builtin_mul_overflow(one.rows, one.stride ? one.stride : one.columns, &firsts.stride))
        firsts.stride = INT64_MAX;
    mx_operand across;
    MX_TRY(mx_operand_matrix(name, firsts, &across));
    strides->matrices = across.stride;

    bool interleaved = across.stride < operand->stride || one.rows == 1;
    mx_operand inner = interleaved ? across : *operand;
    mx_operand outer = interleaved ? *operand : across;
    outer.row_bytes += (inner.rows - 1) * inner.stride;
    if (outer.rows > 1 && outer.stride < outer.row_bytes)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the matrices of %s overlap, with %" PRId64 " bytes from row to row and "
                       "%" PRId64 " from one to the next",
                       name, strides->rows, strides->matrices);
    if (outer.stride % inner.rows == 0 && outer.stride / inner.rows == inner.stride)
        inner.rows *= outer.rows;
    *operand = inner;
    return check_placement(&outer, one.element_bytes);
}

mxjit_status mx_operand_vector(const char *name, const void *data, int64_t elements,
                               int element_bytes, mx_operand *operand) {
    *operand = (mx_operand){.name = name};
    if (data && elements == 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s is given, but the plan's problem has none",
                       name);
    if (!data && elements > 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "%s is a null pointer, but the plan's problem has one", name);
    if (!data)
        return MXJIT_OK;
    return mx_operand_matrix(name, (mx_matrix){data, 1, elements, 0, element_bytes}, operand);
}

mxjit_status mx_operand_buffer(const char *name, const void *data, size_t bytes, int64_t needed,
                               mx_operand *operand) {
    *operand = (mx_operand){.name = name};
    if (needed <= 0)
        return MXJIT_OK;
    if (bytes < (size_t)needed)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s has %zu bytes, but needs %" PRId64, name, bytes,
                       needed);
    *operand = (mx_operand){name, (uintptr_t)data, 1, needed, needed};
    return check_placement(operand, MX_BUFFER_ALIGNMENT);
}

mxjit_status mx_operand_check_rows(const mxjit_problem *problem, const mx_operand *operand,
                                   int alignment) {
    if (problem->flags & MXJIT_PROBLEM_UNALIGNED ||
        ((operand->address | (uint64_t)operand->stride) & (uint64_t)(alignment - 1)) == 0)
        return MXJIT_OK;
    return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                   "the rows of %s (at 0x%" PRIx64 ", %" PRId64 " bytes apart) do not all start "
                   "on %d bytes; align them, or plan with MXJIT_PROBLEM_UNALIGNED",
                   operand->name, operand->address, operand->stride, alignment);
}

static uint64_t end_of(const mx_operand *operand) {
    return operand->address +
           (uint64_t)((operand->rows - 1) * operand->stride + operand->row_bytes);
}

/* Whether the bytes that open `a`, up to its first gap, touch a row of `b`. */
static bool opening_touches(const mx_operand *a, const mx_operand *b) {
    uint64_t end = a->stride == a->row_bytes ? end_of(a) : a->address + (uint64_t)a->row_bytes;
    if (end <= b->address || end_of(b) <= a->address)
        return false;
    uint64_t last = end - 1;
    uint64_t latest_row = last - (last - b->address) % (uint64_t)b->stride;
    return latest_row >= a->address || a->address - latest_row < (uint64_t)b->row_bytes;
}

/* With equal strides, rows that meet still do when both step back, until one is a first row. */
static bool overlap(const mx_operand *a, const mx_operand *b) {
    return a->rows > 0 && b->rows > 0 && (opening_touches(a, b) || opening_touches(b, a));
}

mxjit_status mx_operand_check_apart(const mx_operand *written, const mx_operand *others,
                                    int count) {
    for (int i = 0; i < count; i++)
        if (overlap(written, &others[i]))
            return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s overlaps %s", written->name, others[i].name);
    return MXJIT_OK;
}
