#include "runtime/workload/cast_source.h"

#include <stdlib.h>
#include <string.h>

#include "mxjit_host.h"
#include "runtime/base/status.h"
#include "runtime/problem/casts.h"
#include "runtime/reference/activation.h"
#include "runtime/workload/gaussian.h"

enum { ROWS = MX_CAST_ROWS, COLUMNS = MX_CAST_COLUMNS };

/* With the last bit set, no value is a round number, where an activation may have a kink. */
static mxjit_status draw_floats(void *to, mxjit_type type, int64_t count, uint64_t seed) {
    int bytes = mxjit_type_bits(type) / 8;
    uint8_t *values = mx_gaussian(type, count, 1, seed);
    if (!values)
        return MX_OUT_OF_MEMORY();
    for (int64_t i = 0; i < count; i++)
        values[i * bytes] |= 1;
    memcpy(to, values, (size_t)(count * bytes));
    free(values);
    return MXJIT_OK;
}

static int activated_columns(const mxjit_problem *p) {
    return mx_is_backward(p) ? COLUMNS / mx_activation_inputs(p) : COLUMNS;
}

/* Where a row of the values has an element's gate, or its up. */
static int place_of(const mxjit_problem *p, int element, int is_up) {
    if (!mx_is_gated(p))
        return element;
    if (p->gate == MXJIT_GATE_INTERLEAVED)
        return 2 * element + is_up;
    return element + (is_up != (p->gate == MXJIT_GATE_SECOND)) * activated_columns(p);
}

/* By a central difference, which shares nothing with the kernel's rules for derivatives. */
static double slope_of(const mx_expression *graph, const mx_bounded inputs[2], int which) {
    const double step = 0x1p-22;
    mx_bounded above[2] = {inputs[0], inputs[1]}, below[2] = {inputs[0], inputs[1]};
    above[which].value += step;
    below[which].value -= step;
    return (mx_reference_activate(graph, above).value - mx_reference_activate(graph, below).value) /
           (2 * step);
}

typedef struct {
    float values[2 * COLUMNS];
    float gradient[COLUMNS];
    double weight;
} row_operands;

static void activate_row(const mxjit_problem *p, const mx_expression *graph,
                         const row_operands *given, float made[], float shares[]) {
    for (int i = 0; i < activated_columns(p); i++) {
        mx_bounded inputs[2] = {{.value = given->values[place_of(p, i, false)]},
                                {.value = given->values[place_of(p, i, true)]}};
        double result = mx_reference_activate(graph, inputs).value;
        if (!mx_is_backward(p)) {
            made[i] = (float)(result * given->weight);
            continue;
        }
        shares[i / p->acts_block] += (float)(result * given->gradient[i]);
        for (int is_up = 0; is_up < mx_activation_inputs(p); is_up++)
            made[place_of(p, i, is_up)] =
                (float)(slope_of(graph, inputs, is_up) * given->gradient[i] * given->weight);
    }
}

static mxjit_status read_row(const mxjit_problem *p, const void *matrix, int64_t row, int64_t width,
                             float to[]) {
    const char *from = (const char *)matrix + row * width * mxjit_type_bits(p->x) / 8;
    return mxjit_host_convert(to, MXJIT_F32, from, p->x, width);
}

static mxjit_status make_row(const mxjit_problem *p, const mx_expression *graph,
                             mx_cast_source *source, int64_t row, float made[]) {
    int64_t from = p->flags & MXJIT_PROBLEM_GATHER ? source->row_indices[row] : row;
    if (from < 0 || from >= ROWS)
        return MXJIT_OK;
    if (!p->activation)
        return read_row(p, source->values, from, COLUMNS, made);
    int64_t width = activated_columns(p);
    row_operands given = {.weight = source->row_weights[row]};
    MX_TRY(read_row(p, source->values, from, width * mx_activation_inputs(p), given.values));
    MX_TRY(read_row(p, source->gradient, from, width, given.gradient));
    activate_row(p, graph, &given, made,
                 &source->row_weight_gradients[row * width / p->acts_block]);
    return MXJIT_OK;
}

mxjit_status mx_cast_source_draw(const mxjit_problem *problem, mx_cast_source *source,
                                 void *matrix) {
    memset(source, 0, sizeof *source);
    MX_TRY(draw_floats(source->values, problem->x, (int64_t)ROWS * 2 * COLUMNS, 1));
    MX_TRY(draw_floats(source->gradient, problem->x, (int64_t)ROWS * COLUMNS, 2));
    MX_TRY(draw_floats(source->row_weights, MXJIT_F32, ROWS, 3));
    mx_expression graph;
    mx_activation_graph(problem, &graph);
    for (int64_t row = 0; row < ROWS; row++) {
        /* A few lie outside the values, on either side. */
        source->row_indices[row] = (int32_t)(mx_random_bits(row + 1) % (ROWS + 8)) - 4;
        float made[COLUMNS] = {0};
        MX_TRY(make_row(problem, &graph, source, row, made));
        char *to = (char *)matrix + row * COLUMNS * mxjit_type_bits(problem->x) / 8;
        MX_TRY(mxjit_host_convert(to, problem->x, made, MXJIT_F32, COLUMNS));
    }
    return MXJIT_OK;
}

void mx_cast_source_use(const mxjit_problem *problem, mx_cast_source *source,
                        mxjit_quantize_args *args) {
    args->values = source->values;
    if (problem->flags & MXJIT_PROBLEM_GATHER) {
        args->row_indices = source->row_indices;
        args->values_rows = ROWS;
    }
    if (problem->activation)
        args->row_weights = source->row_weights;
    if (mx_is_backward(problem)) {
        args->gradient = source->gradient;
        args->row_weight_gradients = source->row_weight_gradients;
    }
}
