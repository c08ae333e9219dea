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

enum { GLOBAL_SCALE, SEED, ROW_INDICES, ROW_WEIGHTS, GRADIENT, VALUES, ROWWISE };
enum {
    COLUMNWISE = ROWWISE + MX_PARTS,
    ROW_WEIGHT_GRADIENTS = COLUMNWISE + MX_PARTS,
    OPERAND_COUNT
};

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

static mxjit_status read_floats(cast *c, int region, const mx_part_inputs *which, mx_argument given,
                                int64_t rows, int64_t columns) {
    mxjit_type type = c->problem->op == MXJIT_QUANTIZE ? c->problem->x : c->problem->y;
    mx_extents extents = {1, rows, columns, mxjit_type_bits(type) / 8};
    MX_TRY(mx_take_argument(which, given, extents, &c->regions[region], c->call.inputs));
    return mx_region_check_rows(c->problem, &c->regions[region], MX_ROW_ALIGNMENT);
}

/* So many words of 32 bits for each row. With none, the problem has no such operand. */
static mxjit_status read_words(cast *c, int region, const char *name, const void *words,
                               int64_t count, mx_input input) {
    if (!words != !count)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       count ? "the plan's problem needs %s"
                             : "%s is given, but the plan's problem has none",
                       name);
    c->call.inputs[input] = (intptr_t)words;
    return words ? mx_region_of(name, (mx_argument){.data = words},
                                (mx_extents){1, c->rows, count, 4}, &c->regions[region])
                 : MXJIT_OK;
}

/* The values, and all else from which the kernel makes the matrix that it quantizes. */
static mxjit_status read_source(cast *c, const mxjit_quantize_args *a) {
    static const mx_part_inputs values = {"values", MX_IN_X, .stride = MX_IN_X_STRIDE};
    static const mx_part_inputs gradient = {"gradient", MX_IN_GRADIENT,
                                            .stride = MX_IN_GRADIENT_STRIDE};
    const mxjit_problem *p = c->problem;
    bool gathers = p->flags & MXJIT_PROBLEM_GATHER, is_backward = mx_is_backward(p);
    int halves = mx_activation_inputs(p);
    int64_t activated = is_backward ? c->columns / halves : c->columns;
    if (activated % p->acts_block != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the gate's %" PRId64 " columns are not a multiple of the block, %d",
                       activated, p->acts_block);
    if (!gathers && a->values_rows)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "values_rows needs MXJIT_PROBLEM_GATHER");
    if (!is_backward && a->gradient)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "gradient needs MXJIT_PROBLEM_BACKWARD");
    MX_TRY(read_words(c, ROW_INDICES, "row_indices", a->row_indices, gathers, MX_IN_ROW_INDICES));
    MX_TRY(read_words(c, ROW_WEIGHTS, "row_weights", a->row_weights, p->activation != 0,
                      MX_IN_ROW_WEIGHTS));
    MX_TRY(read_words(c, ROW_WEIGHT_GRADIENTS, "row_weight_gradients", a->row_weight_gradients,
                      is_backward ? activated / p->acts_block : 0, MX_IN_ROW_WEIGHT_GRADIENTS));

    int64_t rows = c->call.inputs[MX_IN_X_ROWS] = gathers ? a->values_rows : c->rows;
    if (rows == 0) /* which would silently give zeros, if it was only forgotten */
        return a->values ? MX_FAIL(MXJIT_INVALID_ARGUMENT, "values is given, but values_rows is 0")
                         : MXJIT_OK;
    MX_TRY(mx_check_extent("values_rows", rows, MX_MAX_M));
    if (is_backward)
        MX_TRY(read_floats(c, GRADIENT, &gradient,
                           (mx_argument){a->gradient, .stride = a->gradient_stride}, rows,
                           activated));
    return read_floats(c, VALUES, &values, (mx_argument){a->values, .stride = a->values_stride},
                       rows, activated * halves);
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

    MX_TRY(read_source(&c, &ours));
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
    static const mx_part_inputs values = {"values", MX_IN_Y, .stride = MX_IN_Y_STRIDE};
    MX_TRY(read_floats(&c, VALUES, &values,
                       (mx_argument){ours.values, .stride = ours.values_stride}, c.rows,
                       c.columns));
    return launch(plan, &c, VALUES, ROWWISE);
}
