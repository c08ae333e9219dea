#include "templates/gemm/packed_x_loader.h"

#include "compiler/targets/nvidia.h"
#include "templates/gemm/row_copies.h"
#include "templates/gemm/scaled_operands.h"
#include "templates/quantize/packed_x.h"

static void fill_by_bulk_copy(const x_loader *loader, const tile *t, const value chunk_indices[],
                              value stage, value barrier, value member) {
    (void)member;
    const context *c = loader->c;
    int bytes = c->blueprint->step_chunks * c->blueprint->x_chunk_bytes;
    value panel = tile_x_panel_address(c, t, VALUE(0));
    value from = add(panel, mul(chunk_indices[0], c->blueprint->x_chunk_bytes));
    nv_barrier_arrive_expecting(barrier, ir_literal(bytes));
    nv_bulk_copy(stage, from, bytes, barrier, VALUE(false));
}

static void fill_with_rows(const x_loader *loader, const tile *t, const value chunk_indices[],
                           value stage, value barrier, value member) {
    (void)member;
    const context *c = loader->c;
    const mx_packing *p = &c->blueprint->x_packing;
    value index = add(mul(x_panel_index(c, &t->x), p->chunks), chunk_indices[0]);
    copy_rows(c, p, MX_IN_X, loader->map, index, stage, barrier);
}

x_loader packed_x_loader_open(const context *c) {
    const mx_packing *p = &c->blueprint->x_packing;
    if (c->mma->order != MX_IN_ROWS)
        return (x_loader){.c = c, .threads = 1, .fill = fill_by_bulk_copy};
    value map = map_of_rows(c, p, MX_IN_X, mul(x_panel_count(c), p->chunks));
    return (x_loader){.c = c, .threads = 1, .map = map, .fill = fill_with_rows};
}
