/* The dtypes of safetensors files, and the rules that one tensor must keep. */
#include "runtime/checkpoint/safetensors.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are used as they are stored");

static const struct {
    const char *name;
    int bits;
} dtypes[] = {
    {"F4", 4},          {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},    {"U8", 8},
    {"I8", 8},          {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8}, {"U16", 16},    {"I16", 16},    {"F16", 16},    {"BF16", 16},
    {"U32", 32},        {"I32", 32},    {"F32", 32},    {"U64", 64},    {"I64", 64},
    {"F64", 64},        {"C64", 64},
};

static int dtype_bits(const char *dtype) {
    for (int i = 0; i < MX_COUNT(dtypes); i++)
        if (strcmp(dtypes[i].name, dtype) == 0)
            return dtypes[i].bits;
    return 0;
}

size_t mx_dtype_alignment(const char *dtype) {
    return (size_t)mx_ceil_div(dtype_bits(dtype), 8);
}

mxjit_status mx_tensor_validate(const char *path, const mxjit_tensor *tensor, mxjit_status blame) {
    const char *name = tensor->name;
    int64_t bits = dtype_bits(tensor->dtype);
    if (bits == 0)
        return MX_FAIL(blame, "%s: tensor '%s' has the unknown dtype '%s'", path, name,
                       tensor->dtype);
    if (tensor->rank < 0 || tensor->rank > MXJIT_MAX_RANK)
        return MX_FAIL(blame, "%s: tensor '%s' has %" PRId64 " dimensions; the limit is %d", path,
                       name, tensor->rank, MXJIT_MAX_RANK);

    /* A zero does not excuse the other extents, since callers multiply any few of them. */
    bool empty = false;
    for (int i = 0; i < tensor->rank; i++) {
        if (tensor->shape[i] < 0)
            return MX_FAIL(blame, "%s: tensor '%s' has a negative extent", path, name);
        if (__builtin_mul_overflow(bits, mx_max(tensor->shape[i], 1), &bits))
            return MX_FAIL(blame, "%s: the shape of tensor '%s' is too large", path, name);
        empty |= tensor->shape[i] == 0;
    }
    if (empty)
        bits = 0;
    if (bits % 8 != 0)
        return MX_FAIL(blame, "%s: tensor '%s' does not fill its last byte", path, name);
    if ((size_t)bits / 8 != tensor->bytes)
        return MX_FAIL(blame,
                       "%s: tensor '%s' has %zu bytes, but its dtype and shape need %" PRId64, path,
                       name, tensor->bytes, bits / 8);
    return MXJIT_OK;
}
