#include "templates/gemm/lds_loads.h"

#include "templates/gemm/x_loader.h"

static int bytes_at_once(const context *c) {
    return c->blueprint->resources.threads * MX_PIECE_BYTES;
}

/* Adds the thread's share of a part of the stage, from byte `first` on. `at` is its place there. */
static lds_load *add_load(const context *c, lds_loads *f, int stage_offset, int first, int bytes,
                          value *at) {
    bool is_certain = first + bytes_at_once(c) <= bytes;
    value own = add(mul(c->thread, MX_PIECE_BYTES), first);
    lds_load *added = &f->items[f->count++];
    added->to = add(mul(c->warp, c->isa->lanes * MX_PIECE_BYTES), stage_offset + first);
    added->is_wanted = is_certain ? VALUE(true) : lt(own, bytes);
    f->certain += is_certain;
    *at = pick(added->is_wanted, own, 0);
    return added;
}

/* Tells the assembler that the whole warp agrees on it. */
static value broadcast_address(const context *c, value address) {
    value bits = reinterpret(address, IR_I64);
    value low = c->isa->broadcast(convert(bits, IR_I32));
    value high = c->isa->broadcast(convert(shr(bits, 32), IR_I32));
    return reinterpret(bor(shl(convert(high, IR_I64), 32), low), IR_GLOBAL);
}

void lds_plan_panels(const context *c, const tile *t, panels what, lds_loads *f) {
    const mx_packing *p = what.packing;
    int count = what.rows / p->panel_rows;
    int panel_bytes = c->blueprint->step_chunks * p->chunk_bytes;
    value base = broadcast_address(c, what.panel_address(c, t, VALUE(0)));
    for (int first = 0; first < count * panel_bytes; first += bytes_at_once(c)) {
        value at;
        lds_load *own = add_load(c, f, what.stage_offset, first, count * panel_bytes, &at);
        value panel = what.panel_address(c, t, quot(at, panel_bytes));
        own->is_near = (int64_t)count * p->chunks * p->chunk_bytes <= INT32_MAX;
        own->base = own->is_near ? base : panel;
        value distance = sub(reinterpret(panel, IR_I64), reinterpret(own->base, IR_I64));
        own->offset = add(convert(distance, IR_I32), rem(at, p->chunk_bytes));
        own->chunk = quot(rem(at, panel_bytes), p->chunk_bytes);
        own->chunk_bytes = p->chunk_bytes;
    }
}

void lds_plan_x(const context *c, const tile *t, lds_loads *f) {
    int width = c->config->swizzle;
    int bytes = c->blueprint->step_chunks * c->blueprint->x_chunk_bytes;
    for (int first = 0; first < bytes; first += bytes_at_once(c)) {
        value at;
        lds_load *own = add_load(c, f, 0, first, bytes, &at);
        value line = quot(rem(at, c->blueprint->x_chunk_bytes), width);
        value token = rem(line, c->config->tile_m);
        /* The swizzle is its own inverse. */
        value in_box = rem(x_offset(c, token, rem(at, width)), width);
        own->offset = add(mul(quot(line, c->config->tile_m), width), in_box);
        own->base = tile_x_row(c, t, least(token, sub(t->x.tokens, 1)));
        own->chunk = quot(at, c->blueprint->x_chunk_bytes);
        own->chunk_bytes = MX_X_ROW_BYTES;
    }
}

void lds_load_start(const context *c, const lds_load *own, value step, value stage) {
    int chunks = c->packing->chunks;
    value first = mul(step, c->blueprint->step_chunks);
    value chunk =
        chunks % c->blueprint->step_chunks ? least(own->chunk, sub(chunks - 1, first)) : own->chunk;
    value steady = add(own->offset, mul(chunk, own->chunk_bytes));
    value advance = mul(first, own->chunk_bytes);
    value to = add(stage, own->to);
    IF (own->is_wanted) {
        if (own->is_near)
            c->isa->warp_copy_near(to, own->base, add(steady, advance));
        else
            c->isa->warp_copy(to, add(add(own->base, steady), advance));
    }
}

void lds_loads_start(const context *c, const lds_loads *f, value step, value stage) {
    for (int i = 0; i < f->count; i++)
        lds_load_start(c, &f->items[i], step, stage);
}

/* A warp that has started more copies than are certain waits for a few more than it must. */
void lds_loads_await(const context *c, const lds_loads *f, int pending) {
    c->isa->sync_after_warp_copies(c->ir, pending * f->certain);
}
