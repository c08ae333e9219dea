#include "runtime/program/operands.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/fields.h"
#include "runtime/problem/groups.h"
#include "runtime/problem/layouts.h"
#include "runtime/problem/problem.h"

/* ---- The table ------------------------------------------------------------------------------ */

/* The facts of a product that rows refer to. */
// clang-format off
typedef enum {
    NOTHING,
    /* whether it has the operand */
    ALWAYS, IF_X_SCALES, IF_GLOBAL_SCALE, IF_BIAS, IF_X_GLOBAL_SCALE, IF_Y_SCALE, IF_COUNTS,
    IF_ROUTED, IF_MAP, IF_SEGMENTS,
    /* types */
    X_TYPE, X_SCALES, Y_TYPE, BIAS_TYPE, CODES, F32, I32,
    /* axes, of which those that are NO_AXIS are left out */
    M, BATCH, GROUPS, EXPERTS, ROWS, X_ROW, X_BLOCKS, Y_ROW, CODE_BYTES, BLOCKS, GLOBAL_SCALES,
    TOP_K, MAP, Y_BATCH,
    FACT_COUNT
} fact;

enum { NO_AXIS = -1, MATRIX = MXJIT_ROLE_MATRIX, TERM = MXJIT_ROLE_TERM, INPUT = MXJIT_ROLE_INPUT,
       OUTPUT = MXJIT_ROLE_OUTPUT };

#define PART(name, X, ...) {name, MX_IN_##X, MX_IN_##X##_STRIDE, __VA_ARGS__}
const mx_part_inputs mx_row_inputs[MX_PARTS] = {
    PART("codes", CODES, MX_IN_CODES_GROUP_STRIDE, MX_IN_CODES_LAYOUT, .is_scales = false),
    PART("scales", SCALES, MX_IN_SCALES_GROUP_STRIDE, MX_IN_SCALES_LAYOUT, .is_scales = true)};
const mx_part_inputs mx_column_inputs[MX_PARTS] = {
    PART("column_codes", COLUMN_CODES, 0, MX_IN_COLUMN_CODES_LAYOUT, .is_scales = false),
    PART("column_scales", COLUMN_SCALES, 0, MX_IN_COLUMN_SCALES_LAYOUT, .is_scales = true)};
const mx_part_inputs mx_x_inputs[MX_PARTS] = {
    PART("x", X, MX_IN_X_GROUP_STRIDE, MX_IN_X_LAYOUT, .is_scales = false),
    PART("x_scales", X_SCALES, MX_IN_X_SCALES_GROUP_STRIDE, MX_IN_X_SCALES_LAYOUT,
         .is_scales = true, .column_stride = MX_IN_X_SCALES_BLOCK_STRIDE)};
static const mx_part_inputs y_inputs = PART("y", Y, .group_stride = MX_IN_Y_GROUP_STRIDE);
static const mx_part_inputs w2_scales_inputs = {"w2_scales", MX_IN_W2_SCALES, .is_scales = true};

#define DENSE(text, X) &(const mx_part_inputs){.name = (text), .data = MX_IN_##X}

