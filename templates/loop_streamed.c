/* The streamed main loop, for block-scaled products in registers on a GPU with a copy engine.
 *
 * Producers (templates/producers.h) fill a ring of stages with packed weights and packed x. Each
 * consumer warp multiplies its own strips by the whole tile of x, and waits for no other. */
#include "compiler/nvidia.h"
#include "templates/packed_x_loader.h"
#include "templates/producers.h"
#include "templates/ring.h"
#include "templates/scaled_operands.h"
#include "templates/shared_tile.h"
#include "templates/templates.h"
#include "templates/warp_tile.h"

static void multiply_tile(const context *c, const ring_cursor *ring, const tile *t,
                          const variable sums[]) {
    FOR (c->ir, step, t->first_step, t->end_step, 1) {
        (void)step;
        stage s = await_full_stage(c, ring);
        for (int i = 0; i < c->plan->step_chunks; i++)
            multiply_scaled_chunk(c, s.weights, s.x, i, sums);
        /* The copy engine must not overtake any lane's loads. */
        nv_fence_async_proxy(c->ir);
        nv_barrier_arrive(s.empty);
    }
}

static void consume(const walker *walk) {
    const context *c = walk->c;
    if (c->plan->producers.registers)
        nv_grow_registers(c->ir, c->plan->resources.registers);
    await_predecessor(c);
    shared_tile_prepare(walk);
    ring_cursor ring = ring_start(c);
    tile_cursor tiles = walker_start(walk);
    WHILE (c->ir, has_next_tile(&tiles)) {
        tile t = next_tile(&tiles);
        strip_terms terms[MX_MAX_WARP_STRIPS];
        warp_tile_load_terms(c, &t, terms);
        variable sums[MX_MAX_SUMS];
        declare_sums(c, sums);
        multiply_tile(c, &ring, &t, sums);
        warp_tile_finish(walk, &t, terms, sums);
        c->isa->sync_warp(c->ir);
    }
}

void mx_emit_streamed_loop(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    x_loader loader = packed_x_loader_open(&c);
    ring_open(&c, producer_arrivals(&loader), c.config->warps * c.isa->lanes);
    begin_overlapped(&c);
    walker walk = walker_open(&c);

    ir_scope role = ir_if(lt(c.warp, c.config->warps));
    consume(&walk);
    ir_else(&role);
    produce(&walk, &loader);
    ir_end(&role);

    launch_over_tiles(&walk, shared_tile_workspace(&walk));
}
