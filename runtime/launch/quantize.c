/* mxjit_quantize and mxjit_dequantize: check their arguments, and make a recipe's inputs of them.
 */
#include <inttypes.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/launch/launch.h"
#include "runtime/launch/scaled.h"
#include "runtime/problem/casts.h"
#include "runtime/problem/problem.h"
#include "runtime/problem/text.h"

enum { GLOBAL_SCALE, SEED, VALUES, ROWWISE, COLUMNWISE = ROWWISE + MX_PARTS };
enum { OPERAND_COUNT = COLUMNWISE + MX_PARTS };

typedef struct {
    const mxjit_problem *problem;
    int64_t rows;
    int64_t columns;
    mx_operand operands[OPERAND_COUNT];
    mx_call call;
} cast;

static mxjit_status check_serves(const mxjit_problem *planned, const mxjit_problem *wanted) {
    if (planned->op == wanted->op && planned->x == wanted->x && planned->y == wanted->y &&
        planned->acts == wanted->acts && planned->acts_block == wanted->acts_block &&
        planned->scale_rule == wanted->scale_rule && planned->rounding == wanted->rounding &&
        planned->quantize_flags == wanted->quantize_flags)
        return MXJIT_OK;
    char texts[2][MX_PROBLEM_TEXT_BYTES];
    mx_problem_describe(planned, texts[0]);
    mx_problem_describe(wanted, texts[1]);
    return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the plan is for %s, but the arguments need %s",
                   texts[0], texts[1]);
}

static bool is_empty(const cast *c) {
    return c->rows == 0 || c->columns == 0;
}

static mxjit_status begin(cast *c, const mxjit_plan *plan, const mxjit_problem *wanted,
                          void *stream, uint64_t flags) {
    MX_TRY(mx_check_given("the plan", plan));
    c->problem = &plan->problem;
    MX_TRY(check_serves(c->problem, wanted));
    if (flags & ~(uint64_t)MXJIT_LAUNCH_NO_OVERLAP)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "launch_flags takes only MXJIT_LAUNCH_NO_OVERLAP");
    if (is_empty(c))
        return MXJIT_OK;
    MX_TRY(mx_problem_check_m(c->problem, c->rows));
    MX_TRY(mx_check_extent("columns", c->columns, MX_MAX_K));
    if (c->columns % wanted->acts_block != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "a row of %" PRId64 " elements is not a multiple of the block, %d",
                       c->columns, wanted->acts_block);
    c->call = (mx_call){.stream = stream,
                        .may_overlap = !flags,
                        .inputs[MX_IN_M] = c->rows,
                        .inputs[MX_IN_COLUMNS] = c->columns};
    return MXJIT_OK;
}

static mxjit_status read_values(cast *c, const void *values, mxjit_type type, int64_t stride,
                                mx_input data_input, mx_input stride_input) {
    mx_matrix matrix = {values, c->rows, c->columns, stride, mxjit_type_bits(type) / 8};
    MX_TRY(mx_operand_matrix("values", matrix, &c->operands[VALUES]));
    c->call.inputs[data_input] = (intptr_t)values;
    c->call.inputs[stride_input] = c->operands[VALUES].stride;
    return mx_operand_check_rows(c->problem, &c->operands[VALUES], MX_ROW_ALIGNMENT);
}

static mxjit_status read_number(cast *c, int operand, const char *name, const void *number,
                                int bytes, mx_input input) {
    c->call.inputs[input] = (intptr_t)number;
    return mx_operand_vector(name, number, number != NULL, bytes, &c->operands[operand]);
}

static void widen(int64_t *span, int64_t extent) {
    *span = mx_max(*span, extent);
}

/* The kernel spans all the padding of its results, which it must fill. */
static mxjit_status read_scaled(cast *c, int first, const mx_scaled *matrix,
                                const mx_part_inputs which[MX_PARTS]) {
    mx_operand *parts = &c->operands[first];
    int64_t *inputs = c->call.inputs;
    MX_TRY(mx_scaled_read(matrix, which, parts, inputs));
    int64_t *down = &inputs[first == COLUMNWISE ? MX_IN_SPAN_COLUMNS : MX_IN_SPAN_ROWS];
    int64_t *across = &inputs[first == COLUMNWISE ? MX_IN_SPAN_ROWS : MX_IN_SPAN_COLUMNS];
    int64_t code_blocks =
        mx_ceil_div(parts[MX_CODES].row_bytes, mx_block_bytes(matrix->format, matrix->block));
    widen(down, mx_max(parts[MX_CODES].rows, parts[MX_SCALES].rows));
    widen(across, mx_max(code_blocks, parts[MX_SCALES].row_bytes) * matrix->block);
    return mx_operand_check_rows(c->problem, &parts[MX_CODES],
                                 mx_codes_alignment(matrix->format, matrix->block));
}

