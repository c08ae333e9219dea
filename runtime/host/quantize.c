/* Quantizing on the host. Every step is integer or correctly rounded f32 arithmetic, so that a
 * device can give the same bytes. */
#include <float.h>
#include <math.h>
#include <stdatomic.h>

#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/host/floats.h"
#include "runtime/host/matrix.h"
#include "runtime/host/transforms.h"
#include "runtime/problem/casts.h"
#include "runtime/problem/layouts.h"

enum { PIECE = 8 * MX_MAX_BLOCK }; /* elements of a row that are widened at a time */

typedef struct {
    mxjit_quantize_args args;
    mx_scaled_matrix matrix; /* the one being written */
    bool columnwise;
    bool plain_zeros;
    bool as_acts; /* a scale with a mantissa may be zero, and is applied as its reciprocal */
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
    if (args->row_indices || args->values_rows || args->row_weights || args->gradient ||
        args->row_weight_gradients)
        return MX_FAIL(MXJIT_UNSUPPORTED, "only a device gathers rows or applies an activation");
    job->matrix = MX_SCALED_MATRIX_OF(args);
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
    job->carry = mx_scale_rule_carry(job->args.scale_rule, job->matrix.format->element);
    job->plain_zeros = job->args.flags & MXJIT_QUANTIZE_PLAIN_ZEROS;
    return MXJIT_OK;
}

static mxjit_status read_global_scale(quantizer *job) {
    if (job->args.global_scale)
        job->global_scale = *job->args.global_scale;
    if (!isnormal(job->global_scale) || job->global_scale < 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the global scale is %g, but must be positive, finite and not subnormal",
                       job->global_scale);
    job->plain_zeros = true;
    job->as_acts = job->args.flags & MXJIT_QUANTIZE_AS_ACTS;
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
        if (largest == 0 && job->plain_zeros)
            return job->matrix.format->scale->bias;
        int64_t exponent = (largest + job->carry) >> MX_F32_MANTISSA_BITS;
        exponent -= mx_bits_of(job->largest_element) >> MX_F32_MANTISSA_BITS;
        return (uint32_t)mx_max(exponent + job->matrix.format->scale->bias, 0);
    }
    float wanted = mx_float_of(largest) / (job->largest_element * job->global_scale);
    if (job->as_acts)
        return mx_encode(job->scale, wanted, job->scale.largest);
    /* Never zero, so that any reader may divide by it. */
    return (uint32_t)mx_max(mx_encode(job->scale, wanted == 0 ? 1 : wanted, job->scale.largest), 1);
}

/* Leaves in `values` what the elements are to hold. */
MX_INLINE void remove_scale(const quantizer *job, float *values, int block, uint32_t scale) {
    float divisor = (float)job->code_values.scale[scale] * job->global_scale;
    float zero = job->plain_zeros ? 0.0F : -0.0F; /* adding +0 drops the sign of a zero */
    float factor = 1;
    if (job->as_acts) {
        factor = fminf(1 / divisor, FLT_MAX);
        divisor = 1;
    }
    bool is_void = scale == job->nan_scale || job->code_values.scale[scale] == 0;
    for (int group = 0; group < block; group += MX_LANES) {
        for (int i = 0; i < MX_LANES; i++) {
            float left = (values[group + i] + zero) * factor / divisor;
            values[group + i] = mx_float_of(mx_choose(is_void, 0, mx_bits_of(left)));
        }
    }
}

static void nudge(const quantizer *job, int64_t row, int64_t first, float *values, int count) {
    const mxjit_quantize_args *args = &job->args;
    uint32_t key = mx_noise_key(args->seed ? *args->seed : 0, 2 * row + job->columnwise);
    for (int i = 0; i < count; i++)
        values[i] =
            mx_nudge(job->matrix.format->element, args->rounding, values[i], key, first + i);
}

MX_INLINE void encode(mx_codec element, uint8_t *restrict codes, const float *restrict values,
                      int count) {
    for (int group = 0; group < count; group += MX_LANES) {
        uint32_t lanes[MX_LANES];
        for (int i = 0; i < MX_LANES; i++)
            lanes[i] = mx_encode(element, values[group + i], element.largest);
        for (int i = 0; i < MX_LANES; i++)
            codes[group + i] = (uint8_t)lanes[i];
    }
}

/* Reads and transforms the elements from column `first` on, and returns how many there were. */
static int read_piece(const quantizer *job, int64_t row, int64_t first, float values[PIECE]) {
    const mxjit_quantize_args *args = &job->args;
    int count = (int)mx_min(PIECE, job->matrix.columns - first);
    if (job->columnwise) {
        memset(values, 0, count * sizeof *values);
        for (int i = 0; i < mx_min(count, args->rows - first); i++)
            mx_read_floats(&job->values_type, &values[i], args->values,
                           (first + i) * args->values_stride + row, 1);
    } else {
        mx_read_floats(&job->values_type, values, args->values, row * args->values_stride + first,
                       count);
    }
    if (args->flags & MXJIT_QUANTIZE_HADAMARD)
        mx_hadamard(values, count, (uint32_t)args->hadamard_signs);
    return count;
}

static void write_piece(const mx_scaled_matrix *m, int64_t row, int64_t first, int count,
                        const uint8_t *codes, const uint8_t *scales) {
    int bits = mx_format_bits(m->format);
    uint8_t bytes[PIECE];
    mx_pack_codes(bytes, codes, bits, count);
    mx_layout_write(bytes, (uint8_t *)m->codes, m->codes_layout, m->codes_stride, row,
                    first * bits / 8, count * bits / 8);
    mx_layout_write(scales, (uint8_t *)m->scales, m->scales_layout, m->scales_stride, row,
                    first / m->block, count / m->block);
}

