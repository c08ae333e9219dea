#include "templates/gemm/scaled_operands.h"

#include "templates/gemm/warp_tile.h"
#include "templates/quantize/packed_x.h"
#include "templates/weights/scaled_layout.h"

value tile_x_panel_address(const context *c, const tile *t, value panel) {
    (void)panel;
    const mx_packing *p = &c->blueprint->x_packing;
    value index = x_panel_index(c, &t->x);
    return row_address(argument(c, MX_IN_X, IR_GLOBAL), index,
                       ir_literal((int64_t)p->chunks * p->chunk_bytes));
}

void multiply_scaled_chunk(const context *c, value weights, value x, int index,
                           const variable acc[]) {
    const mx_blueprint *blueprint = c->blueprint;
    int elements = c->mma->acc.elements;
    context x_context = context_of_x(c, &blueprint->x_packing);
    mx_scaled_operand strips[MX_MAX_WARP_STRIPS][MAX_CHUNK_STEPS];
    for (int strip = 0; strip < blueprint->warp_strips; strip++)
        load_operands(c, weights, own_strip(c, strip), index, strips[strip]);
    for (int group = 0; group < blueprint->token_groups; group++) {
        mx_scaled_operand tokens[MAX_CHUNK_STEPS];
        load_operands(&x_context, x, ir_literal(group), index, tokens);
        for (int strip = 0; strip < blueprint->warp_strips; strip++) {
            const variable *own = &acc[strip * blueprint->strip_accs + group * elements];
            value values[MX_MAX_FRAGMENT];
            for (int i = 0; i < elements; i++)
                values[i] = get(own[i]);
            for (int step = 0; step < c->packing->chunk_k / c->mma->depth; step++)
                c->mma->multiply_scaled(&strips[strip][step], &tokens[step], values);
            for (int i = 0; i < elements; i++)
                set(own[i], values[i]);
        }
    }
}
