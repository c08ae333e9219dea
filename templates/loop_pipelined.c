/* The pipelined main loop, for GPUs without warpgroup products.
 *
 * Every warp both copies and multiplies. At each step the block meets once, starts to refill the
 * stage of the ring that it has just left, and multiplies the oldest one: each warp decodes its own
 * strips in registers, and takes the tile's x past them a group of tokens at a time. */
#include "templates/decoder.h"
#include "templates/shared_tile.h"
#include "templates/templates.h"
#include "templates/warp_tile.h"
#include "templates/x_loader.h"

typedef struct {
    value x;
    value weights; /* panel by panel */
} stage;

static stage stage_at(const context *c, value index) {
    stage s = {.x = add(shared_memory(c->ir), mul(index, c->plan->pipelined.stage_bytes))};
    s.weights = add(s.x, c->plan->step_chunks * c->plan->x_chunk_bytes);
    return s;
}

/* Chunks past the weights' end are zeros, as their x is. */
static void fetch_weights(const context *c, const tile *t, value step, value is_needed, value to,
                          courier *carrier) {
    const mx_packing *p = c->packing;
    int threads = c->plan->resources.threads;
    int panel_bytes = c->plan->step_chunks * p->chunk_bytes;
    int bytes = c->config->tile_n / MX_PANEL_ROWS * panel_bytes;
    for (int first = 0; first < bytes; first += threads * MX_PIECE_BYTES) {
        value at = add(mul(c->thread, MX_PIECE_BYTES), first);
        value is_wanted = first + threads * MX_PIECE_BYTES > bytes ? lt(at, bytes) : VALUE(true);
        value panel = tile_panel_address(c, t, quot(pick(is_wanted, at, 0), panel_bytes));
        value offset = add(mul(step, panel_bytes), rem(at, panel_bytes));
        value exists = within(offset, (int64_t)p->chunks * p->chunk_bytes, panel_bytes);

        piece weights = {.to = add(to, at), .is_wanted = is_wanted};
        weights.from = add(panel, pick(exists, offset, 0));
        weights.is_real = c->isa->async_copy ? band(is_needed, exists) : exists;
        copy_start(c, carrier, &weights);
    }
}

/* Past the tile's last step it fetches that one again, which keeps branches out of the loop. */
static void fetch_stage(const context *c, const tile *t, value step, value index,
                        courier *carrier) {
    stage s = stage_at(c, index);
    value is_needed = lt(step, t->end_step);
    step = least(step, sub(t->end_step, 1));
    fetch_weights(c, t, step, is_needed, s.weights, carrier);
    for (int i = 0; i < c->plan->step_chunks; i++) {
        value chunk_index = add(mul(step, c->plan->step_chunks), i);
        x_start_chunk(c, t, chunk_index, add(s.x, i * c->plan->x_chunk_bytes), carrier);
    }
}

static void multiply_stage(const context *c, value index, const variable sums[]) {
    const mx_blueprint *plan = c->plan;
    stage s = stage_at(c, index);
    for (int i = 0; i < plan->step_chunks; i++) {
        value weights[MX_MAX_WARP_STRIPS][MX_CHUNK_OPERANDS];
        for (int strip = 0; strip < plan->warp_strips; strip++) {
            strip_address at = strip_locate(c, s.weights, plan->step_chunks, own_strip(c, strip));
            chunk packed = chunk_load(c, &at, ir_literal((int64_t)i * c->packing->chunk_bytes));
            decoder_of(c)->decode(c, &packed, weights[strip]);
        }
        for (int group = 0; group < plan->token_groups; group++) {
            value x[MX_CHUNK_OPERANDS];
            x_read_group(c, add(s.x, i * plan->x_chunk_bytes), group, x);
            for (int strip = 0; strip < plan->warp_strips; strip++)
                multiply_chunk(c, weights[strip], x, sums, strip, group);
        }
    }
}

static void multiply_tile(const context *c, const tile *t, const variable sums[]) {
    int ahead = c->config->stages - 1;
    courier carrier = {0};
    FOR (c->ir, index, 0, ahead, 1) {
        fetch_stage(c, t, add(t->first_step, index), index, &carrier);
        copy_deliver(&carrier);
        copies_commit(c);
    }
    variable oldest = declare(ir_constant(c->ir, IR_I32, 0));
    variable vacant = declare(ir_constant(c->ir, IR_I32, ahead));
    FOR (c->ir, step, t->first_step, t->end_step, 1) {
        value index = get(oldest);
        copies_await(c, ahead - 1);
        c->isa->sync_block(c->ir); /* all have filled this stage, and left the one before it */
        value refill = add(step, ahead);
        fetch_stage(c, t, refill, get(vacant), &carrier);
        copies_commit(c);
        if (carrier.count)
            hold_memory_accesses(c->ir); /* the courier's loads start before the products */
        multiply_stage(c, index, sums);
        copy_deliver(&carrier);
        set(vacant, index);
        set(oldest, pick(eq(index, ahead), 0, add(index, 1)));
    }
}

void mx_emit_pipelined_loop(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    begin_overlapped(&c);
    await_predecessor(&c);
    walker walk = walker_open(&c);
    shared_tile_prepare(&walk);

    tile_cursor tiles = walker_start(&walk);
    WHILE (ir, has_next_tile(&tiles)) {
        tile t = next_tile(&tiles);
        variable sums[MX_MAX_SUMS];
        declare_sums(&c, sums);
        multiply_tile(&c, &t, sums);
        strip_terms terms[MX_MAX_WARP_STRIPS];
        warp_tile_load_terms(&c, &t, terms);
        warp_tile_finish(&walk, &t, terms, sums);
        copies_await(&c, 0);
        c.isa->sync_block(ir); /* the next tile starts the ring anew */
    }
    launch_over_tiles(&walk, shared_tile_workspace(&walk));
}