MX_VECTORIZED static void quantize_row(void *context, int64_t row) {
    const quantizer *job = context;
    int block = job->matrix.block;
    for (int64_t first = 0; first < job->matrix.columns; first += PIECE) {
        float values[PIECE];
        uint8_t codes[PIECE];
        uint8_t scales[PIECE / MX_MIN_BLOCK];
        int count = read_piece(job, row, first, values);
        for (int i = 0; i < count; i += block) {
            uint32_t scale = choose_scale(job, largest_magnitude(values + i, block, UINT32_MAX));
            scales[i / block] = (uint8_t)scale;
            remove_scale(job, values + i, block, scale);
        }
        if (job->args.rounding != MXJIT_ROUND_TIES_EVEN)
            nudge(job, row, first, values, count);
        encode(job->element, codes, values, count);
        write_piece(&job->matrix, row, first, count, codes, scales);
    }
}

static void clear_padding(const uint8_t *data, mxjit_layout layout, int64_t rows, int64_t stride) {
    if (layout != MXJIT_LAYOUT_LINEAR)
        memset((uint8_t *)data, 0, mxjit_layout_bytes(layout, rows, stride));
}

static void quantize_into(quantizer *job, mx_scaled_matrix m, bool columnwise) {
    if (m.rows == 0 || m.columns == 0)
        return;
    job->matrix = m;
    job->columnwise = columnwise;
    clear_padding(m.codes, m.codes_layout, m.rows, m.codes_stride);
    clear_padding(m.scales, m.scales_layout, m.rows, m.scales_stride);
    mx_parallel_for(m.rows, m.columns, quantize_row, job);
}

static mxjit_status read_transpose(const quantizer *job, mx_scaled_matrix *transpose) {
    const mxjit_quantize_args *args = &job->args;
    if (!(args->flags & MXJIT_QUANTIZE_COLUMNWISE))
        return MXJIT_OK;
    *transpose = (mx_scaled_matrix){
        job->matrix.format,
        job->matrix.block,
        args->columns,
        mx_round_up(args->rows, job->matrix.block),
        args->column_codes,
        args->column_codes_stride,
        args->column_scales,
        args->column_scales_stride,
        args->column_codes_layout,
        args->column_scales_layout,
    };
    mxjit_status status = mx_resolve_scaled_matrix(transpose);
    return status ? MX_FAIL(status, "of the columnwise results, %s", mxjit_last_error()) : MXJIT_OK;
}

static mxjit_status check_apart(const quantizer *job, const mx_scaled_matrix *transpose) {
    const mxjit_quantize_args *args = &job->args;
    int bytes = job->values_type.bytes;
    mx_region regions[5] = {mx_host_region("values", args->values, args->rows,
                                           args->columns * bytes, args->values_stride * bytes)};
    mx_scaled_regions(&job->matrix, regions + 1);
    if (transpose->format)
        mx_scaled_regions(transpose, regions + 3);
    for (int i = 1; i < MX_COUNT(regions); i++)
        MX_TRY(mx_region_check_apart(&regions[i], regions, i));
    return MXJIT_OK;
}

mxjit_status mxjit_host_quantize(const mxjit_quantize_args *args) {
    quantizer job = {.global_scale = 1};
    mxjit_problem problem;
    mx_scaled_matrix transpose = {0};
    MX_TRY(read_values_args(args, &job));
    MX_TRY(mx_quantize_problem(&job.args, &problem));
    MX_TRY(mx_quantize_check_extras(&job.args));
    MX_TRY(mx_resolve_scaled_matrix(&job.matrix));
    MX_TRY(read_transpose(&job, &transpose));
    MX_TRY(check_apart(&job, &transpose));
    MX_TRY(job.power_of_two ? read_exponent_rule(&job) : read_global_scale(&job));
    quantize_into(&job, job.matrix, false);
    quantize_into(&job, transpose, true);
    return MXJIT_OK;
}

MX_VECTORIZED static void measure_row(void *context, int64_t row) {
    quantizer *job = context;
    for (int64_t first = 0; first < job->matrix.columns; first += PIECE) {
        float values[PIECE];
        int count = read_piece(job, row, first, values);
        uint32_t largest = largest_magnitude(values, count, MX_F32_INFINITY - 1);
        uint32_t seen = atomic_load(&job->largest_value);
        while (seen < largest && !atomic_compare_exchange_weak(&job->largest_value, &seen, largest))
            continue;
    }
}

static void measure_values(quantizer *job) {
    const mxjit_quantize_args *args = &job->args;
    mx_parallel_for(args->rows, args->columns / 2, measure_row, job);
    /* Only the transform gives the transpose other magnitudes. */
    if (!(args->flags & MXJIT_QUANTIZE_HADAMARD) || !(args->flags & MXJIT_QUANTIZE_COLUMNWISE))
        return;
    job->columnwise = true;
    job->matrix.columns = mx_round_up(args->rows, job->matrix.block);
    mx_parallel_for(args->columns, args->rows, measure_row, job);
}

mxjit_status mxjit_host_global_scale(const mxjit_quantize_args *args, float *global_scale) {
    quantizer job = {0};
    MX_TRY(read_values_args(args, &job));
    if (!global_scale)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "global_scale is NULL");
    if (!job.power_of_two && job.args.rows > 0 && job.args.columns > 0)
        measure_values(&job);

    const double *scales = job.code_values.scale;
    float range = job.largest_element * (float)scales[job.nan_scale - 1];
    float least = FLT_MIN / (float)scales[1]; /* keeps scale * global_scale a normal number */
    float largest = mx_float_of(job.largest_value);
    *global_scale = largest == 0 ? 1 : fmaxf(largest / range, least);
    return MXJIT_OK;
}
