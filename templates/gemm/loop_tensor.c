/* The main loop for products in tensor memory (tcgen05).
 *
 * Producers (templates/gemm/producers.h) fill a ring of stages with weights and x. One thread
 * issues the products, which accumulate in tensor memory. Block-scaled ones read the codes where
 * they lie. For the others, warps decode each stage's weights into tensor memory. The finishing
 * warps take a whole tile's accumulators into their registers, and store y while the next tile's
 * products run. */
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

/* Each stage has columns of its own, for its scales or its decoded weights: the manual orders a
 * product after a copy, but not a copy after the product that read what it overwrites. */
static value stage_columns(const context *c, value memory, const stage *s) {
    const mx_blueprint *b = c->blueprint;
    return add(add(memory, b->tensor.accumulators * b->tensor.accumulator_columns),
               mul(s->index, b->tensor.stage_columns));
}

/* The mbarrier that says that a stage's columns have its weights. It has the phase of `full`. */
static value decoded_barrier(const context *c, value index) {
    const mx_blueprint *b = c->blueprint;
    return add(add(shared_memory(c->ir), b->tensor.barriers_offset),
               mul(add(index, 2 * b->tensor.accumulators), NV_MBARRIER_BYTES));
}

/* The warp is done with its part of tensor memory, which now changes hands. */
static void hand_over(const context *c, value barrier) {
    nv_tensor_fence_before(c->ir);
    c->isa->sync_warp(c->ir);
    IF (eq(c->lane, 0))
        nv_mbarrier_arrive(barrier);
}

/* So many warps, the first of which begins a warpgroup, are numbered anew so that each one's
 * strips lie in its own quarter. */
static value number_by_quarter(value warp, int warps) {
    return add(mul(rem(warp, NV_TENSOR_QUARTERS), warps / NV_TENSOR_QUARTERS),
               quot(warp, NV_TENSOR_QUARTERS));
}

static value strip_lanes(const context *c, value strip) {
    return mul(strip, c->mma->rows * NV_TENSOR_LANE);
}

