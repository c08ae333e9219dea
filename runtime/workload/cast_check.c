#include "runtime/workload/cast_check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/launch/plan.h"
#include "runtime/problem/casts.h"
#include "runtime/workload/cast_source.h"
#include "runtime/workload/gaussian.h"

enum { MOST_ROWS = MX_CAST_ROWS, COLUMNS = MX_CAST_COLUMNS, LARGEST_BLOCK = 128, POISON = 0xFF };

/* The operands, laid out alike on the host and on the device. */
typedef struct {
    float values[MOST_ROWS * COLUMNS];
    uint8_t codes[MOST_ROWS * COLUMNS];
    uint8_t scales[MOST_ROWS * COLUMNS];
    uint8_t column_codes[COLUMNS * LARGEST_BLOCK];
    uint8_t column_scales[COLUMNS * LARGEST_BLOCK];
    _Alignas(16) mx_cast_source source; /* from which a device may have to make those values */
    uint64_t seed;
} operands;

static mxjit_quantize_args quantizing(const mxjit_problem *problem, int64_t rows, operands *at) {
    bool columnwise = problem->quantize_flags & MXJIT_QUANTIZE_COLUMNWISE;
    bool is_forward = problem->op == MXJIT_QUANTIZE;
    return (mxjit_quantize_args){
        .size = sizeof(mxjit_quantize_args),
        .format = is_forward ? problem->acts : problem->x,
        .block = problem->acts_block,
        .scale_rule = problem->scale_rule,
        .values_type = is_forward ? problem->x : problem->y,
        .rows = rows,
        .columns = COLUMNS,
        .values = at->values,
        .codes = at->codes,
        .scales = at->scales,
        .rounding = problem->rounding,
        .flags = problem->quantize_flags,
        .hadamard_signs = problem->quantize_flags & MXJIT_QUANTIZE_HADAMARD ? 0x6A35 : 0,
        .seed = problem->rounding == MXJIT_ROUND_STOCHASTIC ? &at->seed : NULL,
        .column_codes = columnwise ? at->column_codes : NULL,
        .column_scales = columnwise ? at->column_scales : NULL,
    };
}

static mxjit_dequantize_args undoing(const mxjit_quantize_args *forth) {
    return (mxjit_dequantize_args){.size = sizeof(mxjit_dequantize_args),
                                   .stream = forth->stream,
                                   .format = forth->format,
                                   .block = forth->block,
                                   .rows = forth->rows,
                                   .columns = forth->columns,
                                   .codes = forth->codes,
                                   .scales = forth->scales,
                                   .values_type = forth->values_type,
                                   .values = (void *)forth->values};
}

/* On the host if there is no plan. */
static mxjit_status cast(const mxjit_problem *problem, const mxjit_plan *plan, void *stream,
                         int64_t rows, operands *at) {
    mxjit_quantize_args forth = quantizing(problem, rows, at);
    forth.stream = stream;
    if (plan && mx_has_source(problem))
        mx_cast_source_use(problem, &at->source, &forth);
    if (problem->op == MXJIT_QUANTIZE)
        return plan ? mxjit_quantize(plan, &forth) : mxjit_host_quantize(&forth);
    mxjit_dequantize_args back = undoing(&forth);
    return plan ? mxjit_dequantize(plan, &back) : mxjit_host_dequantize(&back);
}

/* Leaves the cast's input in `host`, and poison everywhere else. */
static mxjit_status draw(const mxjit_problem *problem, int64_t rows, operands *host) {
    memset(host, POISON, sizeof *host);
    if (mx_has_source(problem))
        return mx_cast_source_draw(problem, &host->source, host->values);
    mxjit_quantize_args args = quantizing(problem, rows, host);
    void *values = mx_gaussian(args.values_type, rows * COLUMNS, 1, 1);
    if (!values)
        return MX_OUT_OF_MEMORY();
    memcpy(host->values, values, (size_t)(rows * COLUMNS * mxjit_type_bits(args.values_type) / 8));
    free(values);
    if (problem->op == MXJIT_QUANTIZE)
        return MXJIT_OK;
    MX_TRY(mxjit_host_quantize(&args));
    memset(host->values, POISON, sizeof host->values);
    return MXJIT_OK;
}

