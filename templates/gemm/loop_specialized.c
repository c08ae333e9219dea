/* The warp-specialized main loop.
 *
 * Producers (templates/gemm/producers.h) fill a ring of stages in shared memory. Consumer warps
 * decode their own strips in registers and multiply them by the whole tile of x with wgmma,
 * decoding the next chunk while the last one's products run. */
#include "compiler/targets/nvidia.h"
#include "templates/common/templates.h"
#include "templates/gemm/consumers.h"
#include "templates/gemm/reduce_k.h"
#include "templates/gemm/warp_tile.h"
#include "templates/weights/decoder.h"

/* A warp's work on a stage is a row of units, each one chunk of one strip. This counts from its
 * k-slice's first chunk. */
static int chunk_of_unit(const context *c, int unit) {
    return unit / c->blueprint->warp_strips * c->blueprint->specialized.k_slices;
}

static void write_acc(const context *c, const variable acc[], int strip, const value values[]) {
    for (int i = 0; i < c->blueprint->strip_accs; i++)
        set(acc[strip * c->blueprint->strip_accs + i], values[i]);
}

static void pin_acc(const context *c, const variable acc[]) {
    for (int strip = 0; strip < c->blueprint->warp_strips; strip++) {
        value values[MX_MAX_ACCS];
        read_acc(c, acc, strip, values);
        nv_pin(c->blueprint->strip_accs, values);
        write_acc(c, acc, strip, values);
    }
}

/* Starts the products of one strip's chunk, as one group. */
static void start_products(const context *c, const chunk *packed, nv_descriptor x,
                           const variable acc[], int strip) {
    value operands[MX_CHUNK_OPERANDS];
    decoder_of(c)->decode(c, packed, operands);
    nv_pin(MX_CHUNK_OPERANDS, operands);

    value values[MX_MAX_ACCS];
    read_acc(c, acc, strip, values);
    nv_wgmma_fence(c->ir);
    int instructions = c->packing->chunk_k / c->mma->depth;
    for (int i = 0; i < instructions; i++) {
        int offset = (int)x_offset(c, VALUE(0), VALUE(i * MX_X_ROW_BYTES / instructions)).number;
        nv_wgmma(c->packing->compute, c->config->tile_m,
                 &operands[i * MX_CHUNK_OPERANDS / instructions], nv_wgmma_advance(x, offset),
                 values);
    }
    nv_wgmma_commit(c->ir);
    write_acc(c, acc, strip, values);
}

static chunk load_unit(const context *c, const stage *s, int unit) {
    int strips = c->blueprint->warp_strips;
    strip_address strip =
        strip_locate(c, s->weights, c->blueprint->step_chunks, own_strip(c, unit % strips));
    value index = add(own_k_slice(c), chunk_of_unit(c, unit));
    return chunk_load(c, &strip, mul(index, c->packing->chunk_bytes));
}

static void multiply_tile(const x_loader *loader, const ring_cursor *ring, const tile *t,
                          const variable acc[]) {
    const context *c = loader->c;
    int strips = c->blueprint->warp_strips;
    int units = c->blueprint->step_chunks / c->blueprint->specialized.k_slices * strips;
    /* One unit's products run on while the next is decoded, unless that would be into the very
     * registers that they read. */
    bool runs_on = units > 1;
    variable last_empty = declare(shared_memory(c->ir));
    pin_acc(c, acc);
    FOR (c->ir, step, t->first_step, t->end_step, 1) {
        stage s = await_full_stage(c, ring);
        if (loader->needs_proxy_fence)
            nv_fence_async_proxy(c->ir);
        value slice_x = add(s.x, mul(own_k_slice(c), c->blueprint->x_chunk_bytes));
        nv_descriptor x = nv_wgmma_descriptor(slice_x, c->config->swizzle);
        chunk next = load_unit(c, &s, 0);
        for (int unit = 0; unit < units; unit++) {
            chunk packed = next;
            if (unit + 1 < units)
                next = load_unit(c, &s, unit + 1);
            nv_descriptor x_chunk =
                nv_wgmma_advance(x, chunk_of_unit(c, unit) * c->blueprint->x_chunk_bytes);
            start_products(c, &packed, x_chunk, acc, unit % strips);
            nv_wgmma_wait(c->ir, runs_on ? 1 : 0);
            /* Only now is it sure that nothing still reads the stage before this one. */
            IF (runs_on && unit == 0 ? ne(step, t->first_step) : VALUE(false))
                release_stage(c, get(last_empty));
        }
        if (!runs_on)
            release_stage(c, s.empty);
        set(last_empty, s.empty);
    }
    nv_wgmma_wait(c->ir, 0);
    pin_acc(c, acc);
    if (runs_on)
        release_stage(c, get(last_empty));
}

void mx_emit_specialized_loop(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    x_loader loader = x_loader_open(&c);
    emit_consumers_and_producers(&loader, multiply_tile);
}
