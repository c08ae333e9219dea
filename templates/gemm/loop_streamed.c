/* The streamed main loop, for block-scaled products in registers on a GPU with TMA.
 *
 * Producers (templates/gemm/producers.h) fill a ring of stages with packed weights and packed x.
 * Each consumer warp multiplies its own strips by the whole tile of x, and waits for no other. */
#include "compiler/targets/nvidia.h"
#include "templates/common/templates.h"
#include "templates/gemm/consumers.h"
#include "templates/gemm/producers.h"
#include "templates/gemm/warp_tile.h"

static void multiply_tile(const x_loader *loader, const ring_cursor *ring, const tile *t,
                          const strip_terms terms[], const variable acc[]) {
    (void)terms;
    const context *c = loader->c;
    FOR (c->ir, step, t->first_step, t->end_step, 1) {
        (void)step;
        stage s = await_full_stage(c, ring);
        for (int i = 0; i < c->blueprint->step_chunks; i++)
            multiply_scaled_chunk(c, s.weights, s.x, i, acc);
        /* TMA must not overtake any lane's loads. */
        nv_fence_async_proxy(c->ir);
        release_stage(c, s.empty);
    }
}

void mx_emit_streamed_loop(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    x_loader loader = packed_x_loader_open(&c);
    emit_consumers_and_producers(&loader, multiply_tile);
}
