#include "templates/quantize/cast_source.h"

#include "runtime/problem/casts.h"
#include "templates/common/activation.h"

int share_blocks(const cast *k) {
    return mx_is_backward(k->problem) ? mx_activation_inputs(k->problem) : 1;
}

static value row_shares(const cast *k) {
    return quot(k->columns, k->block * share_blocks(k));
}

/* The two blocks of an activation's input that make one of its result. */
static value input_block(const cast *k, value share, value which) {
    if (k->problem->gate == MXJIT_GATE_INTERLEAVED)
        return add(mul(share, 2), which);
    return add(share, mul(which, row_shares(k)));
}

value share_block(const cast *k, value share, value which) {
    if (share_blocks(k) == 1)
        return share;
    value inside = input_block(k, share, which);
    return pick(lt(share, row_shares(k)), inside, add(mul(share, 2), which));
}

/* Where those blocks have an element's gate, or with `is_up` its up. */
static int input_index(const cast *k, int element, bool is_up) {
    if (k->problem->gate == MXJIT_GATE_INTERLEAVED)
        return 2 * element + is_up;
    return element + (is_up != (k->problem->gate == MXJIT_GATE_SECOND)) * k->block;
}

static void load_floats(const cast *k, mx_input data, mx_input stride, spot at, value values[]) {
    value words[MX_MAX_BLOCK];
    cast_load_block(k, data, stride, at, words);
    cast_widen_x(k, words, values);
}

/* Returns the share's part of the gradient of its row's weight. */
static value read_activated(const cast *k, value row, spot from, value words[]) {
    value inputs[MX_MAX_BLOCK] = {0};
    value gradients[MX_MAX_BLOCK] = {0};
    for (int i = 0; i < mx_activation_inputs(k->problem); i++)
        load_floats(k, MX_IN_X, MX_IN_X_STRIDE,
                    (spot){from.row, input_block(k, from.block, VALUE(i))}, &inputs[i * k->block]);
    if (mx_is_backward(k->problem))
        load_floats(k, MX_IN_GRADIENT, MX_IN_GRADIENT_STRIDE, from, gradients);
    value weight = load(add(argument(&k->c, MX_IN_ROW_WEIGHTS, IR_GLOBAL), mul(row, 4)), IR_F32);

    value results[MX_MAX_BLOCK] = {0};
    value sum = ir_float(k->c.ir, 0);
    for (int i = 0; i < k->block; i++) {
        value both[2] = {inputs[input_index(k, i, false)], inputs[input_index(k, i, true)]};
        if (!mx_is_backward(k->problem)) {
            results[i] = mul(activate(&k->c, both), weight);
            continue;
        }
        value result = activate_backward(&k->c, mul(gradients[i], weight), both);
        sum = fmadd(gradients[i], result, sum);
        for (int is_up = 0; is_up < mx_activation_inputs(k->problem); is_up++)
            results[input_index(k, i, is_up)] = both[is_up];
    }
    cast_narrow(k->problem->x, share_blocks(k) * k->block, results, words);
    return sum;
}

void share_read(const cast *k, value row, value share, value words[]) {
    const context *c = &k->c;
    value is_inside = band(lt(row, k->rows), lt(share, row_shares(k)));
    value exists = is_inside;
    spot from = {row, share};
    if (k->problem->flags & MXJIT_PROBLEM_GATHER) {
        value indices = argument(c, MX_IN_ROW_INDICES, IR_GLOBAL);
        from.row = load(add(indices, mul(least(row, sub(k->rows, 1)), 4)), IR_I32);
        exists = band(is_inside, lt(from.row, argument(c, MX_IN_X_ROWS, IR_I32)));
    }

    int count = share_blocks(k) * cast_block_words(k, k->problem->x);
    variable held[MX_MAX_BLOCK];
    for (int i = 0; i < count; i++)
        held[i] = declare(ir_constant(c->ir, IR_I32, 0));
    variable sum = declare(ir_float(c->ir, 0));
    IF (exists) {
        if (k->problem->activation)
            set(sum, read_activated(k, row, from, words));
        else
            cast_load_block(k, MX_IN_X, MX_IN_X_STRIDE, from, words);
        for (int i = 0; i < count; i++)
            set(held[i], words[i]);
    }
    for (int i = 0; i < count; i++)
        words[i] = get(held[i]);
    IF (mx_is_backward(k->problem) ? is_inside : VALUE(false)) {
        value index = add(mul(convert(row, IR_I64), row_shares(k)), share);
        value address = add(argument(c, MX_IN_ROW_WEIGHT_GRADIENTS, IR_GLOBAL), mul(index, 4));
        store(address, get(sum));
    }
}