static const struct row {
    const mx_part_inputs *inputs;
    uint32_t role;
    int index; /* of the product whose facts these are */
    fact when, type, axes[MXJIT_OPERAND_RANK];
} table[] = {
    {&mx_x_inputs[MX_CODES],                        INPUT,  0, ALWAYS,            X_TYPE,    {BATCH, M, X_ROW}},
    {&mx_x_inputs[MX_SCALES],                       INPUT,  0, IF_X_SCALES,       X_SCALES,  {BATCH, M, X_BLOCKS}},
    {DENSE("counts", COUNTS),                       INPUT,  0, IF_COUNTS,         I32,       {GROUPS}},
    {DENSE("segment_ends", SEGMENT_ENDS),           INPUT,  0, IF_SEGMENTS,       I32,       {Y_BATCH}},
    {DENSE("topk_ids", TOPK_IDS),                   INPUT,  0, IF_ROUTED,         I32,       {M, TOP_K}},
    {DENSE("topk_weights", TOPK_WEIGHTS),           INPUT,  0, IF_ROUTED,         F32,       {M, TOP_K}},
    {DENSE("expert_map", EXPERT_MAP),               INPUT,  0, IF_MAP,            I32,       {MAP}},
    {DENSE("y_scale", Y_SCALE),                     INPUT,  0, IF_Y_SCALE,        F32,       {NOTHING}},
    {&mx_row_inputs[MX_CODES],                      MATRIX, 0, ALWAYS,            CODES,     {GROUPS, ROWS, CODE_BYTES}},
    {&mx_row_inputs[MX_SCALES],                     MATRIX, 0, ALWAYS,            CODES,     {GROUPS, ROWS, BLOCKS}},
    {DENSE("global_scale", GLOBAL_SCALE),           TERM,   0, IF_GLOBAL_SCALE,   F32,       {EXPERTS, GLOBAL_SCALES}},
    {DENSE("bias", BIAS),                           TERM,   0, IF_BIAS,           BIAS_TYPE, {EXPERTS, ROWS}},
    {DENSE("x_global_scale", X_GLOBAL_SCALE),       TERM,   0, IF_X_GLOBAL_SCALE, F32,       {EXPERTS}},
    {DENSE("w2_codes", W2_CODES),                   MATRIX, 1, ALWAYS,            CODES,     {GROUPS, ROWS, CODE_BYTES}},
    {&w2_scales_inputs,                             MATRIX, 1, ALWAYS,            CODES,     {GROUPS, ROWS, BLOCKS}},
    {DENSE("w2_global_scale", W2_GLOBAL_SCALE),     TERM,   1, IF_GLOBAL_SCALE,   F32,       {EXPERTS, GLOBAL_SCALES}},
    {DENSE("w2_bias", W2_BIAS),                     TERM,   1, IF_BIAS,           BIAS_TYPE, {EXPERTS, ROWS}},
    {DENSE("w2_x_global_scale", W2_X_GLOBAL_SCALE), TERM,   1, IF_X_GLOBAL_SCALE, F32,       {EXPERTS}},
    {&y_inputs,                                     OUTPUT, 0, ALWAYS,            Y_TYPE,    {Y_BATCH, M, Y_ROW}},
};
// clang-format on
_Static_assert(MX_COUNT(table) <= MX_MAX_OPERANDS, "room for every row");

typedef struct {
    int64_t of[FACT_COUNT];
} facts;

static facts facts_of(const mxjit_problem *p, int64_t m, int64_t expert_map_count) {
    const mx_op_traits *op = mx_traits_of(p->op);
    bool x_is_codes = mx_x_is_codes(p);
    return (facts){{
        [NOTHING] = NO_AXIS,
        [ALWAYS] = true,
        [IF_X_SCALES] = mx_x_has_scales(p),
        [IF_GLOBAL_SCALE] = p->global_scale,
        [IF_BIAS] = p->bias,
        [IF_X_GLOBAL_SCALE] = mx_has_x_global_scale(p),
        [IF_Y_SCALE] = p->flags & MXJIT_PROBLEM_Y_SCALE,
        [IF_COUNTS] = op->has_experts && !p->top_k,
        [IF_ROUTED] = p->top_k,
        [IF_MAP] = p->top_k && expert_map_count,
        [IF_SEGMENTS] = p->segments,
        [X_TYPE] = p->x,
        [X_SCALES] = x_is_codes ? p->x : MXJIT_F32,
        [Y_TYPE] = p->y,
        [BIAS_TYPE] = p->bias,
        [CODES] = p->weights,
        [F32] = MXJIT_F32,
        [I32] = MXJIT_NONE,
        [M] = m,
        [BATCH] = op->is_batched ? p->groups : NO_AXIS,
        [Y_BATCH] = op->is_batched ? p->groups
                    : p->segments  ? p->segments
                                   : NO_AXIS,
        [GROUPS] = op->most_groups > 1 ? p->groups : NO_AXIS,
        [EXPERTS] = op->has_experts ? p->groups : NO_AXIS,
        [ROWS] = mx_weight_rows(p),
        [X_ROW] = x_is_codes ? p->k * mxjit_type_bits(p->x) / 8 : p->k,
        [X_BLOCKS] = p->acts_block ? p->k / p->acts_block : 1,
        [Y_ROW] = mx_y_columns(p),
        [CODE_BYTES] = p->k * mxjit_type_bits(p->weights) / 8,
        [BLOCKS] = p->k / p->block,
        [GLOBAL_SCALES] =
            p->global_scale == MXJIT_GLOBAL_SCALE_TENSOR ? NO_AXIS : mx_global_scale_count(p),
        [TOP_K] = p->top_k,
        [MAP] = expert_map_count,
    }};
}

