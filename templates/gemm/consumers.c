#include "templates/gemm/consumers.h"

#include "compiler/targets/nvidia.h"
#include "compiler/targets/nvidia_cluster.h"
#include "templates/gemm/producers.h"
#include "templates/gemm/reduce_k.h"
#include "templates/gemm/stream_k.h"
#include "templates/gemm/warp_tile.h"

static void consume(const tile_scheduler *scheduler, const x_loader *loader,
                    tile_multiplier *multiply_tile) {
    const context *c = scheduler->c;
    if (c->blueprint->producers.registers)
        nv_grow_registers(c->ir, c->blueprint->resources.registers);
    pdl_wait(c);
    IF (eq(own_k_slice(c), 0))
        stream_k_prepare(scheduler);
    ring_cursor ring = ring_start(c);
    tile_cursor tiles = scheduler_start(scheduler);
    WHILE (c->ir, has_next_tile(&tiles)) {
        tile t = next_tile(&tiles);
        strip_terms terms[MX_MAX_WARP_STRIPS];
        warp_tile_load_terms(c, &t, terms);
        variable acc[MX_MAX_ACCS] = {0};
        declare_acc(c, acc);
        multiply_tile(loader, &ring, &t, terms, acc);
        IF (reduce_k(c, acc))
            warp_tile_finish(scheduler, &t, terms, acc);
        /* Lanes that might stay apart would keep the ring out of the uniform registers. */
        c->isa->sync_warp(c->ir);
    }
}

void emit_consumers_and_producers(const x_loader *loader, tile_multiplier *multiply_tile) {
    const context *c = loader->c;
    ring_open(c, producer_arrivals(loader), release_arrivals(c));
    reduce_k_prepare(c);
    if (c->blueprint->cluster_blocks > 1)
        nv_cluster_arrive(c->ir);
    pdl_begin(c);
    tile_scheduler scheduler = scheduler_open(c);
    if (c->config->cluster_n > 1) /* blocks that divide K wait only before they reduce */
        nv_cluster_wait(c->ir);

    ir_scope role = ir_if(lt(c->warp, c->config->warps));
    consume(&scheduler, loader, multiply_tile);
    ir_else(&role);
    produce(&scheduler, loader);
    ir_end(&role);

    launch_over_tiles(&scheduler, stream_k_workspace(&scheduler));
}
