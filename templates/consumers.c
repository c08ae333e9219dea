#include "templates/consumers.h"

#include "compiler/nvidia.h"
#include "compiler/nvidia_cluster.h"
#include "templates/producers.h"
#include "templates/shared_tile.h"
#include "templates/unite.h"
#include "templates/warp_tile.h"

static void consume(const walker *walk, const x_loader *loader, tile_multiplier *multiply_tile) {
    const context *c = walk->c;
    if (c->blueprint->producers.registers)
        nv_grow_registers(c->ir, c->blueprint->resources.registers);
    await_predecessor(c);
    IF (eq(own_team(c), 0))
        shared_tile_prepare(walk);
    ring_cursor ring = ring_start(c);
    tile_cursor tiles = walker_start(walk);
    WHILE (c->ir, has_next_tile(&tiles)) {
        tile t = next_tile(&tiles);
        strip_terms terms[MX_MAX_WARP_STRIPS];
        warp_tile_load_terms(c, &t, terms);
        variable sums[MX_MAX_SUMS] = {0};
        declare_sums(c, sums);
        multiply_tile(loader, &ring, &t, sums);
        IF (unite_sums(c, sums))
            warp_tile_finish(walk, &t, terms, sums);
        /* Lanes that might stay apart would keep the ring out of the uniform registers. */
        c->isa->sync_warp(c->ir);
    }
}

void emit_consumers_and_producers(const x_loader *loader, tile_multiplier *multiply_tile) {
    const context *c = loader->c;
    ring_open(c, producer_arrivals(loader), release_arrivals(c));
    unite_prepare(c);
    if (c->blueprint->cluster_blocks > 1)
        nv_cluster_arrive(c->ir);
    begin_overlapped(c);
    walker walk = walker_open(c);
    if (c->config->cluster_n > 1) /* blocks that divide K meet only when they unite their sums */
        nv_cluster_wait(c->ir);

    ir_scope role = ir_if(lt(c->warp, c->config->warps));
    consume(&walk, loader, multiply_tile);
    ir_else(&role);
    produce(&walk, loader);
    ir_end(&role);

    launch_over_tiles(&walk, shared_tile_workspace(&walk));
}
