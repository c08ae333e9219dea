#include "templates/scaled_operands.h"

#include "templates/chunk.h"
#include "templates/scaled_packing.h"
#include "templates/warp_tile.h"

/* The context in which chunk.h speaks of x. */
static context of_x(const context *c) {
    context x = *c;
    x.packing = &c->plan->x_packing;
    return x;
}

value tile_x_panel_address(const context *c, const tile *t, value panel) {
    (void)panel;
    const mx_packing *p = &c->plan->x_packing;
    value index = x_panel_index(c, &t->x);
    return row_address(argument(c, MX_IN_X, IR_GLOBAL), index,
                       ir_literal((int64_t)p->chunks * p->chunk_bytes));
}

/* Of its row's scales, a lane gives the one of the block that its column lies in. */
static mx_scaled_operand load_operand(const context *c, value panels, value strip, int index) {
    const mx_packing *p = c->packing;
    strip_address at = strip_locate(c, panels, c->plan->step_chunks, strip);
    chunk packed = chunk_load(c, &at, ir_literal((int64_t)index * p->chunk_bytes));
    value block = quot(mx_fragment_column(&c->mma->weights, c->lane), p->scale_span);
    mx_scaled_operand operand = {p->element, .scale = shr(packed.scales[0], mul(block, 8))};
    for (int i = 0; i < p->code_words; i++)
        operand.codes[i] = packed.codes[i];
    return operand;
}

void multiply_scaled_chunk(const context *c, value weights, value x, int index,
                           const variable sums[]) {
    const mx_blueprint *plan = c->plan;
    int elements = c->mma->sums.elements;
    context x_context = of_x(c);
    mx_scaled_operand strips[MX_MAX_WARP_STRIPS];
    for (int strip = 0; strip < plan->warp_strips; strip++)
        strips[strip] = load_operand(c, weights, own_strip(c, strip), index);
    for (int group = 0; group < plan->token_groups; group++) {
        mx_scaled_operand tokens = load_operand(&x_context, x, ir_literal(group), index);
        for (int strip = 0; strip < plan->warp_strips; strip++) {
            const variable *own = &sums[strip * plan->strip_sums + group * elements];
            value values[MX_MAX_FRAGMENT];
            for (int i = 0; i < elements; i++)
                values[i] = get(own[i]);
            c->mma->multiply_scaled(&strips[strip], &tokens, values);
            for (int i = 0; i < elements; i++)
                set(own[i], values[i]);
        }
    }
}
