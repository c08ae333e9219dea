/* Converting between f32 and the 16-bit floats. */
#include "runtime/host/floats.h"

#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/host/matrix.h"

mxjit_status mx_float_type_of(mxjit_type type, const char *name, mx_float_type *result) {
    const mx_format *format = mx_format_of(type);
    if (!mx_format_is_float(format))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s must be f32, bf16 or f16", name);
    *result =
        (mx_float_type){format->element, mx_format_bits(format) / 8, mx_codec_of(format->element)};
    return MXJIT_OK;
}

MX_INLINE float widen(mx_codec codec, uint32_t code) {
    uint32_t magnitude = code & ((1U << codec.sign_shift) - 1);
    uint32_t shifted = magnitude << codec.dropped_bits;
    uint32_t normal = shifted + codec.rebias;
    float subnormal = mx_float_of(mx_bits_of(codec.aligner) + magnitude) - codec.aligner;
    uint32_t finite = mx_choose(normal < codec.least_normal, mx_bits_of(subnormal), normal);
    uint32_t bits = mx_choose(magnitude > codec.largest, shifted | MX_F32_INFINITY, finite);
    return mx_float_of(bits | code >> codec.sign_shift << 31);
}

MX_INLINE uint16_t narrow(mx_codec codec, float value) {
    uint32_t quiet = 1U << (MX_F32_MANTISSA_BITS - codec.dropped_bits - 1);
    bool nan = (mx_bits_of(value) & MX_F32_MAGNITUDE) > MX_F32_INFINITY;
    return (uint16_t)(mx_encode(codec, value, codec.largest + 1) | mx_choose(nan, quiet, 0));
}

MX_INLINE void widen_lanes(mx_codec codec, float *to, const char *from, size_t count) {
    uint16_t codes[MX_LANES] = {0};
    float values[MX_LANES];
    memcpy(codes, from, count * sizeof *codes);
    for (int i = 0; i < MX_LANES; i++)
        values[i] = widen(codec, codes[i]);
    memcpy(to, values, count * sizeof *values);
}

MX_INLINE void narrow_lanes(mx_codec codec, char *to, const float *from, size_t count) {
    float values[MX_LANES] = {0};
    uint16_t codes[MX_LANES];
    memcpy(values, from, count * sizeof *values);
    for (int i = 0; i < MX_LANES; i++)
        codes[i] = narrow(codec, values[i]);
    memcpy(to, codes, count * sizeof *codes);
}

MX_VECTORIZED static void widen_all(mx_codec codec, float *to, const char *from, int64_t count) {
    int64_t i = 0;
    for (; i + MX_LANES <= count; i += MX_LANES)
        widen_lanes(codec, to + i, from + 2 * i, MX_LANES);
    if (i < count)
        widen_lanes(codec, to + i, from + 2 * i, count - i);
}

MX_VECTORIZED static void narrow_all(mx_codec codec, char *to, const float *from, int64_t count) {
    int64_t i = 0;
    for (; i + MX_LANES <= count; i += MX_LANES)
        narrow_lanes(codec, to + 2 * i, from + i, MX_LANES);
    if (i < count)
        narrow_lanes(codec, to + 2 * i, from + i, count - i);
}

void mx_read_floats(const mx_float_type *type, float *to, const void *from, int64_t first,
                    int64_t count) {
    const char *start = (const char *)from + first * type->bytes;
    if (type->bytes == sizeof(float))
        memcpy(to, start, count * sizeof(float));
    else
        widen_all(type->codec, to, start, count);
}

void mx_write_floats(const mx_float_type *type, void *to, int64_t first, const float *from,
                     int64_t count) {
    char *start = (char *)to + first * type->bytes;
    if (type->bytes == sizeof(float))
        memcpy(start, from, count * sizeof(float));
    else
        narrow_all(type->codec, start, from, count);
}

enum { PIECE = 2048 };

typedef struct {
    void *to;
    const void *from;
    int64_t count;
    mx_float_type to_type;
    mx_float_type from_type;
} conversion;

static void convert_piece(void *context, int64_t piece) {
    const conversion *job = context;
    int64_t first = piece * PIECE;
    int64_t count = mx_min(PIECE, job->count - first);
    float values[PIECE];
    mx_read_floats(&job->from_type, values, job->from, first, count);
    mx_write_floats(&job->to_type, job->to, first, values, count);
}

mxjit_status mxjit_host_convert(void *to, mxjit_type to_type, const void *from,
                                mxjit_type from_type, size_t count) {
    conversion job = {.to = to, .from = from, .count = (int64_t)count};
    MX_TRY(mx_float_type_of(to_type, "to_type", &job.to_type));
    MX_TRY(mx_float_type_of(from_type, "from_type", &job.from_type));
    if (count > PTRDIFF_MAX / sizeof(float))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "no array has %zu elements", count);
    if (count > 0 && (!to || !from))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s is NULL", to ? "from" : "to");
    MX_TRY(mx_check_arrays_apart(to, job.count * job.to_type.bytes, from,
                                 job.count * job.from_type.bytes));
    mx_parallel_for(mx_ceil_div(job.count, PIECE), PIECE / 2, convert_piece, &job);
    return MXJIT_OK;
}