static mxjit_status compare_bytes(const operands host[2]) {
    const uint8_t *expected = (const uint8_t *)&host[0], *got = (const uint8_t *)&host[1];
    int wrong = 0;
    for (size_t i = 0; i < sizeof *host; i++)
        wrong += expected[i] != got[i];
    return wrong ? MX_FAIL(MXJIT_WRONG_RESULT, "%d bytes differ from the host's", wrong) : MXJIT_OK;
}

/* A kernel's activation is not exact, so a few elements round the other way. */
static mxjit_status compare_numbers(const char *name, const float *expected, const float *got,
                                    int64_t count) {
    enum { ONE_IN = 128 };
    float largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = isfinite(expected[i]) ? fmaxf(largest, fabsf(expected[i])) : largest;
    int wrong = 0;
    for (int64_t i = 0; i < count; i++)
        wrong += isfinite(expected[i]) ? !(fabsf(got[i] - expected[i]) <= 0x1p-14F * largest)
                                       : isfinite(got[i]) != 0;
    if (wrong > count / ONE_IN)
        return MX_FAIL(MXJIT_WRONG_RESULT, "%d of the %s differ from the host's", wrong, name);
    return MXJIT_OK;
}

static mxjit_status compare_decoded(const mxjit_problem *problem, int64_t rows, operands host[2],
                                    bool columnwise) {
    int64_t count = COLUMNS * (columnwise ? mx_round_up(rows, problem->acts_block) : rows);
    float *decoded = calloc(2 * (size_t)count, sizeof *decoded);
    mxjit_status status = decoded ? MXJIT_OK : MX_OUT_OF_MEMORY();
    for (int i = 0; i < 2 && status == MXJIT_OK; i++) {
        mxjit_quantize_args forth = quantizing(problem, rows, &host[i]);
        mxjit_dequantize_args back = undoing(&forth);
        back.values_type = MXJIT_F32;
        back.values = decoded + i * count;
        if (columnwise) {
            back.rows = COLUMNS;
            back.columns = count / COLUMNS;
            back.codes = forth.column_codes;
            back.scales = forth.column_scales;
        }
        status = mxjit_host_dequantize(&back);
    }
    if (status == MXJIT_OK)
        status = compare_numbers(columnwise ? "columnwise elements" : "rowwise elements", decoded,
                                 decoded + count, count);
    free(decoded);
    return status;
}

static mxjit_status compare_activated(const mxjit_problem *problem, int64_t rows,
                                      operands host[2]) {
    MX_TRY(compare_decoded(problem, rows, host, false));
    if (problem->quantize_flags & MXJIT_QUANTIZE_COLUMNWISE)
        MX_TRY(compare_decoded(problem, rows, host, true));
    if (!mx_is_backward(problem))
        return MXJIT_OK;
    int64_t shares = rows * COLUMNS / problem->acts_block / mx_activation_inputs(problem);
    return compare_numbers("row_weight_gradients", host[0].source.row_weight_gradients,
                           host[1].source.row_weight_gradients, shares);
}

static mxjit_status compare(const mxjit_plan *plan, void *stream, int64_t rows, operands host[2],
                            operands *device) {
    const mxjit_problem *problem = &plan->problem;
    MX_TRY(draw(problem, rows, &host[0]));
    memcpy(&host[1], &host[0], sizeof *host); /* with its padding, which is compared too */
    if (mx_is_backward(problem))
        memset(host[1].source.row_weight_gradients, POISON, sizeof(float[MX_CAST_SHARES]));
    MX_TRY(mxjit_upload(plan->device, device, &host[1], sizeof *device));
    MX_TRY(cast(problem, plan, stream, rows, device));
    MX_TRY(cast(problem, NULL, NULL, rows, &host[0]));
    MX_TRY(mxjit_synchronize(plan->device, stream));
    MX_TRY(mxjit_download(plan->device, &host[1], device, sizeof *device));
    return problem->activation ? compare_activated(problem, rows, host) : compare_bytes(host);
}

mxjit_status mx_check_cast(const mxjit_plan *plan, int64_t rows) {
    void *device;
    MX_TRY(mxjit_alloc(plan->device, sizeof(operands), &device));
    operands *host = malloc(2 * sizeof *host);
    void *stream = NULL;
    mxjit_status status =
        host ? MX_DRIVER(plan->device, create_stream, &stream) : MX_OUT_OF_MEMORY();
    if (status == MXJIT_OK) {
        status = compare(plan, stream, mx_min(rows, MOST_ROWS), host, device);
        MX_DRIVER(plan->device, destroy_stream, stream);
    }
    free(host);
    mxjit_free(plan->device, device);
    return status;
}