static mxjit_status read_results(cast *c, const mxjit_quantize_args *args) {
    const mx_format *format = mx_format_of(args->format);
    int block = c->problem->acts_block;
    mx_scaled rowwise = {format, block, c->rows, c->columns,
                         .parts = {{args->codes, args->codes_stride, args->codes_layout},
                                   {args->scales, args->scales_stride, args->scales_layout}}};
    MX_TRY(read_scaled(c, ROWWISE, &rowwise, mx_row_inputs));
    if (!(args->flags & MXJIT_QUANTIZE_COLUMNWISE))
        return MXJIT_OK;
    mx_scaled columnwise = {
        format, block, c->columns, mx_round_up(c->rows, block),
        .parts = {{args->column_codes, args->column_codes_stride, args->column_codes_layout},
                  {args->column_scales, args->column_scales_stride, args->column_scales_layout}}};
    return read_scaled(c, COLUMNWISE, &columnwise, mx_column_inputs);
}

/* The operands from `first` up to `end` are the ones that it writes. */
static mxjit_status launch(const mxjit_plan *plan, cast *c, int first, int end) {
    for (int written = first; written < end; written++) {
        MX_TRY(mx_operand_check_apart(&c->operands[written], c->operands, written));
        MX_TRY(
            mx_operand_check_apart(&c->operands[written], c->operands + end, OPERAND_COUNT - end));
    }
    mx_launches launches;
    MX_TRY(mx_launches_prepare(plan, mx_steps_for(plan, c->rows), &c->call, &launches));
    return mx_launches_start(plan, &launches);
}

mxjit_status mxjit_quantize(const mxjit_plan *plan, const mxjit_quantize_args *args) {
    mxjit_quantize_args ours;
    mxjit_problem wanted;
    MX_TRY(MX_SIZED_READ(mxjit_quantize_args, args, &ours));
    MX_TRY(mx_quantize_problem(&ours, &wanted));
    cast c = {.rows = ours.rows, .columns = ours.columns};
    MX_TRY(begin(&c, plan, &wanted, ours.stream, ours.launch_flags));
    if (is_empty(&c))
        return MXJIT_OK;
    MX_TRY(mx_quantize_check_extras(&ours));
    if (ours.global_scale && !mx_format_has_global_scale(mx_format_of(ours.format)))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s is quantized without a global scale",
                       mxjit_type_name(ours.format));

    MX_TRY(read_values(&c, ours.values, ours.values_type, ours.values_stride, MX_IN_X,
                       MX_IN_X_STRIDE));
    MX_TRY(read_number(&c, GLOBAL_SCALE, "global_scale", ours.global_scale, sizeof(float),
                       MX_IN_X_GLOBAL_SCALE));
    MX_TRY(read_number(&c, SEED, "seed", ours.seed, sizeof(uint64_t), MX_IN_SEED));
    c.call.inputs[MX_IN_HADAMARD_SIGNS] = (int64_t)ours.hadamard_signs;
    MX_TRY(read_results(&c, &ours));
    return launch(plan, &c, ROWWISE, OPERAND_COUNT);
}

mxjit_status mxjit_dequantize(const mxjit_plan *plan, const mxjit_dequantize_args *args) {
    mxjit_dequantize_args ours;
    mxjit_problem wanted;
    MX_TRY(MX_SIZED_READ(mxjit_dequantize_args, args, &ours));
    MX_TRY(mx_dequantize_problem(&ours, &wanted));
    cast c = {.rows = ours.rows, .columns = ours.columns};
    MX_TRY(begin(&c, plan, &wanted, ours.stream, ours.launch_flags));
    if (is_empty(&c))
        return MXJIT_OK;

    mx_scaled source = {mx_format_of(ours.format), wanted.acts_block, c.rows, c.columns,
                        .parts = {{ours.codes, ours.codes_stride, ours.codes_layout},
                                  {ours.scales, ours.scales_stride, ours.scales_layout}}};
    MX_TRY(read_scaled(&c, ROWWISE, &source, mx_row_inputs));
    MX_TRY(read_number(&c, GLOBAL_SCALE, "global_scale", ours.global_scale, sizeof(float),
                       MX_IN_X_GLOBAL_SCALE));
    MX_TRY(read_values(&c, ours.values, ours.values_type, ours.values_stride, MX_IN_Y,
                       MX_IN_Y_STRIDE));
    return launch(plan, &c, VALUES, ROWWISE);
}
