#include "templates/scaled_operands.h"

#include "compiler/nvidia.h"
#include "templates/row_copies.h"
#include "templates/scaled_layout.h"
#include "templates/scaled_packing.h"
#include "templates/warp_tile.h"

value tile_x_panel_address(const context *c, const tile *t, value panel) {
    (void)panel;
    const mx_packing *p = &c->plan->x_packing;
    value index = x_panel_index(c, &t->x);
    return row_address(argument(c, MX_IN_X, IR_GLOBAL), index,
                       ir_literal((int64_t)p->chunks * p->chunk_bytes));
}

static void fill_by_bulk_copy(const x_loader *loader, const tile *t, const value chunk_indices[],
                              value stage, value barrier, value member) {
    (void)member;
    const context *c = loader->c;
    int bytes = c->plan->step_chunks * c->plan->x_chunk_bytes;
    value panel = tile_x_panel_address(c, t, VALUE(0));
    value from = add(panel, mul(chunk_indices[0], c->plan->x_chunk_bytes));
    nv_barrier_arrive_expecting(barrier, ir_literal(bytes));
    nv_bulk_copy(stage, from, bytes, barrier, VALUE(false));
}

static void fill_with_rows(const x_loader *loader, const tile *t, const value chunk_indices[],
                           value stage, value barrier, value member) {
    (void)member;
    const context *c = loader->c;
    const mx_packing *p = &c->plan->x_packing;
    value index = add(mul(x_panel_index(c, &t->x), p->chunks), chunk_indices[0]);
    copy_rows(c, p, MX_IN_X, loader->map, index, stage, barrier);
}

x_loader packed_x_loader_open(const context *c) {
    const mx_packing *p = &c->plan->x_packing;
    if (c->mma->order != MX_IN_ROWS)
        return (x_loader){.c = c, .threads = 1, .fill = fill_by_bulk_copy};
    value map = map_of_rows(c, p, MX_IN_X, mul(x_panel_count(c), p->chunks));
    return (x_loader){.c = c, .threads = 1, .map = map, .fill = fill_with_rows};
}

void multiply_scaled_chunk(const context *c, value weights, value x, int index,
                           const variable sums[]) {
    const mx_blueprint *plan = c->plan;
    int elements = c->mma->sums.elements;
    context x_context = context_of_x(c, &plan->x_packing);
    mx_scaled_operand strips[MX_MAX_WARP_STRIPS][MAX_CHUNK_STEPS];
    for (int strip = 0; strip < plan->warp_strips; strip++)
        load_operands(c, weights, own_strip(c, strip), index, strips[strip]);
    for (int group = 0; group < plan->token_groups; group++) {
        mx_scaled_operand tokens[MAX_CHUNK_STEPS];
        load_operands(&x_context, x, ir_literal(group), index, tokens);
        for (int strip = 0; strip < plan->warp_strips; strip++) {
            const variable *own = &sums[strip * plan->strip_sums + group * elements];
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
