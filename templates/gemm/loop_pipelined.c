/* The pipelined (multistage) main loop, for GPUs without warpgroup products.
 *
 * Every warp both copies and multiplies. At each step the block passes one barrier, starts to
 * refill the stage of the ring that it has just left, and multiplies the oldest one: each warp
 * decodes its own strips in registers, and takes the tile's x past them a group of tokens at a
 * time. Where the matrix instruction takes codes, x comes packed as the weights do, and nothing is
 * decoded. */
#include "templates/gemm/loop_pipelined.h"

#include "templates/common/templates.h"
#include "templates/gemm/stream_k.h"
#include "templates/gemm/warp_tile.h"
#include "templates/gemm/x_loader.h"
#include "templates/quantize/packed_x.h"

static int x_stage_bytes(const context *c) {
    return c->blueprint->step_chunks * c->blueprint->x_chunk_bytes;
}

pipelined_stage pipelined_stage_at(const context *c, value index) {
    pipelined_stage s = {
        .x = add(shared_memory(c->ir), mul(index, c->blueprint->pipelined.stage_bytes))};
    s.weights = add(s.x, x_stage_bytes(c));
    return s;
}

/* ---- Fetching ------------------------------------------------------------------------------- */

static panels weight_panels(const context *c) {
    return (panels){c->packing, c->config->tile_n, tile_panel_address, x_stage_bytes(c)};
}

static panels x_panels(const context *c) {
    return (panels){&c->blueprint->x_packing, c->config->tile_m, tile_x_panel_address, 0};
}

/* Chunks past the end of K are zeros. */
static void fetch_panels(const context *c, const tile *t, panels what, value step, value to,
                         value is_needed, register_staging *staged) {
    const mx_packing *p = what.packing;
    int threads = c->blueprint->resources.threads;
    int panel_bytes = c->blueprint->step_chunks * p->chunk_bytes;
    int bytes = what.rows / p->panel_rows * panel_bytes;
    for (int first = 0; first < bytes; first += threads * MX_PIECE_BYTES) {
        value at = add(mul(c->thread, MX_PIECE_BYTES), first);
        value is_wanted = first + threads * MX_PIECE_BYTES > bytes ? lt(at, bytes) : VALUE(true);
        value panel = what.panel_address(c, t, quot(pick(is_wanted, at, 0), panel_bytes));
        value offset = add(mul(step, panel_bytes), rem(at, panel_bytes));
        value exists = within(offset, (int64_t)p->chunks * p->chunk_bytes, panel_bytes);

        piece own = {.to = add(to, at), .is_wanted = is_wanted};
        own.from = add(panel, pick(exists, offset, 0));
        own.is_real = c->isa->async_copy ? band(is_needed, exists) : exists;
        copy_start(c, staged, &own);
    }
}

/* There are none unless the target has warp copies. */
static lds_loads plan_lds_loads(const context *c, const tile *t) {
    lds_loads f = {0};
    if (c->blueprint->target->has_warp_copies)
        lds_plan_panels(c, t, weight_panels(c), &f);
    if (c->blueprint->pipelined.lds_loads_x && multiplies_codes(c))
        lds_plan_panels(c, t, x_panels(c), &f);
    else if (c->blueprint->pipelined.lds_loads_x)
        lds_plan_x(c, t, &f);
    return f;
}

/* Past the tile's last step it fetches that one again, which keeps branches out of the loop. */
static void fetch_stage(const context *c, const tile *t, const lds_loads *f, value step,
                        value index, register_staging *staged) {
    pipelined_stage s = pipelined_stage_at(c, index);
    value is_needed = lt(step, t->end_step);
    step = least(step, sub(t->end_step, 1));
    if (f->count)
        lds_loads_start(c, f, step, s.x);
    else
        fetch_panels(c, t, weight_panels(c), step, s.weights, is_needed, staged);
    if (c->blueprint->pipelined.lds_loads_x)
        return;
    if (multiplies_codes(c)) {
        fetch_panels(c, t, x_panels(c), step, s.x, is_needed, staged);
        return;
    }
    for (int i = 0; i < c->blueprint->step_chunks; i++) {
        value chunk_index = add(mul(step, c->blueprint->step_chunks), i);
        x_start_chunk(c, t, chunk_index, add(s.x, i * c->blueprint->x_chunk_bytes), staged);
    }
}