static void describe(const struct row *row, const facts *known, mx_operand *operand) {
    const mx_format *format = mx_format_of((mxjit_type)known->of[row->type]);
    int bytes = !format ? (int)sizeof(int32_t) : format->scale ? 1 : mx_format_bits(format) / 8;
    *operand = (mx_operand){row->inputs, row->index, (mxjit_type)known->of[row->type],
                            .dense = {.name = row->inputs->name, .role = row->role, .shape = {1}}};
    mxjit_operand *dense = &operand->dense;
    dense->dtype = !format ? "i32" : bytes == 1 ? "u8" : format->name;
    const mx_encoding *held = bytes > 1                ? NULL
                              : row->inputs->is_scales ? format->scale
                                                       : format->element;
    operand->other_dtype = held && mx_encoding_bits(held) == 8 ? held->name : dense->dtype;
    for (int i = 0; i < MXJIT_OPERAND_RANK; i++)
        if (known->of[row->axes[i]] != NO_AXIS)
            dense->shape[dense->rank++] = known->of[row->axes[i]];
    int last = dense->rank ? dense->rank - 1 : dense->rank++; /* one number is [1] */
    int64_t count = 1;
    for (int i = last; i >= 0; count *= dense->shape[i--])
        dense->strides[i] = count;
    dense->bytes = (size_t)(count * bytes);
    operand->extents = row->inputs->stride
                           ? (mx_extents){last == 2 ? dense->shape[0] : 1, dense->shape[last > 1],
                                          dense->shape[last], bytes}
                           : (mx_extents){1, 1, count, bytes};
}

int mx_operands_of(const mxjit_problem *problem, uint32_t roles, int64_t m,
                   int64_t expert_map_count, mx_operand operands[MX_MAX_OPERANDS]) {
    facts known[MX_MAX_PRODUCTS] = {facts_of(problem, m, expert_map_count)};
    if (mx_traits_of(problem->op)->products > 1) {
        mxjit_problem w2 = mx_product_of(problem, 1);
        known[1] = facts_of(&w2, m, 0);
    }
    int count = 0;
    for (const struct row *row = table; row < table + MX_COUNT(table); row++)
        if (row->role & roles && known[row->index].of[row->when])
            describe(row, &known[row->index], &operands[count++]);
    return count;
}

static int operands_of_call(const mxjit_problem *problem, uint32_t roles, const mx_arguments *call,
                            mx_operand operands[MX_MAX_OPERANDS]) {
    int count = mx_operands_of(problem, roles, call->m, call->expert_map_count, operands);
    for (mx_operand *one = operands; call->ids_are_wide && one < operands + count; one++) {
        if (one->inputs->data == MX_IN_TOPK_IDS) {
            one->dense.dtype = one->other_dtype = "i64";
            one->extents.element_bytes = sizeof(int64_t);
        }
    }
    return count;
}

mxjit_status mxjit_problem_operands(const mxjit_problem *given, int64_t m,
                                    mxjit_operand operands[MXJIT_MAX_OPERANDS]) {
    mxjit_problem problem;
    MX_TRY(mx_product_resolve(given, &problem));
    MX_TRY(mx_check_given("the place for the operands", operands));
    MX_TRY(m ? mx_check_extent("M", m, MX_MAX_M / mx_rows_per_m(&problem)) : MXJIT_OK);
    mx_operand listed[MX_MAX_OPERANDS];
    int count = mx_operands_of(&problem, MX_ALL_ROLES, m, 0, listed);
    for (int i = 0; i < count; i++)
        operands[i] = listed[i].dense;
    operands[count] = (mxjit_operand){0};
    return MXJIT_OK;
}

/* ---- Arguments as pointers and strides ------------------------------------------------------ */

