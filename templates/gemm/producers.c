#include "templates/gemm/producers.h"

#include "compiler/targets/nvidia.h"
#include "templates/gemm/ring.h"
#include "templates/quantize/packed_x.h"

/* ---- Operands that are packed in rows (MX_IN_ROWS), and packed x ----------------------------- */

/* The TMA tensor map for so many chunks, a host value. In a stage each row has 128 bytes, swizzled,
 * and the chunk's tiles of scales follow the rows. */
static value map_of_rows(const context *c, const mx_packing *p, mx_input operand, value chunks) {
    ir_tensor rows = {
        .rank = 3,
        .element_bytes = 1,
        .stored_bits = p->code_bits < p->mma.code_bits ? p->code_bits : 0,
        .swizzle_bytes = MX_X_ROW_BYTES,
        .extent = {ir_literal(MX_X_ROW_BYTES), ir_literal(p->panel_rows), chunks},
        .stride = {[1] = ir_literal(p->scales_offset / p->panel_rows), ir_literal(p->chunk_bytes)},
        .box = {ir_literal(MX_X_ROW_BYTES), ir_literal(p->panel_rows), ir_literal(1)},
    };
    rows.address = launch_input(c->ir, operand);
    value map = tensor_parameter(c->ir, &rows);
    IF (eq(c->lane, 0))
        nv_tensor_map_prefetch(map);
    return map;
}

/* The mbarrier counts the bytes that are read, and so none of the padding that TMA adds. */
static void copy_rows(const context *c, const mx_packing *p, mx_input operand, value map,
                      value chunk_index, value to, value barrier) {
    value chunk =
        row_address(argument(c, operand, IR_GLOBAL), chunk_index, ir_literal(p->chunk_bytes));
    value scales = add(chunk, p->scales_offset);
    nv_mbarrier_arrive_expecting(barrier, ir_literal(p->scales_offset + p->scale_bytes));
    nv_tensor_copy(to, map, 3, (value[]){VALUE(0), VALUE(0), chunk_index}, barrier, 1);
    nv_bulk_copy(add(to, p->panel_rows * MX_X_ROW_BYTES), scales, p->scale_bytes, barrier,
                 VALUE(false));
}

static void fill_by_bulk_copy(const x_loader *loader, const tile *t, const value chunk_indices[],
                              value to, value barrier) {
    const context *c = loader->c;
    int bytes = c->blueprint->step_chunks * c->blueprint->x_chunk_bytes;
    value panel = tile_x_panel_address(c, t, VALUE(0));
    value from = add(panel, mul(chunk_indices[0], c->blueprint->x_chunk_bytes));
    nv_mbarrier_arrive_expecting(barrier, ir_literal(bytes));
    nv_bulk_copy(to, from, bytes, barrier, VALUE(false));
}

static void fill_with_rows(const x_loader *loader, const tile *t, const value chunk_indices[],
                           value to, value barrier) {
    const context *c = loader->c;
    const mx_packing *p = &c->blueprint->x_packing;
    value index = add(mul(x_panel_index(c, &t->x), p->chunks), chunk_indices[0]);
    copy_rows(c, p, MX_IN_X, loader->map, index, to, barrier);
}

x_loader producers_x_loader(const context *c) {
    if (!multiplies_codes(c))
        return x_loader_open(c);
    const mx_packing *p = &c->blueprint->x_packing;
    if (c->mma->order != MX_IN_ROWS)
        return (x_loader){.c = c, .threads = 1, .fill = fill_by_bulk_copy};
    value map = map_of_rows(c, p, MX_IN_X, mul(x_panel_count(c), p->chunks));
    return (x_loader){.c = c, .threads = 1, .map = map, .fill = fill_with_rows};
}

/* ---- The roles ------------------------------------------------------------------------------- */

/* Where K is no multiple of tile_k, the last step moves back to end with the weights. The chunks
 * that it repeats get zeros for x, so no stage ever holds stale weights. */
static value first_chunk_of(const context *c, value step) {
    int chunks = c->packing->chunks;
    int step_chunks = c->blueprint->step_chunks;
    value first = mul(step, step_chunks);
    return chunks % step_chunks ? least(first, chunks - step_chunks) : first;
}

static value x_chunk_of(const context *c, value step, int index) {
    value chunk_index = add(first_chunk_of(c, step), index);
    if (c->packing->chunks % c->blueprint->step_chunks == 0)
        return chunk_index;
    return pick(lt(chunk_index, mul(step, c->blueprint->step_chunks)), c->packing->chunks,
                chunk_index);
}

static void copy_panels(const context *c, const tile *t, value step, const stage *s) {
    int panel_bytes = c->blueprint->step_chunks * c->packing->chunk_bytes;
    value offset = mul(first_chunk_of(c, step), c->packing->chunk_bytes);
    nv_mbarrier_arrive_expecting(s->full, ir_literal(c->blueprint->ring.weight_stage_bytes));
    for (int panel = 0; panel < c->config->tile_n / MX_PANEL_ROWS; panel++) {
        value from = add(tile_panel_address(c, t, VALUE(panel)), offset);
        nv_bulk_copy(add(s->weights, panel * panel_bytes), from, panel_bytes, s->full,
                     t->x.is_alone);
    }
}

