/* Quantizing on the host. Every step is integer or correctly rounded f32 arithmetic, so that a
 * device can give the same bytes. */
#include <float.h>
#include <math.h>
#include <stdatomic.h>

#include "mxjit_host.h"
#include "runtime/arithmetic.h"
#include "runtime/host/floats.h"
#include "runtime/host/matrix.h"
#include "runtime/sized.h"
#include "runtime/status.h"

enum { PIECE = 8 * MX_MAX_BLOCK }; /* elements of a row that are widened at a time */

typedef struct {
    mxjit_quantize_args args;
    mx_scaled_matrix matrix;
    mx_float_type values_type;
    mx_code_values code_values;
    mx_codec element;
    float largest_element;
    float global_scale;
    bool power_of_two; /* scales are a bare exponent, chosen by a rule */
    uint32_t carry;    /* the rule: added to a magnitude's bits, it rounds the exponent */
    mx_codec scale;    /* for the scales that have a mantissa */
    uint32_t nan_scale;
    _Atomic uint32_t largest_value; /* as f32 bits, which order as the magnitudes do */
} quantizer;

static mxjit_status read_values_args(const mxjit_quantize_args *given, quantizer *job) {
    mxjit_quantize_args *args = &job->args;
    MX_TRY(MX_SIZED_READ(mxjit_quantize_args, given, args));
    job->matrix = (mx_scaled_matrix){
        mx_format_of(args->format), args->block,  args->rows,          args->columns, args->codes,
        args->codes_stride,         args->scales, args->scales_stride,
    };
    MX_TRY(mx_resolve_scaled_shape(&job->matrix));
    MX_TRY(mx_float_type_of(args->values_type, "values_type", &job->values_type));
    MX_TRY(
        mx_resolve_rows("values", args->values, args->rows, args->columns, &args->values_stride));

    const mx_format *format = job->matrix.format;
    mx_tabulate_codes(format, &job->code_values);
    job->element = mx_codec_of(format->element);
    job->largest_element = (float)job->code_values.element[job->element.largest];
    job->power_of_two = format->scale->mantissa_bits == 0;
    job->nan_scale = mx_largest_code(format->scale) + 1;
    return MXJIT_OK;
}

static mxjit_status read_exponent_rule(quantizer *job) {
    if (job->args.global_scale && *job->args.global_scale != 1)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s is quantized without a global scale",
                       job->matrix.format->name);
    uint32_t mantissa = (1U << MX_F32_MANTISSA_BITS) - 1;
    switch (job->args.scale_rule) {
    case MXJIT_SCALE_EVEN: job->carry = 1U << (job->element.dropped_bits - 1); break;
    case MXJIT_SCALE_FLOOR: job->carry = 0; break;
    case MXJIT_SCALE_CEIL: job->carry = mantissa; break;
    case MXJIT_SCALE_RCEIL: job->carry = ~mx_bits_of(job->largest_element) & mantissa; break;
    }
    return MXJIT_OK;
}

static mxjit_status read_global_scale(quantizer *job) {
    if (job->args.global_scale)
        job->global_scale = *job->args.global_scale;
    if (!isnormal(job->global_scale) || job->global_scale < 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the global scale is %g, but must be positive, finite and not subnormal",
                       job->global_scale);
    job->scale = mx_codec_of(job->matrix.format->scale);
    return MXJIT_OK;
}

/* As f32 bits, among the magnitudes up to `limit`. */
MX_INLINE uint32_t largest_magnitude(const float *values, int count, uint32_t limit) {
    uint32_t lanes[MX_LANES] = {0};
    for (const float *group = values; group < values + count; group += MX_LANES)
        for (int i = 0; i < MX_LANES; i++) {
            uint32_t magnitude = mx_bits_of(group[i]) & MX_F32_MAGNITUDE;
            magnitude = mx_choose(magnitude <= limit, magnitude, 0);
            lanes[i] = magnitude > lanes[i] ? magnitude : lanes[i];
        }
    uint32_t largest = 0;
    for (int i = 0; i < MX_LANES; i++)
        largest = lanes[i] > largest ? lanes[i] : largest;
    return largest;
}