mxjit_status mx_take_argument(const mx_part_inputs *which, mx_argument given, mx_extents extents,
                              mx_region *region, int64_t inputs[MX_INPUT_COUNT]) {
    bool is_column_major = given.column_stride && given.column_stride != 1 && extents.columns > 1;
    if (is_column_major) {
        if (extents.element_bytes == 1 || (extents.rows > 1 && given.stride && given.stride != 1))
            return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                           "%s must have dense rows, or as f32 dense columns", which->name);
        given.stride = given.column_stride;
        extents =
            (mx_extents){extents.matrices, extents.columns, extents.rows, extents.element_bytes};
    }
    MX_TRY(mx_layout_pad(which->name, given.layout, !which->is_scales, given.stride, &extents.rows,
                         &extents.columns));
    if (given.layout && given.group_stride && given.group_stride < extents.rows * extents.columns)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "matrices in a tiled layout must not interleave");
    MX_TRY(mx_region_of(which->name, given, extents, region));
    inputs[which->data] = (intptr_t)given.data;
    if (which->stride)
        inputs[which->stride] = is_column_major ? extents.element_bytes : region->stride;
    if (which->column_stride)
        inputs[which->column_stride] = is_column_major ? region->stride : extents.element_bytes;
    if (which->group_stride)
        inputs[which->group_stride] = region->group_stride;
    if (which->layout)
        inputs[which->layout] = given.layout;
    return MXJIT_OK;
}

mxjit_status mx_take_arguments(const mxjit_problem *problem, uint32_t roles,
                               const mx_arguments *arguments, mx_regions *regions,
                               int64_t inputs[MX_INPUT_COUNT]) {
    int64_t map_count = inputs[MX_IN_EXPERT_MAP_COUNT] = arguments->expert_map_count;
    inputs[MX_IN_TOPK_IDS_ARE_WIDE] = arguments->ids_are_wide;
    if (map_count < 0 || map_count > INT32_MAX ||
        !arguments->of[MX_IN_EXPERT_MAP].data != !map_count)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "expert_map_count is %" PRId64 ", but must be the length of expert_map, "
                       "or 0 without one",
                       map_count);
    mx_operand operands[MX_MAX_OPERANDS];
    const mx_operand *next = operands;
    const mx_operand *end = next + operands_of_call(problem, roles, arguments, operands);
    for (const struct row *row = table; row < table + MX_COUNT(table); row++) {
        mx_argument given = arguments->of[row->inputs->data];
        const char *name = row->inputs->name;
        if (next == end || next->inputs != row->inputs) {
            if (row->role & roles && (given.data || given.layout))
                return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s is given, but the problem has none",
                               name);
            continue;
        }
        if (given.layout && !mxjit_type_block(next->type))
            return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                           "%s has a layout, but is not of a block-scaled format", name);
        if (given.group_stride && next->dense.rank < 3 && row->role != MATRIX)
            return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s has no group stride in %s", name,
                           mx_traits_of(problem->op)->name);
        MX_TRY(mx_take_argument(row->inputs, given, next++->extents, &regions->of[regions->count++],
                                inputs));
    }
    return MXJIT_OK;
}

/* ---- Arguments as arrays -------------------------------------------------------------------- */

typedef struct {
    char text[96];
} spelt;

static spelt spell(const int64_t *numbers, int rank) {
    spelt s = {""};
    for (int i = 0, used = 0; i < mx_min(rank, MXJIT_OPERAND_RANK); i++)
        used += snprintf(s.text + used, sizeof s.text - (size_t)used, "%s%" PRId64 "%s",
                         i ? ", " : "", numbers[i], i == 2 && rank > 3 ? ", ..." : "");
    return s;
}

static const mxjit_operand *find(const mxjit_operand *list, const char *name) {
    while (list->name && strcmp(list->name, name) != 0)
        list++;
    return list->name ? list : NULL;
}

