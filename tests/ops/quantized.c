#include "tests/ops/quantized.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static buffer create(int element_bytes, int64_t rows, int64_t width, int gap) {
    int64_t after = test_options.backend == MXJIT_BACKEND_SIM ? 0 : 4096;
    return buffer_create(shared_device(0), element_bytes,
                         (buffer_shape){rows, width, gap, .before = gap % 16, .after = after});
}

static buffer create_result(mxjit_layout layout, int64_t rows, int64_t row_bytes, int gap) {
    if (layout == MXJIT_LAYOUT_LINEAR)
        return create(1, rows, row_bytes, gap);
    return create(1, 1, (int64_t)mxjit_layout_bytes(layout, rows, row_bytes), 0);
}

buffer upload_number(const void *data, int bytes) {
    if (!data)
        return (buffer){0};
    buffer number = create(bytes, 1, 1, 0);
    memcpy(number.host, data, bytes);
    buffer_upload(&number);
    return number;
}

static void create_results(quantized *q) {
    mxjit_quantize_args *a = &q->args;
    int64_t bits = mxjit_type_bits(a->format);
    q->results[CODES] = create_result(a->codes_layout, a->rows, a->columns * bits / 8, q->gap);
    q->results[SCALES] = create_result(a->scales_layout, a->rows, a->columns / a->block, q->gap);
    a->codes_stride = a->codes_layout ? 0 : q->results[CODES].stride;
    a->scales_stride = a->scales_layout ? 0 : q->results[SCALES].stride;
    if (a->flags & MXJIT_QUANTIZE_COLUMNWISE) {
        int64_t blocks = mx_ceil_div(a->rows, a->block);
        q->results[COLUMN_CODES] =
            create_result(a->column_codes_layout, a->columns, blocks * a->block * bits / 8, q->gap);
        q->results[COLUMN_SCALES] =
            create_result(a->column_scales_layout, a->columns, blocks, q->gap);
        a->column_codes_stride = a->column_codes_layout ? 0 : q->results[COLUMN_CODES].stride;
        a->column_scales_stride = a->column_scales_layout ? 0 : q->results[COLUMN_SCALES].stride;
    }
    for (int i = 0; i < RESULT_COUNT; i++)
        buffer_upload(&q->results[i]);
}

static void point_at_results(const quantized *q, bool on_device, mxjit_quantize_args *args) {
    void **fields[] = {&args->codes, &args->scales, &args->column_codes, &args->column_scales};
    for (int i = 0; i < RESULT_COUNT; i++)
        *fields[i] = on_device ? q->results[i].device : q->results[i].host;
}

static mxjit_plan *plan_for(mxjit_problem problem, int gap) {
    problem.flags |= gap % 16 ? MXJIT_PROBLEM_UNALIGNED : 0;
    mxjit_plan *plan;
    ASSERT_OK(mxjit_plan_create(shared_device(0), &problem, NULL, &plan));
    return plan;
}

static void quantize_on_device(const quantized *q) {
    mxjit_quantize_args args = q->args;
    int bytes = mxjit_type_bits(args.values_type) / 8;
    buffer values = create(bytes, args.rows, args.columns, q->gap);
    for (int64_t row = 0; row < args.rows; row++)
        memcpy(buffer_at(&values, row, 0), (const char *)args.values + row * args.columns * bytes,
               args.columns * bytes);
    buffer_upload(&values);
    buffer global_scale = upload_number(args.global_scale, sizeof(float));
    buffer seed = upload_number(args.seed, sizeof(uint64_t));
    args.values = values.device;
    args.values_stride = values.stride;
    args.global_scale = (const float *)global_scale.device;
    args.seed = (const uint64_t *)seed.device;
    point_at_results(q, true, &args);

    mxjit_problem problem = {.size = sizeof problem};
    ASSERT_OK(mxjit_quantize_problem(&args, &problem));
    mxjit_plan *plan = plan_for(problem, q->gap);
    ASSERT_OK(mxjit_quantize(plan, &args));
    ASSERT_OK(mxjit_synchronize(shared_device(0), NULL));
    mxjit_plan_destroy(plan);
    buffer_destroy(&values);
    buffer_destroy(&global_scale);
    buffer_destroy(&seed);
}

static bool both_are_nan(mxjit_type type, const uint8_t *a, const uint8_t *b) {
    float values[2] = {0};
    if (type != MXJIT_NONE) {
        ASSERT_OK(mxjit_host_convert(&values[0], MXJIT_F32, a, type, 1));
        ASSERT_OK(mxjit_host_convert(&values[1], MXJIT_F32, b, type, 1));
    }
    return isnan(values[0]) && isnan(values[1]);
}

/* The poison is compared too. Among floats of that `type`, one NaN is as good as another. */
static void assert_copies_agree(const quantized *q, const buffer *b, const char *name,
                                mxjit_type type) {
    if (!b->host)
        return;
    uint8_t *got = malloc(b->bytes);
    ASSERT_OK(mxjit_download(b->owner, got, b->device - b->lead, b->bytes));
    const uint8_t *expected = b->host - b->lead;
    const mxjit_quantize_args *a = &q->args;
    for (size_t i = 0; i < b->bytes; i += b->element_bytes)
        if (memcmp(got + i, expected + i, b->element_bytes) != 0 &&
            !both_are_nan(type, got + i, expected + i))
            ck_abort_msg("byte %zu of %s is %#x on the device and %#x on the host: %s/%d from %s, "
                         "%d x %d, rule %d, rounding %d, flags %u, gap %d",
                         i, name, got[i], expected[i], mxjit_type_name(a->format), a->block,
                         mxjit_type_name(a->values_type), (int)a->rows, (int)a->columns,
                         a->scale_rule, a->rounding, a->flags, q->gap);
    free(got);
}