MX_INLINE uint32_t choose_scale(const quantizer *job, uint32_t largest) {
    if (largest >= MX_F32_INFINITY)
        return job->nan_scale;
    if (job->power_of_two) {
        int64_t exponent = (largest + job->carry) >> MX_F32_MANTISSA_BITS;
        exponent -= mx_bits_of(job->largest_element) >> MX_F32_MANTISSA_BITS;
        return (uint32_t)mx_max(exponent + job->matrix.format->scale->bias, 0);
    }
    /* Never zero, so that any reader may divide by it. */
    float wanted = mx_float_of(largest) / (job->largest_element * job->global_scale);
    return (uint32_t)mx_max(mx_encode(job->scale, wanted == 0 ? 1 : wanted, job->scale.largest), 1);
}

MX_INLINE void encode_block(const quantizer *job, uint8_t *restrict codes,
                            const float *restrict values, uint32_t scale) {
    mx_codec element = job->element;
    float divisor = (float)job->code_values.scale[scale] * job->global_scale;
    /* Adding +0 drops the sign of a zero, as NVFP4 checkpoints do; MX ones keep it. */
    float zero = job->power_of_two ? -0.0F : 0.0F;
    for (int group = 0; group < job->matrix.block; group += MX_LANES) {
        uint32_t lanes[MX_LANES];
        for (int i = 0; i < MX_LANES; i++)
            lanes[i] = mx_encode(element, (values[group + i] + zero) / divisor, element.largest);
        for (int i = 0; i < MX_LANES; i++)
            codes[group + i] = (uint8_t)lanes[i];
    }
}

/* Returns how many elements, from column `first` on, there were to read. */
static int read_piece(const quantizer *job, int64_t row, int64_t first, float values[PIECE]) {
    int count = (int)mx_min(PIECE, job->args.columns - first);
    mx_read_floats(&job->values_type, values, job->args.values,
                   row * job->args.values_stride + first, count);
    return count;
}

MX_VECTORIZED static void quantize_row(void *context, int64_t row) {
    const quantizer *job = context;
    int block = job->matrix.block;
    int bits = mx_format_bits(job->matrix.format);
    uint8_t *bytes = (uint8_t *)job->args.codes + row * job->matrix.codes_stride;
    uint8_t *scales = (uint8_t *)job->args.scales + row * job->matrix.scales_stride;
    for (int64_t first = 0; first < job->args.columns; first += PIECE) {
        float values[PIECE];
        uint8_t codes[PIECE];
        int count = read_piece(job, row, first, values);
        for (int i = 0; i < count; i += block) {
            uint32_t scale = choose_scale(job, largest_magnitude(values + i, block, UINT32_MAX));
            *scales++ = (uint8_t)scale;
            if (scale == job->nan_scale)
                memset(codes + i, 0, block);
            else
                encode_block(job, codes + i, values + i, scale);
        }
        mx_pack_codes(bytes + first * bits / 8, codes, bits, count);
    }
}

mxjit_status mxjit_host_quantize(const mxjit_quantize_args *args) {
    quantizer job = {.global_scale = 1};
    MX_TRY(read_values_args(args, &job));
    MX_TRY(mx_resolve_scaled_matrix(&job.matrix));
    MX_TRY(mx_check_scale_rule(job.matrix.format, job.args.scale_rule));
    MX_TRY(job.power_of_two ? read_exponent_rule(&job) : read_global_scale(&job));
    if (job.args.columns > 0)
        mx_parallel_for(job.args.rows, job.args.columns, quantize_row, &job);
    return MXJIT_OK;
}

MX_VECTORIZED static void measure_row(void *context, int64_t row) {
    quantizer *job = context;
    for (int64_t first = 0; first < job->args.columns; first += PIECE) {
        float values[PIECE];
        int count = read_piece(job, row, first, values);
        uint32_t largest = largest_magnitude(values, count, MX_F32_INFINITY - 1);
        uint32_t seen = atomic_load(&job->largest_value);
        while (seen < largest && !atomic_compare_exchange_weak(&job->largest_value, &seen, largest))
            continue;
    }
}

mxjit_status mxjit_host_global_scale(const mxjit_quantize_args *args, float *global_scale) {
    quantizer job = {0};
    MX_TRY(read_values_args(args, &job));
    if (!global_scale)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "global_scale is NULL");
    if (!job.power_of_two && job.args.columns > 0)
        mx_parallel_for(job.args.rows, job.args.columns / 2, measure_row, &job);

    const double *scales = job.code_values.scale;
    float range = job.largest_element * (float)scales[job.nan_scale - 1];
    float least = FLT_MIN / (float)scales[1]; /* keeps scale * global_scale a normal number */
    float largest = mx_float_of(job.largest_value);
    *global_scale = largest == 0 ? 1 : fmaxf(largest / range, least);
    return MXJIT_OK;
}
