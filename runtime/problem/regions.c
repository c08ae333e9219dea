#include "runtime/problem/regions.h"

#include <inttypes.h>
#include <stdbool.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

/* The same bytes, with the smaller stride between rows, so that rows come in the order of their
 * addresses. Evenly spaced matrices become one. */
static mx_region in_order(mx_region r) {
    if (r.matrices > 1 && (r.group_stride < r.stride || r.rows == 1))
        r = (mx_region){r.name,         r.address, r.row_bytes, r.matrices,
                        r.group_stride, r.rows,    r.stride};
    if (r.matrices > 1 && r.group_stride % r.rows == 0 && r.group_stride / r.rows == r.stride)
        r = (mx_region){r.name, r.address, r.row_bytes, r.rows * r.matrices, r.stride, 1, r.stride};
    return r;
}

/* From the first byte to the last. Negative if that does not fit. */
static int64_t span_of(const mx_region *r) {
    int64_t down, across, span;
    bool overflows = __builtin_mul_overflow(r->rows - 1, r->stride, &down) ||
                     __builtin_mul_overflow(r->matrices - 1, r->group_stride, &across) ||
                     __builtin_add_overflow(down, across, &span) ||
                     __builtin_add_overflow(span, r->row_bytes, &span);
    return overflows ? -1 : span;
}

static mxjit_status check_placement(const mx_region *region, int alignment) {
    if (region->address == 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s is a null pointer", region->name);
    if (region->address & (uint64_t)(alignment - 1))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s at 0x%" PRIx64 " is not aligned to %d bytes",
                       region->name, region->address, alignment);
    int64_t span = span_of(region);
    if (span < 0 || region->address + (uint64_t)span < region->address)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s runs past the end of the address space",
                       region->name);
    return MXJIT_OK;
}

static mxjit_status stride_in_bytes(const char *name, int64_t stride, mx_extents extents,
                                    int64_t *bytes) {
    if (stride < extents.columns)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the stride of %s is %" PRId64 ", less than its row of %" PRId64, name,
                       stride, extents.columns);
    if (__builtin_mul_overflow(stride, extents.element_bytes, bytes) || *bytes >= MX_STRIDE_LIMIT)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the stride of %s is %" PRId64 ", but rows must be under 2^40 bytes apart",
                       name, stride);
    return MXJIT_OK;
}

mxjit_status mx_region_of(const char *name, mx_argument given, mx_extents extents,
                          mx_region *region) {
    *region = (mx_region){name, (uintptr_t)given.data, extents.columns * extents.element_bytes,
                          .rows = extents.rows, .matrices = extents.matrices};
    int64_t stride = given.stride ? given.stride : extents.columns;
    MX_TRY(stride_in_bytes(name, extents.rows > 1 ? stride : extents.columns, extents,
                           &region->stride));
    region->group_stride = region->stride;
    if (extents.matrices == 1)
        return check_placement(region, extents.element_bytes);

    if (!given.group_stride && __builtin_mul_overflow(extents.rows, stride, &given.group_stride))
        given.group_stride = INT64_MAX;
    MX_TRY(stride_in_bytes(name, given.group_stride, extents, &region->group_stride));
    MX_TRY(check_placement(region, extents.element_bytes));
    mx_region r = in_order(*region);
    if (r.matrices > 1 && r.group_stride < (r.rows - 1) * r.stride + r.row_bytes)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the matrices of %s overlap, with %" PRId64 " bytes from row to row and "
                       "%" PRId64 " from one to the next",
                       name, region->stride, region->group_stride);
    return MXJIT_OK;
}

mxjit_status mx_region_of_buffer(const char *name, const void *data, size_t bytes, int64_t needed,
                                 mx_region *region) {
    *region = (mx_region){name, (uintptr_t)data, needed, needed > 0, needed, 1, needed};
    if (needed > 0 && bytes < (size_t)needed)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s has %zu bytes, but needs %" PRId64, name, bytes,
                       needed);
    return needed > 0 ? check_placement(region, MX_BUFFER_ALIGNMENT) : MXJIT_OK;
}

mxjit_status mx_region_check_rows(const mxjit_problem *problem, const mx_region *region,
                                  int alignment) {
    uint64_t starts = region->address | (uint64_t)(region->stride | region->group_stride);
    if (problem->flags & MXJIT_PROBLEM_UNALIGNED || (starts & (uint64_t)(alignment - 1)) == 0)
        return MXJIT_OK;
    return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                   "the rows of %s (at 0x%" PRIx64 ", %" PRId64 " bytes apart) do not all start "
                   "on %d bytes; align them, or plan with MXJIT_PROBLEM_UNALIGNED",
                   region->name, region->address,
                   region->group_stride % alignment ? region->group_stride : region->stride,
                   alignment);
}

/* Only the last row of `r` that starts before the end of these bytes can reach them. */
static bool touches(uint64_t start, int64_t bytes, const mx_region *r) {
    uint64_t last = start + (uint64_t)bytes - 1;
    if (last < r->address)
        return false;
    int64_t offset = (int64_t)(last - r->address);
    offset -= mx_min(offset / r->group_stride, r->matrices - 1) * r->group_stride;
    offset -= mx_min(offset / r->stride, r->rows - 1) * r->stride;
    return offset < r->row_bytes + bytes - 1;
}

static bool any_row_touches(const mx_region *a, int64_t rows, const mx_region *b) {
    for (int64_t matrix = 0; matrix < a->matrices; matrix++)
        for (int64_t row = 0; row < rows; row++)
            if (touches(a->address + (uint64_t)(matrix * a->group_stride + row * a->stride),
                        a->row_bytes, b))
                return true;
    return false;
}

static bool overlap(const mx_region *first, const mx_region *second) {
    if (!first->rows || !second->rows ||
        first->address + (uint64_t)span_of(first) <= second->address ||
        second->address + (uint64_t)span_of(second) <= first->address)
        return false;
    mx_region a = in_order(*first), b = in_order(*second);
    /* With equal strides, rows that meet still do when both step back, until one is a first row. */
    if (a.matrices == 1 && b.matrices == 1 && a.stride == b.stride)
        return any_row_touches(&a, 1, &b) || any_row_touches(&b, 1, &a);
    return a.rows * a.matrices < b.rows * b.matrices ? any_row_touches(&a, a.rows, &b)
                                                     : any_row_touches(&b, b.rows, &a);
}

mxjit_status mx_region_check_apart(const mx_region *written, const mx_region *others, int count) {
    for (const mx_region *other = others; other < others + count; other++)
        if (other != written && overlap(written, other))
            return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s overlaps %s", written->name, other->name);
    return MXJIT_OK;
}
