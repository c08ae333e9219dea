/* The streamed main loop, for products in registers (mma.sync) on a GPU with TMA.
 *
 * Producers (templates/gemm/producers.h) fill a ring of stages with weights and x. Each consumer
 * warp multiplies its own strips by the whole tile of x, and waits for no other. */
#include "compiler/targets/nvidia.h"
#include "templates/common/templates.h"
#include "templates/gemm/consumers.h"
#include "templates/gemm/producers.h"
#include "templates/gemm/warp_tile.h"

static void multiply_tile(const x_loader *loader, const ring_cursor *ring, const tile *t,
                          const strip_terms terms[], const variable acc[]) {
    (void)terms;
    const context *c = loader->c;
    value tokens = t->x.tokens;
    if (!multiplies_codes(c)) /* ptxas must see that the lanes stay together */
        tokens = c->isa->broadcast(tokens);
    FOR (c->ir, step, t->first_step, t->end_step, 1) {
        (void)step;
        stage s = await_full_stage(c, ring);
        for (int i = 0; i < c->blueprint->step_chunks; i++)
            multiply_staged_chunk(c, s.weights, s.x, i, tokens, acc);
        /* TMA must not overtake any lane's loads. */
        nv_fence_async_proxy(c->ir);
        release_stage(c, s.empty);
    }
}

void mx_emit_streamed_loop(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    x_loader loader = producers_x_loader(&c);
    emit_consumers_and_producers(&loader, multiply_tile);
}
