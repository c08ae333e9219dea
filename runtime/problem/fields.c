#include "runtime/problem/fields.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/formats.h"

const char *const mx_global_scale_names[] = {
    [MXJIT_GLOBAL_SCALE_NONE] = "none",
    [MXJIT_GLOBAL_SCALE_TENSOR] = "tensor",
    [MXJIT_GLOBAL_SCALE_COLUMN] = "column",
    [MXJIT_GLOBAL_SCALE_HALF] = "half",
};

const char *const mx_gate_names[] = {
    [MXJIT_GATE_FIRST] = "first",
    [MXJIT_GATE_SECOND] = "second",
    [MXJIT_GATE_INTERLEAVED] = "interleaved",
    [MXJIT_GATE_NONE] = "none",
};

const char *const mx_rounding_names[] = {
    [MXJIT_ROUND_TIES_EVEN] = "even",
    [MXJIT_ROUND_TIES_AWAY] = "away",
    [MXJIT_ROUND_TIES_TO_ZERO] = "zero",
    [MXJIT_ROUND_STOCHASTIC] = "stochastic",
};

#define NAMED_BY(function, names)                                                                  \
    static const char *function(int value) {                                                       \
        return value >= 0 && value < MX_COUNT(names) ? (names)[value] : NULL;                      \
    }

NAMED_BY(global_scale_name, mx_global_scale_names)
NAMED_BY(scale_rule_name, mx_scale_rule_names)
NAMED_BY(gate_name, mx_gate_names)
NAMED_BY(rounding_name, mx_rounding_names)

static const char *type_name(int value) {
    return mxjit_type_name((mxjit_type)value);
}

static const char *format_name(int value) {
    return mxjit_type_block((mxjit_type)value) ? type_name(value) : NULL;
}

#define AT(field, kind_) .name = #field, .kind = (kind_), .offset = offsetof(mxjit_problem, field)
#define CHOICE(field, names) {AT(field, MXJIT_FIELD_CHOICE), .choice = (names)}
#define FLAG(name, bit) {name, MXJIT_FIELD_FLAG, offsetof(mxjit_problem, flags), .flag = (bit)}
#define QUANTIZE_FLAG(name, bit)                                                                   \
    {name, MXJIT_FIELD_FLAG, offsetof(mxjit_problem, quantize_flags), .flag = (bit)}

/* A row may be added anywhere, but none may be renamed or moved. */
const mxjit_field mx_problem_fields[] = {
    CHOICE(weights, format_name),
    {AT(block, MXJIT_FIELD_INT32)},
    CHOICE(x, type_name),
    CHOICE(y, type_name),
    CHOICE(bias, type_name),
    CHOICE(global_scale, global_scale_name),
    {AT(n, MXJIT_FIELD_INT64)},
    {AT(k, MXJIT_FIELD_INT64)},
    CHOICE(acts, format_name),
    {AT(acts_block, MXJIT_FIELD_INT32)},
    CHOICE(scale_rule, scale_rule_name),
    {AT(groups, MXJIT_FIELD_INT32)},
    {AT(top_k, MXJIT_FIELD_INT32)},
    {AT(segments, MXJIT_FIELD_INT64)},
    {AT(activation, MXJIT_FIELD_ACTIVATION)},
    CHOICE(gate, gate_name),
    {AT(swiglu_limit, MXJIT_FIELD_FLOAT)},
    FLAG("unaligned", MXJIT_PROBLEM_UNALIGNED),
    FLAG("batch_invariant", MXJIT_PROBLEM_BATCH_INVARIANT),
    FLAG("fp8", MXJIT_PROBLEM_FP8),
    FLAG("y_scale", MXJIT_PROBLEM_Y_SCALE),
    FLAG("weight_on_input", MXJIT_PROBLEM_WEIGHT_ON_INPUT),
    FLAG("accumulate", MXJIT_PROBLEM_ACCUMULATE),
    FLAG("unpack", MXJIT_PROBLEM_UNPACK),
    FLAG("padded", MXJIT_PROBLEM_PADDED),
    FLAG("gather", MXJIT_PROBLEM_GATHER),
    FLAG("backward", MXJIT_PROBLEM_BACKWARD),
    CHOICE(rounding, rounding_name),
    QUANTIZE_FLAG("columnwise", MXJIT_QUANTIZE_COLUMNWISE),
    QUANTIZE_FLAG("hadamard", MXJIT_QUANTIZE_HADAMARD),
    QUANTIZE_FLAG("plain_zeros", MXJIT_QUANTIZE_PLAIN_ZEROS),
    QUANTIZE_FLAG("as_acts", MXJIT_QUANTIZE_AS_ACTS),
    {AT(min_m, MXJIT_FIELD_INT64)},
    {AT(max_m, MXJIT_FIELD_INT64)},
    {0},
};

const mxjit_field *mxjit_problem_fields(void) {
    return mx_problem_fields;
}

double mx_field_get(const mxjit_field *field, const mxjit_problem *problem) {
    const void *at = (const char *)problem + field->offset;
    switch (field->kind) {
    case MXJIT_FIELD_INT64: return (double)*(const int64_t *)at;
    case MXJIT_FIELD_FLOAT: return *(const float *)at;
    case MXJIT_FIELD_FLAG: return (*(const uint32_t *)at & field->flag) != 0;
    default: return *(const int32_t *)at;
    }
}

void mx_field_set(const mxjit_field *field, mxjit_problem *problem, double value) {
    void *at = (char *)problem + field->offset;
    uint32_t *flags = at;
    switch (field->kind) {
    case MXJIT_FIELD_INT64: *(int64_t *)at = (int64_t)value; break;
    case MXJIT_FIELD_FLOAT: *(float *)at = (float)value; break;
    case MXJIT_FIELD_FLAG:
        *flags = value != 0 ? *flags | field->flag : *flags & ~field->flag;
        break;
    default: *(int32_t *)at = (int32_t)value;
    }
    if (field->kind == MXJIT_FIELD_ACTIVATION && value != MXJIT_ACTIVATION_EXPRESSION)
        memset(problem->expression, 0, sizeof problem->expression);
}

uint32_t mx_known_flags(size_t offset) {
    uint32_t known = 0;
    for (const mxjit_field *field = mx_problem_fields; field->name; field++)
        known |= field->offset == offset ? field->flag : 0;
    return known;
}

mxjit_status mx_check_extent(const char *name, int64_t extent, int64_t limit) {
    if (extent < 1)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s is %" PRId64 ", but must be at least 1", name,
                       extent);
    if (extent > limit)
        return MX_FAIL(MXJIT_UNSUPPORTED, "%s is %" PRId64 ", over the limit of %" PRId64, name,
                       extent, limit);
    return MXJIT_OK;
}
