#include "runtime/reference/folding.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

enum {
    X_HEADROOM = 7,    /* a row's largest magnitude lands in [2^7, 2^8) */
    SCALE_SPREAD = 11, /* the binades below its highest that a row's scales may lie */
    NAN_SCALE = 255,
    NANOSECONDS = 4, /* for each element */
};

typedef struct {
    uint16_t *x;
    int64_t columns;
    mx_codec codec;
    mx_code_values values;
} x_job;

static void fold_x_row(void *context, int64_t row) {
    const x_job *job = context;
    uint16_t *x = job->x + row * job->columns;
    int largest = 0;
    for (int64_t i = 0; i < job->columns; i++)
        largest = (int)mx_max(largest, x[i] & 0x7FFF);
    int exponent = (int)mx_max((largest >> 7) - MX_F32_BIAS - X_HEADROOM, 1 - MX_F32_BIAS);
    bool is_finite = (uint32_t)largest << 16 < MX_F32_INFINITY;
    double factor = is_finite ? ldexp(1, exponent) : NAN;
    for (int64_t i = 0; i < job->columns; i++) {
        float scaled = (float)(mx_float_of((uint32_t)x[i] << 16) / factor);
        uint32_t code = mx_encode(job->codec, scaled, job->codec.largest);
        x[i] = (uint16_t)(mx_bits_of((float)(job->values.element[code] * factor)) >> 16);
    }
}

void mx_fold_x(uint16_t *x, int64_t rows, int64_t columns) {
    const mx_format *operand = mx_format_of(MXJIT_MXFP8_E4M3);
    x_job job = {.columns = columns, .codec = mx_codec_of(operand->element)};
    job.x = x;
    mx_tabulate_codes(operand, &job.values);
    mx_parallel_for(rows, NANOSECONDS * columns, fold_x_row, &job);
}

typedef struct {
    mx_scaled_matrix from;
    uint8_t *codes;
    uint8_t *scales;
    mx_codec codec;
    mx_code_values values;
} weights_job;

static bool is_all_zero(const uint8_t *codes, int bytes) {
    for (int i = 0; i < bytes; i++)
        if (codes[i] & 0x77)
            return false;
    return true;
}

static void fold_weight_row(void *context, int64_t row) {
    const weights_job *job = context;
    const mx_scaled_matrix *from = &job->from;
    int block_bytes = from->block / 2;
    int64_t blocks = from->columns / from->block;
    uint8_t *codes = job->codes + row * blocks * block_bytes;
    uint8_t *scales = job->scales + row * blocks;
    memcpy(codes, from->codes + row * from->codes_stride, (size_t)(blocks * block_bytes));
    memcpy(scales, from->scales + row * from->scales_stride, (size_t)blocks);

    int highest = 0;
    for (int64_t i = 0; i < blocks; i++)
        if (scales[i] != NAN_SCALE && !is_all_zero(codes + i * block_bytes, block_bytes))
            highest = (int)mx_max(highest, scales[i]);
    for (int64_t i = 0; i < blocks; i++) {
        int halvings = highest - SCALE_SPREAD - scales[i];
        for (int j = 0; halvings > 0 && j < from->block; j++) {
            uint8_t *byte = &codes[i * block_bytes + j / 2];
            int shift = j % 2 * 4;
            float halved = (float)ldexp(job->values.element[*byte >> shift & 15], -halvings);
            uint32_t code = mx_encode(job->codec, halved, job->codec.largest);
            *byte = (uint8_t)((*byte & (0xF0 >> shift)) | code << shift);
        }
        scales[i] += mx_max(halvings, 0);
    }
}

mxjit_status mx_fold_weights(mx_scaled_matrix *weights, void **copy) {
    int64_t code_bytes = weights->rows * weights->columns / 2;
    uint8_t *bytes = malloc((size_t)(code_bytes + 2 * code_bytes / weights->block));
    *copy = bytes;
    if (!bytes)
        return MX_OUT_OF_MEMORY();
    weights_job job = {*weights, bytes, bytes + code_bytes,
                       .codec = mx_codec_of(weights->format->element)};
    mx_tabulate_codes(weights->format, &job.values);
    mx_parallel_for(weights->rows, weights->columns, fold_weight_row, &job);
    weights->codes = job.codes;
    weights->codes_stride = weights->columns / 2;
    weights->scales = job.scales;
    weights->scales_stride = weights->columns / weights->block;
    return MXJIT_OK;
}
