#include "runtime/workload/cast_check.h"

#include <stdlib.h>
#include <string.h>

#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/launch/plan.h"
#include "runtime/workload/gaussian.h"

enum { MOST_ROWS = 70, COLUMNS = 384, LARGEST_BLOCK = 128, POISON = 0xFF };

/* The operands, laid out alike on the host and on the device. */
typedef struct {
    float values[MOST_ROWS * COLUMNS];
    uint8_t codes[MOST_ROWS * COLUMNS];
    uint8_t scales[MOST_ROWS * COLUMNS];
    uint8_t column_codes[COLUMNS * LARGEST_BLOCK];
    uint8_t column_scales[COLUMNS * LARGEST_BLOCK];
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

/* On the host if there is no plan. */
static mxjit_status cast(const mxjit_problem *problem, const mxjit_plan *plan, void *stream,
                         int64_t rows, operands *at) {
    mxjit_quantize_args forth = quantizing(problem, rows, at);
    forth.stream = stream;
    if (problem->op == MXJIT_QUANTIZE)
        return plan ? mxjit_quantize(plan, &forth) : mxjit_host_quantize(&forth);
    mxjit_dequantize_args back = {.size = sizeof back,
                                  .stream = stream,
                                  .format = forth.format,
                                  .block = forth.block,
                                  .rows = rows,
                                  .columns = COLUMNS,
                                  .codes = at->codes,
                                  .scales = at->scales,
                                  .values_type = forth.values_type,
                                  .values = at->values};
    return plan ? mxjit_dequantize(plan, &back) : mxjit_host_dequantize(&back);
}

/* Leaves the cast's input in `host`, and poison everywhere else. */
static mxjit_status draw(const mxjit_problem *problem, int64_t rows, operands *host) {
    mxjit_quantize_args args = quantizing(problem, rows, host);
    void *values = mx_gaussian(args.values_type, rows * COLUMNS, 1, 1);
    if (!values)
        return MX_OUT_OF_MEMORY();
    memset(host, POISON, sizeof *host);
    memcpy(host->values, values, (size_t)(rows * COLUMNS * mxjit_type_bits(args.values_type) / 8));
    free(values);
    if (problem->op == MXJIT_QUANTIZE)
        return MXJIT_OK;
    MX_TRY(mxjit_host_quantize(&args));
    memset(host->values, POISON, sizeof host->values);
    return MXJIT_OK;
}

static mxjit_status compare(const mxjit_plan *plan, void *stream, int64_t rows, operands host[2],
                            operands *device) {
    MX_TRY(draw(&plan->problem, rows, &host[0]));
    MX_TRY(mxjit_upload(plan->device, device, &host[0], sizeof *device));
    MX_TRY(cast(&plan->problem, plan, stream, rows, device));
    MX_TRY(cast(&plan->problem, NULL, NULL, rows, &host[0]));
    MX_TRY(mxjit_synchronize(plan->device, stream));
    MX_TRY(mxjit_download(plan->device, &host[1], device, sizeof *device));
    const uint8_t *expected = (const uint8_t *)&host[0], *got = (const uint8_t *)&host[1];
    int wrong = 0;
    for (size_t i = 0; i < sizeof *device; i++)
        wrong += expected[i] != got[i];
    return wrong ? MX_FAIL(MXJIT_WRONG_RESULT, "%d bytes differ from the host's", wrong) : MXJIT_OK;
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