quantized quantized_open(mxjit_quantize_args args, int gap) {
    static const char *const names[] = {"codes", "scales", "column_codes", "column_scales"};
    args.size = sizeof args;
    args.block = args.block ? args.block : mxjit_type_block(args.format);
    quantized q = {args, .gap = gap};
    create_results(&q);
    point_at_results(&q, false, &q.args);
    ASSERT_OK(mxjit_host_quantize(&q.args));
    quantize_on_device(&q);
    for (int i = 0; i < RESULT_COUNT; i++)
        assert_copies_agree(&q, &q.results[i], names[i], MXJIT_NONE);
    return q;
}

void quantized_close(quantized *q) {
    for (int i = 0; i < RESULT_COUNT; i++)
        buffer_destroy(&q->results[i]);
}

buffer quantized_values(const quantized *q, mxjit_type type) {
    const mxjit_quantize_args *from = &q->args;
    buffer values = create(mxjit_type_bits(type) / 8, from->rows, from->columns, q->gap);
    buffer_upload(&values);
    mxjit_dequantize_args args = {.size = sizeof args,
                                  .format = from->format,
                                  .block = from->block,
                                  .rows = from->rows,
                                  .columns = from->columns,
                                  .codes = from->codes,
                                  .codes_stride = from->codes_stride,
                                  .scales = from->scales,
                                  .scales_stride = from->scales_stride,
                                  .codes_layout = from->codes_layout,
                                  .scales_layout = from->scales_layout,
                                  .global_scale = from->global_scale,
                                  .values_type = type,
                                  .values = values.host,
                                  .values_stride = values.stride};
    ASSERT_OK(mxjit_host_dequantize(&args));

    buffer global_scale = upload_number(args.global_scale, sizeof(float));
    args.global_scale = (const float *)global_scale.device;
    args.codes = q->results[CODES].device;
    args.scales = q->results[SCALES].device;
    args.values = values.device;
    mxjit_problem problem = {.size = sizeof problem};
    ASSERT_OK(mxjit_dequantize_problem(&args, &problem));
    mxjit_plan *plan = plan_for(problem, q->gap);
    ASSERT_OK(mxjit_dequantize(plan, &args));
    ASSERT_OK(mxjit_synchronize(shared_device(0), NULL));
    assert_copies_agree(q, &values, "the dequantized values", type);
    mxjit_plan_destroy(plan);
    buffer_destroy(&global_scale);
    return values;
}

void *draw_values(dice *d, mxjit_type type, int64_t count) {
    int bytes = mxjit_type_bits(type) / 8;
    char *values = malloc(count * bytes);
    ck_assert_ptr_nonnull(values);
    for (int64_t first = 0; first < count; first += 16) {
        float run[16];
        float size = dice_one_in(d, 12) ? 0 : ldexpf(1, dice_between(d, -6, 4));
        for (int i = 0; i < MX_COUNT(run); i++)
            run[i] = size * dice_normal(d);
        if (mxjit_host_convert(values + first * bytes, type, run, MXJIT_F32, 16) != MXJIT_OK)
            ck_abort_msg("%s", mxjit_last_error());
    }
    return values;
}

mxjit_tensor vector_of(const char *file, const char *name) {
    static mxjit_safetensors *open;
    static char open_name[64];
    const char *path = test_vector_path(test_format("%s.safetensors", file));
    if (!open || strcmp(open_name, file) != 0) {
        mxjit_safetensors_close(open);
        ASSERT_OK(mxjit_safetensors_open(path, &open));
        strncpy(open_name, file, sizeof open_name - 1);
    }
    mxjit_tensor tensor = {.size = sizeof tensor};
    ASSERT_OK(mxjit_safetensors_find(open, name, &tensor));
    return tensor;
}

void assert_matches_vector(const buffer *got, mxjit_tensor expected) {
    int64_t row_bytes = got->width * got->element_bytes;
    int64_t stride = (int64_t)expected.bytes / (got->rows == 1 ? 1 : expected.shape[0]);
    ck_assert(row_bytes <= stride && got->rows * stride <= (int64_t)expected.bytes);
    for (int64_t row = 0; row < got->rows; row++) {
        const uint8_t *wanted = (const uint8_t *)expected.data + row * stride;
        for (int64_t i = 0; i < row_bytes; i++)
            if (buffer_at(got, row, 0)[i] != wanted[i])
                ck_abort_msg("%s: byte %d of row %d is %#x, not %#x", expected.name, (int)i,
                             (int)row, buffer_at(got, row, 0)[i], wanted[i]);
    }
}

void quantized_as_x(const quantized *q, int codes, mxjit_gemm_args *args) {
    const mxjit_quantize_args *a = &q->args;
    bool columnwise = codes == COLUMN_CODES;
    args->x = q->results[codes].device;
    args->x_stride = columnwise ? a->column_codes_stride : a->codes_stride;
    args->x_layout = columnwise ? a->column_codes_layout : a->codes_layout;
    args->x_scales = q->results[codes + 1].device;
    args->x_scales_stride = columnwise ? a->column_scales_stride : a->scales_stride;
    args->x_scales_layout = columnwise ? a->column_scales_layout : a->scales_layout;
}
