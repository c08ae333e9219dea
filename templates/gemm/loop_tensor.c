/* The main loop for block-scaled products in tensor memory (tcgen05).
 *
 * Producers (templates/gemm/producers.h) fill a ring of stages with packed weights and packed x.
 * One thread issues the products, which read the codes where they lie, and accumulate in tensor
 * memory. The finishing warps take a whole tile's accumulators into their registers, and store y
 * while the next tile's products run. */
#include "compiler/targets/nvidia_tensor_memory.h"
#include "templates/common/templates.h"
#include "templates/gemm/producers.h"
#include "templates/gemm/ring.h"
#include "templates/gemm/stream_k.h"
#include "templates/gemm/warp_tile.h"

/* ---- Tensor memory -------------------------------------------------------------------------- */

/* Tiles take the accumulators in turn, as steps take the stages. */
typedef struct {
    value column;
    value summed;  /* completed by the products */
    value drained; /* and by the finishing warps */
    value phase;
} accumulator;

static accumulator accumulator_for(const context *c, value tile_count) {
    int count = c->blueprint->tensor.accumulators;
    value index = rem(tile_count, count);
    accumulator a = {.column = mul(index, c->blueprint->tensor.accumulator_columns)};
    a.summed = add(add(shared_memory(c->ir), c->blueprint->tensor.barriers_offset),
                   mul(index, 2 * NV_MBARRIER_BYTES));
    a.drained = add(a.summed, NV_MBARRIER_BYTES);
    a.phase = rem(quot(tile_count, count), 2);
    return a;
}

static accumulator next_accumulator(const context *c, variable tile_count) {
    value count = get(tile_count);
    set(tile_count, add(count, 1));
    return accumulator_for(c, count);
}

static value is_issuing_warp(const context *c) {
    return eq(c->warp, c->blueprint->resources.threads / c->isa->lanes - 1);
}

/* Returns where the block's tensor memory begins. It is allocated before PDL lets the next kernel
 * start, which might otherwise hold it while waiting for this one to end. */
static value open_memories(const context *c, const x_loader *loader) {
    value word = add(shared_memory(c->ir), c->blueprint->tensor.address_offset);
    IF (is_issuing_warp(c))
        nv_tensor_allocate(word, c->blueprint->tensor.columns);
    IF (eq(c->thread, 0)) {
        for (int i = 0; i < c->blueprint->tensor.accumulators; i++) {
            accumulator a = accumulator_for(c, ir_literal(i));
            nv_mbarrier_init(a.summed, 1);
            nv_mbarrier_init(a.drained, c->config->warps);
        }
    }
    nv_tensor_fence_before(c->ir);
    ring_open(c, producer_arrivals(loader), 1);
    nv_tensor_fence_after(c->ir);
    return c->isa->broadcast(load(word, IR_I32));
}

static void close_tensor_memory(const context *c, value memory) {
    c->isa->sync_warp(c->ir);
    nv_tensor_fence_before(c->ir);
    c->isa->sync_block(c->ir);
    nv_tensor_fence_after(c->ir);
    IF (is_issuing_warp(c))
        nv_tensor_free(memory, c->blueprint->tensor.columns);
}

/* ---- The issuing thread --------------------------------------------------------------------- */

/* Starts to copy an operand's scales to `*column` and on, and moves that past them. */
static nv_tensor_operand stage_operand(const mx_packing *p, value rows, value *column) {
    nv_tensor_operand operand = {p->element, rows, *column, p->panel_rows};
    for (int byte = 0; byte < p->scale_bytes; byte += NV_SCALE_TILE_BYTES) {
        nv_tensor_copy_scales(*column, add(rows, p->panel_rows * MX_X_ROW_BYTES + byte));
        *column = add(*column, NV_SCALE_TILE_COLUMNS);
    }
    return operand;
}

/* Each stage has columns of its own for its scales: the manual orders a product after a copy, but
 * not a copy after the product that read what it overwrites. */