/* Weights that lie in rows have one panel to a tile, and one chunk to a step. */
static void copy_chunk(const context *c, value map, const tile *t, value step, const stage *s) {
    const mx_packing *p = c->packing;
    value first = add(mul(t->x.group, p->group_bytes / p->chunk_bytes),
                      mul(quot(t->first_strip, c->blueprint->tile_strips), p->chunks));
    copy_rows(c, p, MX_IN_PACKED, map, add(first, step), s->weights, s->full);
}

/* TMA works in order, so a whole ring of weights would hold up the first x, and with it
 * every product. So the weights stay `lookahead` stages ahead of those that have landed. */
static void keep_pace(const context *c, const ring_cursor *landed, variable on_their_way) {
    int lookahead = c->config->lookahead;
    if (lookahead == 0 || lookahead >= c->config->stages)
        return;
    IF (eq(get(on_their_way), lookahead))
        await_full_stage(c, landed);
    set(on_their_way, least(add(get(on_their_way), 1), lookahead));
}

/* The consumers ask for these as they begin the tile, and neither a short K nor the FP8 path
 * would hide a miss. */
static void prefetch_factors(const context *c, const tile *t) {
    enum { LINE_BYTES = 128 };
    int strip_bytes = c->mma->rows * 4;
    value factors = add(t->packed, c->packing->factors_offset);
    for (int strip = 0; strip < c->blueprint->tile_strips; strip += LINE_BYTES / strip_bytes)
        nv_prefetch_to_l2(add(factors, mul(tile_strip(c, t, VALUE(strip)), strip_bytes)));
}

static void produce_weights(const tile_scheduler *scheduler) {
    const context *c = scheduler->c;
    const mx_packing *p = c->packing;
    bool in_rows = c->mma->order == MX_IN_ROWS;
    value map =
        in_rows ? map_of_rows(c, p, MX_IN_PACKED, ir_literal(p->bytes / p->chunk_bytes)) : VALUE(0);
    ring_cursor ring = ring_start(c);
    ring_cursor landed = ring_start(c);
    variable on_their_way = declare(ir_constant(c->ir, IR_I32, 0));
    tile_cursor tiles = scheduler_start(scheduler);
    WHILE (c->ir, has_next_tile(&tiles)) {
        tile t = next_tile(&tiles);
        if (c->config->store == MX_STORE_STAGED || c->packing->decoder == MX_DECODE_BY_NARROWING)
            prefetch_factors(c, &t);
        FOR (c->ir, step, t.first_step, t.end_step, 1) {
            keep_pace(c, &landed, on_their_way);
            stage s = await_empty_stage(c, &ring);
            if (in_rows)
                copy_chunk(c, map, &t, step, &s);
            else
                copy_panels(c, &t, step, &s);
        }
    }
}

static void produce_x(const tile_scheduler *scheduler, const x_loader *loader) {
    const context *c = scheduler->c;
    ring_cursor ring = ring_start(c);
    tile_cursor tiles = scheduler_start(scheduler);
    WHILE (c->ir, has_next_tile(&tiles)) {
        tile t = next_tile(&tiles);
        FOR (c->ir, step, t.first_step, t.end_step, 1) {
            value chunk_indices[MX_MAX_STEP_CHUNKS];
            for (int i = 0; i < c->blueprint->step_chunks; i++)
                chunk_indices[i] = x_chunk_of(c, step, i);
            stage s = await_empty_stage(c, &ring);
            IF (eq(step, t.first_step)) { /* this late, finding the tile comes before the wait */
                pdl_wait(c);
                if (loader->begin_tile)
                    loader->begin_tile(loader, &t);
            }
            loader->fill(loader, &t, chunk_indices, s.x, s.full);
        }
    }
    /* The block stays until the other one has released its last stages here. */
    for (int i = 0; c->config->cluster_n > 1 && i < c->config->stages; i++)
        await_empty_stage(c, &ring);
}

int producer_arrivals(const x_loader *loader) {
    return 1 + loader->threads;
}

void produce(const tile_scheduler *scheduler, const x_loader *loader) {
    const context *c = scheduler->c;
    if (c->blueprint->producers.registers)
        nv_shrink_registers(c->ir, c->blueprint->producers.registers);
    /* Roles go by whole warps where they can, so that ptxas keeps the ring in uniform registers. */
    ir_scope role = ir_if(eq(c->warp, c->config->warps));
    IF (nv_elect(c->ir))
        produce_weights(scheduler);
    ir_else(&role);
    int first_thread = (c->config->warps + 1) * c->isa->lanes;
    int last_warp = c->config->warps + c->blueprint->producers.x_warps;
    IF (loader->threads == 1 ? eq(c->thread, first_thread) : le(c->warp, last_warp))
        produce_x(scheduler, loader);
    ir_end(&role);
}
