/* mxjit_quantize and mxjit_dequantize: check their arguments, and make a recipe's inputs of
 * them. */
#include <inttypes.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/launch/launch.h"
#include "runtime/problem/casts.h"
#include "runtime/problem/formats.h"
#include "runtime/problem/problem.h"
#include "runtime/problem/text.h"

enum { GLOBAL_SCALE, SEED, VALUES, ROWWISE, COLUMNWISE = ROWWISE + MX_PARTS };
enum { OPERAND_COUNT = COLUMNWISE + MX_PARTS };

typedef struct {
    const mxjit_problem *problem;
    int64_t rows;
    int64_t columns;
    mx_region regions[OPERAND_COUNT];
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

static mxjit_status read_values(cast *c, mx_argument values, mxjit_type type, mx_input data,
                                mx_input stride) {
    mx_part_inputs which = {"values", data, .stride = stride};
    mx_extents extents = {1, c->rows, c->columns, mxjit_type_bits(type) / 8};
    MX_TRY(mx_take_argument(&which, values, extents, &c->regions[VALUES], c->call.inputs));
    return mx_region_check_rows(c->problem, &c->regions[VALUES], MX_ROW_ALIGNMENT);
}

static mxjit_status read_number(cast *c, int region, const char *name, const void *number,
                                int bytes, mx_input input) {
    c->call.inputs[input] = (intptr_t)number;
    return number ? mx_region_of(name, (mx_argument){.data = number}, (mx_extents){1, 1, 1, bytes},
                                 &c->regions[region])
                  : MXJIT_OK;
}

/* The kernel spans all the padding of its results, which it must fill. */
static mxjit_status read_scaled(cast *c, int first, mx_argument codes, mx_argument scales) {
    bool is_transposed = first == COLUMNWISE;
    const mx_part_inputs *which = is_transposed ? mx_column_inputs : mx_row_inputs;
    const mx_format *format = mx_format_of(c->problem->acts);
    int block = c->problem->acts_block, block_bytes = mx_block_bytes(format, block);
    int64_t rows = is_transposed ? c->columns : c->rows;
    int64_t blocks = mx_ceil_div(is_transposed ? c->rows : c->columns, block);
    mx_region *parts = &c->regions[first];
    int64_t *inputs = c->call.inputs;
    MX_TRY(mx_take_argument(&which[MX_CODES], codes, (mx_extents){1, rows, blocks * block_bytes, 1},
                            &parts[MX_CODES], inputs));
    MX_TRY(mx_take_argument(&which[MX_SCALES], scales, (mx_extents){1, rows, blocks, 1},
                            &parts[MX_SCALES], inputs));
    int64_t *down = &inputs[is_transposed ? MX_IN_SPAN_COLUMNS : MX_IN_SPAN_ROWS];
    int64_t *across = &inputs[is_transposed ? MX_IN_SPAN_ROWS : MX_IN_SPAN_COLUMNS];
    blocks =
        mx_max(mx_ceil_div(parts[MX_CODES].row_bytes, block_bytes), parts[MX_SCALES].row_bytes);
    *down = mx_max(*down, mx_max(parts[MX_CODES].rows, parts[MX_SCALES].rows));
    *across = mx_max(*across, blocks * block);
    return mx_region_check_rows(c->problem, &parts[MX_CODES], mx_codes_alignment(format, block));
}

#define PART(args, name)                                                                           \
    ((mx_argument){(args).name, (args).name##_stride, .layout = (args).name##_layout})

/* The regions from `first` up to `end` are the ones that it writes. */
static mxjit_status launch(const mxjit_plan *plan, cast *c, int first, int end) {
    for (int written = end - 1; written >= first; written--)
        MX_TRY(mx_region_check_apart(&c->regions[written], c->regions, OPERAND_COUNT));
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

    MX_TRY(read_values(&c, (mx_argument){ours.values, .stride = ours.values_stride},
                       ours.values_type, MX_IN_X, MX_IN_X_STRIDE));
    MX_TRY(read_number(&c, GLOBAL_SCALE, "global_scale", ours.global_scale, sizeof(float),
                       MX_IN_X_GLOBAL_SCALE));
    MX_TRY(read_number(&c, SEED, "seed", ours.seed, sizeof(uint64_t), MX_IN_SEED));
    c.call.inputs[MX_IN_HADAMARD_SIGNS] = (int64_t)ours.hadamard_signs;
    MX_TRY(read_scaled(&c, ROWWISE, PART(ours, codes), PART(ours, scales)));
    if (ours.flags & MXJIT_QUANTIZE_COLUMNWISE)
        MX_TRY(read_scaled(&c, COLUMNWISE, PART(ours, column_codes), PART(ours, column_scales)));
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

    MX_TRY(read_scaled(&c, ROWWISE, PART(ours, codes), PART(ours, scales)));
    MX_TRY(read_number(&c, GLOBAL_SCALE, "global_scale", ours.global_scale, sizeof(float),
                       MX_IN_X_GLOBAL_SCALE));
    MX_TRY(read_values(&c, (mx_argument){ours.values, .stride = ours.values_stride},
                       ours.values_type, MX_IN_Y, MX_IN_Y_STRIDE));
    return launch(plan, &c, VALUES, ROWWISE);
}