static value is_issuing_warp(const context *c) {
    return eq(c->warp, c->config->warps + 1 + c->blueprint->producers.x_warps);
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
        for (int i = 0; c->blueprint->tensor.decoders && i < c->config->stages; i++)
            nv_mbarrier_init(decoded_barrier(c, ir_literal(i)), c->blueprint->tensor.decoders);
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

/* ---- The decoding warps --------------------------------------------------------------------- */

static int first_decoder(const context *c) {
    return c->blueprint->resources.threads / c->isa->lanes - c->blueprint->tensor.decoders;
}

static void decode_stage(const context *c, value memory, const stage *s) {
    int decoders = c->blueprint->tensor.decoders;
    int strips = c->blueprint->tile_strips / decoders;
    int instructions = c->packing->chunk_k / c->mma->depth;
    value first = mul(number_by_quarter(sub(c->warp, first_decoder(c)), decoders), strips);
    for (int index = 0; index < c->blueprint->step_chunks; index++) {
        value column = add(stage_columns(c, memory, s), index * instructions * NV_OPERAND_COLUMNS);
        value operands[MX_MAX_WARP_STRIPS][MX_CHUNK_OPERANDS];
        for (int i = 0; i < strips; i++)
            decode_staged_chunk(c, s->weights, add(first, i), index, operands[i]);
        for (int i = 0; i < strips; i++)
            nv_tensor_store(add(column, strip_lanes(c, add(first, i))), instructions, operands[i]);
    }
    nv_tensor_await_stores(c->ir);
}

static void decode_tiles(const tile_scheduler *scheduler, value memory) {
    const context *c = scheduler->c;
    nv_shrink_registers(c->ir, c->blueprint->tensor.decoder_registers);
    ring_cursor ring = ring_start(c);
    tile_cursor tiles = scheduler_start(scheduler);
    WHILE (c->ir, has_next_tile(&tiles)) {
        tile t = next_tile(&tiles);
        FOR (c->ir, step, t.first_step, t.end_step, 1) {
            (void)step;
            /* The manual orders a store after a product only in a thread that saw the commit. */
            stage s = await_empty_stage(c, &ring);
            nv_mbarrier_wait(s.full, s.phase);
            c->isa->sync_warp(c->ir); /* lanes may leave the wait apart */
            nv_tensor_fence_after(c->ir);
            decode_stage(c, memory, &s);
            nv_fence_async_proxy(c->ir); /* TMA must not overtake any lane's loads */
            hand_over(c, decoded_barrier(c, s.index));
        }
    }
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

static value always(const context *c) {
    return ir_constant(c->ir, IR_BOOL, true);
}

static void start_scaled_products(const context *c, value column, const stage *s, value acc,
                                  value accumulates) {
    nv_tensor_fence_after(c->ir);
    nv_tensor_operand weights = stage_operand(c->packing, s->weights, &column);
    nv_tensor_operand x = stage_operand(&c->blueprint->x_packing, s->x, &column);
    for (int step = 0; step < c->packing->chunk_k / c->mma->depth; step++)
        nv_tensor_mma(c->mma, &weights, &x, step, acc, step ? always(c) : accumulates);
}

/* A product's shape is no constant, so it pays only for the tokens that the tile has. */
static void start_decoded_products(const x_loader *loader, const tile *t, value column,
                                   const stage *s, value acc, value accumulates) {
    const context *c = loader->c;
    nv_mbarrier_wait(decoded_barrier(c, s->index), s->phase);
    nv_tensor_fence_after(c->ir);
    if (loader->needs_proxy_fence)
        nv_fence_async_proxy(c->ir);
    value tokens = mul(ceil_div(most(t->x.tokens, 1), NV_TENSOR_TOKENS), NV_TENSOR_TOKENS);
    nv_descriptor x = nv_wgmma_descriptor(s->x, c->config->swizzle);
    int instructions = c->packing->chunk_k / c->mma->depth;
    for (int i = 0; i < c->blueprint->step_chunks * instructions; i++) {
        value k_byte = VALUE(i % instructions * MX_X_ROW_BYTES / instructions);
        int offset = i / instructions * c->blueprint->x_chunk_bytes +
                     (int)x_offset(c, VALUE(0), k_byte).number;
        nv_tensor_mma_halves(c->pair, add(column, i * NV_OPERAND_COLUMNS),
                             nv_wgmma_advance(x, offset), tokens, acc, i ? always(c) : accumulates);
    }
}

static void issue(const tile_scheduler *scheduler, const x_loader *loader, value memory) {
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
            value column = stage_columns(c, memory, &s);
            value acc = add(memory, a.column);
            value accumulates = ne(step, t.first_step);
            if (multiplies_codes(c))
                start_scaled_products(c, column, &s, acc, accumulates);
            else
                start_decoded_products(loader, &t, column, &s, acc, accumulates);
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
        value lanes = strip_lanes(c, own_strip(c, strip));
        value values[MX_MAX_ACCS];
        nv_tensor_load(add(add(memory, lanes), a->column), c->blueprint->token_groups, values);
        for (int i = 0; i < c->blueprint->strip_accs; i++)
            set(acc[strip * c->blueprint->strip_accs + i], values[i]);
    }
    hand_over(c, a->drained);
}

static void finish_tiles(context c, value memory) {
    c.warp = number_by_quarter(c.warp, c.config->warps);
    if (c.blueprint->producers.registers)
        nv_grow_registers(c.ir, c.blueprint->resources.registers);
    /* Given the other roles' scheduler, ptxas spills what it holds across setmaxnreg. */
    tile_scheduler scheduler = scheduler_open(&c);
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
    finish_tiles(c, memory);
    ir_else(&role);
    value decodes = blueprint->tensor.decoders ? le(first_decoder(&c), c.warp) : VALUE(false);
    IF (decodes)
        decode_tiles(&scheduler, memory);
    IF (negate(decodes)) {
        produce(&scheduler, &loader);
        IF (is_issuing_warp(&c))
            IF (nv_elect(ir))
                issue(&scheduler, &loader, memory);
    }
    ir_end(&role);

    close_tensor_memory(&c, memory);
    launch_over_tiles(&scheduler, stream_k_workspace(&scheduler));
}