/* A barrier for the block, once at most so many stages are still being filled. */
static void await_stages(const context *c, const lds_loads *f, int pending) {
    if (f->count) {
        lds_loads_await(c, f, pending);
    } else {
        copies_await(c, pending);
        c->isa->sync_block(c->ir);
    }
}

/* ---- Multiplying ---------------------------------------------------------------------------- */

/* Past the end of K, x is zeros unless it came by direct-to-LDS loads. */
static value is_worth_multiplying(const context *c, value step, int index) {
    int in_last_step = c->packing->chunks - (c->blueprint->steps - 1) * c->blueprint->step_chunks;
    bool always = index < in_last_step || !c->blueprint->pipelined.lds_loads_x;
    return always ? VALUE(true) : lt(step, c->blueprint->steps - 1);
}

static void multiply_stage(const context *c, value step, value index, const variable acc[]) {
    pipelined_stage s = pipelined_stage_at(c, index);
    for (int i = 0; i < c->blueprint->step_chunks; i++)
        IF (is_worth_multiplying(c, step, i))
            multiply_staged_chunk(c, s.weights, s.x, i, VALUE(c->config->tile_m), acc);
}

/* ---- The loop ------------------------------------------------------------------------------- */

static void multiply_tile(const context *c, const tile *t, const lds_loads *f,
                          const variable acc[]) {
    int ahead = c->config->stages - 1;
    register_staging staged = {0};
    FOR (c->ir, index, 0, ahead, 1) {
        fetch_stage(c, t, f, add(t->first_step, index), index, &staged);
        copy_deliver(&staged);
        copies_commit(c);
    }
    variable oldest = declare(ir_constant(c->ir, IR_I32, 0));
    variable vacant = declare(ir_constant(c->ir, IR_I32, ahead));
    FOR (c->ir, step, t->first_step, t->end_step, 1) {
        value index = get(oldest);
        await_stages(c, f, ahead - 1); /* all have filled this stage, and left the one before it */
        value refill = add(step, ahead);
        fetch_stage(c, t, f, refill, get(vacant), &staged);
        copies_commit(c);
        if (staged.count || f->count)
            hold_memory_accesses(c->ir); /* the loads start before the products */
        multiply_stage(c, step, index, acc);
        copy_deliver(&staged);
        set(vacant, index);
        set(oldest, pick(eq(index, ahead), 0, add(index, 1)));
    }
}

void emit_pipelined_tiles(const context *c, pipelined_multiplier *multiply) {
    pdl_wait(c);
    tile_scheduler scheduler = scheduler_open(c);
    stream_k_prepare(&scheduler);

    tile_cursor tiles = scheduler_start(&scheduler);
    WHILE (c->ir, has_next_tile(&tiles)) {
        tile t = next_tile(&tiles);
        variable acc[MX_MAX_ACCS];
        declare_acc(c, acc);
        lds_loads f = plan_lds_loads(c, &t);
        multiply(c, &t, &f, acc);
        strip_terms terms[MX_MAX_WARP_STRIPS];
        warp_tile_load_terms(c, &t, terms);
        warp_tile_finish(&scheduler, &t, terms, acc);
        await_stages(c, &f, 0); /* the next tile starts the ring anew */
    }
    launch_over_tiles(&scheduler, stream_k_workspace(&scheduler));
}

void mx_emit_pipelined_loop(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    emit_pipelined_tiles(&c, multiply_tile);
}