/* A stride makes no difference to an axis of one element, or to an empty array. */
static mxjit_status read_array(const mx_operand *operand, const mxjit_operand *array,
                               mx_argument *argument) {
    const mxjit_operand *dense = &operand->dense;
    int rank = (int)mx_min(dense->rank, MXJIT_OPERAND_RANK);
    const char *dtype = array->dtype ? array->dtype : "untyped";
    if ((strcmp(dtype, dense->dtype) != 0 && strcmp(dtype, operand->other_dtype) != 0) ||
        array->rank != rank ||
        memcmp(array->shape, dense->shape, (size_t)rank * sizeof *dense->shape) != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s is %s [%s], but must be %s [%s]", dense->name,
                       dtype, spell(array->shape, array->rank).text, dense->dtype,
                       spell(dense->shape, rank).text);
    const mx_part_inputs *inputs = operand->inputs;
    *argument = (mx_argument){.data = array->data};
    int64_t *from_last[] = {&argument->column_stride, &argument->stride, &argument->group_stride};
    for (int axis = 0; axis < rank && dense->bytes; axis++) {
        int64_t stride = array->strides[axis];
        bool is_free = axis < rank - 1 ? inputs->stride : inputs->column_stride;
        if (dense->shape[axis] > 1 && (is_free ? stride <= 0 : stride != dense->strides[axis]))
            return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s has strides [%s], but must %s", dense->name,
                           spell(array->strides, rank).text,
                           inputs->stride ? "have dense rows at positive strides"
                                          : "be contiguous");
        if (dense->shape[axis] > 1 && is_free)
            *from_last[rank - 1 - axis] = stride;
    }
    return MXJIT_OK;
}

static mxjit_status refuse_spare(const mxjit_operand *given, const mx_operand *operands, int count,
                                 uint32_t tolerated) {
    for (const mxjit_operand *array = given; array->name; array++) {
        bool is_known = false;
        for (int i = 0; i < count; i++)
            is_known |= strcmp(operands[i].dense.name, array->name) == 0;
        for (const struct row *row = table; row < table + MX_COUNT(table); row++)
            is_known |= row->role & tolerated && strcmp(row->inputs->name, array->name) == 0;
        if (!is_known)
            return MX_FAIL(MXJIT_INVALID_ARGUMENT, "this call of the problem takes no %s",
                           array->name);
        if (find(given, array->name) != array)
            return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s is given twice", array->name);
    }
    return MXJIT_OK;
}

mxjit_status mx_read_operands(const mxjit_problem *problem, uint32_t roles, uint32_t tolerated,
                              const mxjit_operand *given, mx_arguments *arguments) {
    MX_TRY(mx_check_given("the list of operands", given));
    const mxjit_operand *x = find(given, "x"), *map = find(given, "expert_map");
    const mxjit_operand *ids = tolerated & MX_WIDE_IDS ? find(given, "topk_ids") : NULL;
    *arguments = (mx_arguments){
        .m = x && x->rank > 0 && roles & INPUT ? x->shape[x->rank > 2] : 0,
        .expert_map_count = map ? mx_min(mx_max(map->shape[0], 1), INT32_MAX) : 0,
        .ids_are_wide = ids && ids->dtype && strcmp(ids->dtype, "i64") == 0,
    };
    if (arguments->m < 0 || arguments->m > MX_MAX_M / mx_rows_per_m(problem))
        return mx_problem_check_m(problem, arguments->m);
    mx_operand operands[MX_MAX_OPERANDS];
    int count = operands_of_call(problem, roles, arguments, operands);
    for (const mx_operand *operand = operands; operand < operands + count; operand++) {
        const mxjit_operand *array = find(given, operand->dense.name);
        if (!array)
            return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the problem needs %s", operand->dense.name);
        MX_TRY(read_array(operand, array, &arguments->of[operand->inputs->data]));
    }
    int listed = 0;
    while (given[listed].name)
        listed++;
    return listed > count ? refuse_spare(given, operands, count, tolerated) : MXJIT_OK;
}

mxjit_status mxjit_operands_check(const mxjit_problem *given, uint32_t roles,
                                  const mxjit_operand *operands) {
    mxjit_problem problem;
    MX_TRY(mx_product_resolve(given, &problem));
    mx_arguments arguments;
    MX_TRY(mx_read_operands(&problem, roles, 0, operands, &arguments));
    if (roles & (INPUT | OUTPUT) && arguments.m == 0)
        return MXJIT_OK;
    int64_t inputs[MX_INPUT_COUNT];
    return mx_take_arguments(&problem, roles, &arguments, &(mx_regions){0}, inputs);
}