static void start_products(const context *c, value memory, const stage *s, value acc,
                           value accumulates) {
    const mx_blueprint *blueprint = c->blueprint;
    value column =
        add(add(memory, blueprint->tensor.accumulators * blueprint->tensor.accumulator_columns),
            mul(s->index, blueprint->tensor.stage_columns));
    nv_tensor_operand weights = stage_operand(c->packing, s->weights, &column);
    nv_tensor_operand x = stage_operand(&blueprint->x_packing, s->x, &column);
    for (int step = 0; step < c->packing->chunk_k / c->mma->depth; step++)
        nv_tensor_mma(c->mma, &weights, &x, step, acc,
                      step ? ir_constant(c->ir, IR_BOOL, true) : accumulates);
}

static void issue(const tile_scheduler *scheduler, value memory) {
    const context *c = scheduler->c;
    ring_cursor ring = ring_start(c);
    variable tile_count = declare(ir_constant(c->ir, IR_I32, 0));
    tile_cursor tiles = scheduler_start(scheduler);
    WHILE (c->ir, has_next_tile(&tiles)) {
        tile t = next_tile(&tiles);
        accumulator a = next_accumulator(c, tile_count);
        nv_mbarrier_wait(a.drained, bxor(a.phase, 1)); /* on the first pass this passes at once */
        FOR (c->ir, step, t.first_step, t.end_step, 1) {
            stage s = await_full_stage(c, &ring);
            nv_tensor_fence_after(c->ir);
            value acc = add(memory, a.column);
            start_products(c, memory, &s, acc, ne(step, t.first_step));
            nv_tensor_commit(s.empty);
        }
        nv_tensor_commit(a.summed);
    }
}

/* ---- The finishing warps -------------------------------------------------------------------- */

static void drain(const context *c, value memory, const accumulator *a, const variable acc[]) {
    nv_mbarrier_wait(a->summed, a->phase);
    c->isa->sync_warp(c->ir); /* lanes may leave the wait apart */
    nv_tensor_fence_after(c->ir);
    for (int strip = 0; strip < c->blueprint->warp_strips; strip++) {
        value lanes = mul(own_strip(c, strip), c->mma->rows * NV_TENSOR_LANE);
        value values[MX_MAX_ACCS];
        nv_tensor_load(add(add(memory, lanes), a->column), c->blueprint->token_groups, values);
        for (int i = 0; i < c->blueprint->strip_accs; i++)
            set(acc[strip * c->blueprint->strip_accs + i], values[i]);
    }
    nv_tensor_fence_before(c->ir);
    c->isa->sync_warp(c->ir);
    IF (eq(c->lane, 0))
        nv_mbarrier_arrive(a->drained);
}

static void finish_tiles(tile_scheduler scheduler, value memory) {
    /* The warps are numbered anew, so that each one's strips lie in its own quarter. */
    context c = *scheduler.c;
    c.warp = add(mul(rem(c.warp, NV_TENSOR_QUARTERS), c.config->warps / NV_TENSOR_QUARTERS),
                 quot(c.warp, NV_TENSOR_QUARTERS));
    scheduler.c = &c;

    pdl_wait(&c);
    stream_k_prepare(&scheduler);
    variable tile_count = declare(ir_constant(c.ir, IR_I32, 0));
    tile_cursor tiles = scheduler_start(&scheduler);
    WHILE (c.ir, has_next_tile(&tiles)) {
        tile t = next_tile(&tiles);
        strip_terms terms[MX_MAX_WARP_STRIPS];
        warp_tile_load_terms(&c, &t, terms);
        variable acc[MX_MAX_ACCS];
        declare_acc(&c, acc);
        accumulator a = next_accumulator(&c, tile_count);
        drain(&c, memory, &a, acc);
        warp_tile_finish(&scheduler, &t, terms, acc);
    }
}

void mx_emit_tensor_loop(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    x_loader loader = producers_x_loader(&c);
    value memory = open_memories(&c, &loader);
    pdl_begin(&c);
    tile_scheduler scheduler = scheduler_open(&c);

    ir_scope role = ir_if(lt(c.warp, c.config->warps));
    finish_tiles(scheduler, memory);
    ir_else(&role);
    produce(&scheduler, &loader);
    IF (is_issuing_warp(&c)) {
        IF (nv_elect(ir))
            issue(&scheduler, memory);
    }
    ir_end(&role);

    close_tensor_memory(&c, memory);
    launch_over_tiles(&scheduler, stream_k_workspace(&scheduler));
}
