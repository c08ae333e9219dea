/* The warp-specialized main loop.
 *
 * Producers (templates/gemm/producers.h) fill a ring of stages in shared memory, under mbarriers
 * (docs/design.md shows the protocol). Consumer warps decode their own strips in registers and
 * multiply them by the whole tile of x with wgmma, decoding the next chunk while the last one's
 * products run. */
#include "compiler/targets/nvidia.h"
#include "templates/common/templates.h"
#include "templates/gemm/consumers.h"
#include "templates/gemm/reduce_k.h"
#include "templates/gemm/warp_tile.h"
#include "templates/weights/decoder.h"
#include "templates/weights/decoder_narrow.h"

enum { CHUNK_PRODUCTS = 4, PRODUCT_OPERANDS = MX_CHUNK_OPERANDS / CHUNK_PRODUCTS };

/* A warp's work on a stage is a row of turns, each one chunk of one strip. This counts from its
 * k-slice's first chunk. */
static int chunk_of_turn(const context *c, int turn) {
    return turn / c->blueprint->warp_strips * c->blueprint->specialized.k_slices;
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

/* One unit, decoded and ready to multiply. */
typedef struct {
    const context *c;
    const variable *acc;
    int strip;
    value tokens;
    nv_descriptor x;
    int first; /* among the turn's wgmmas */
    int count;
    value operands[MX_CHUNK_OPERANDS];
} products;

/* Starts them as one group, for the tile's first `height` tokens. */
static void start_products(const products *p, int height) {
    const context *c = p->c;
    value values[MX_MAX_ACCS];
    read_acc(c, p->acc, p->strip, values);
    nv_wgmma_fence(c->ir);
    for (int i = p->first; i < p->first + p->count; i++) {
        int offset = (int)x_offset(c, VALUE(0), VALUE(i * MX_X_ROW_BYTES / CHUNK_PRODUCTS)).number;
        nv_wgmma(c->packing->compute, height, &p->operands[i * PRODUCT_OPERANDS],
                 nv_wgmma_advance(p->x, offset), values);
    }
    nv_wgmma_commit(c->ir);
    write_acc(c, p->acc, p->strip, values);
}

/* wgmma pays for every token of its shape, which is a constant. So a binary search finds the least
 * height from `lowest` to `highest` that holds the tile's tokens. It is made for each unit: given a
 * whole loop for each height, ptxas keeps registers for the operands of them all. */
static void start_at_least_height(const products *p, int lowest, int highest) {
    if (lowest == highest) {
        start_products(p, highest);
        return;
    }
    int step = p->c->config->m_step;
    bool is_first = highest == p->c->config->tile_m; /* whole tiles take just one branch */
    int middle = is_first ? highest - step : lowest + (highest - lowest) / step / 2 * step;
    ir_scope fits = ir_if(le(p->tokens, middle));
    start_at_least_height(p, lowest, middle);
    ir_else(&fits);
    start_at_least_height(p, middle + step, highest);
    ir_end(&fits);
}

/* A turn's weights: one stored chunk, or on the FP8 path two. */
typedef struct {
    chunk parts[2];
} turn_weights;

static int turn_parts(const context *c) {
    return c->packing->chunk_k / c->blueprint->stored.chunk_k;
}

static turn_weights load_turn(const context *c, const stage *s, value step, int turn) {
    context stored = stored_context(c);
    int parts = turn_parts(c);
    value own = own_strip(c, turn % c->blueprint->warp_strips);
    int panel_chunks = c->blueprint->step_chunks * parts;
    value offset = mul(add(own_k_slice(c), chunk_of_turn(c, turn)), c->packing->chunk_bytes);
    if (parts == 1) {
        strip_address strip = strip_locate(c, s->weights, panel_chunks, own);
        return (turn_weights){{chunk_load(c, &strip, offset)}};
    }
    turn_weights weights = {0};
    for (int part = 0; part < parts; part++)
        weights.parts[part] = narrow_load(&stored, s->weights, panel_chunks, own,
                                          add(offset, part * stored.packing->chunk_bytes));
    /* After an odd count of stored chunks comes a stray one. x is zero there, so that is harmless
     * as long as its scales are finite. */
    if (stored.packing->chunks % parts) {
        value index = add(own_k_slice(c), chunk_of_turn(c, turn));
        value is_last =
            band(eq(index, c->blueprint->step_chunks - 1), eq(step, c->blueprint->steps - 1));
        for (int i = 0; i < stored.packing->scale_words; i++)
            weights.parts[1].scales[i] = pick(is_last, 0, weights.parts[1].scales[i]);
    }
    return weights;
}

/* Decodes the whole turn, of which LLVM keeps this unit's share. For a second unit the codes are
 * pinned, or LLVM would decode both shares at once. */
static void multiply_unit(products *p, turn_weights weights, const row_raises *raises) {
    const context *c = p->c;
    context stored = stored_context(c);
    for (int part = 0; p->first && part < turn_parts(c); part++)
        nv_pin(stored.packing->code_words, weights.parts[part].codes);
    if (turn_parts(c) == 1)
        decoder_of(c)->decode(c, weights.parts, p->operands);
    else
        for (int part = 0; part < 2; part++)
            narrow_decode(&stored, &weights.parts[part], raises,
                          &p->operands[part * MX_CHUNK_OPERANDS / 2]);
    nv_pin(p->count * PRODUCT_OPERANDS, &p->operands[p->first * PRODUCT_OPERANDS]);
    int tile_m = c->config->tile_m;
    start_at_least_height(p, c->config->min_tile_m ? c->config->min_tile_m : tile_m, tile_m);
}

static void multiply_tile(const x_loader *loader, const ring_cursor *ring, const tile *t,
                          const strip_terms terms[], const variable acc[]) {
    const context *c = loader->c;
    int strips = c->blueprint->warp_strips;
    int turns = c->blueprint->specialized.turns;
    variable last_empty = declare(shared_memory(c->ir));
    context stored = stored_context(c);
    row_raises raises[MX_MAX_WARP_STRIPS];
    for (int strip = 0; turn_parts(c) > 1 && strip < strips; strip++)
        raises[strip] = narrow_raises(&stored, terms[strip].factor);
    products p = {
        .c = c, .acc = acc, .count = CHUNK_PRODUCTS / c->blueprint->specialized.turn_units};
    if (c->config->min_tile_m) /* ptxas must see that the lanes stay together */
        p.tokens = c->isa->broadcast(t->x.tokens);
    pin_acc(c, acc);
    FOR (c->ir, step, t->first_step, t->end_step, 1) {
        stage s = await_full_stage(c, ring);
        if (loader->needs_proxy_fence)
            nv_fence_async_proxy(c->ir);
        value slice_x = add(s.x, mul(own_k_slice(c), c->blueprint->x_chunk_bytes));
        nv_descriptor x = nv_wgmma_descriptor(slice_x, c->config->swizzle);
        turn_weights next = load_turn(c, &s, step, 0);
        for (int turn = 0; turn < turns; turn++) {
            turn_weights weights = next;
            if (turn + 1 < turns)
                next = load_turn(c, &s, step, turn + 1);
            p.strip = turn % strips;
            p.x = nv_wgmma_advance(x, chunk_of_turn(c, turn) * c->blueprint->x_chunk_bytes);
            for (p.first = 0; p.first < CHUNK_PRODUCTS; p.first += p.count) {
                multiply_unit(&p, weights, &raises[p.strip]);
                nv_wgmma_wait(c->ir, 1);
                /* Only now is it sure that nothing still reads the stage before this one. */
                IF (turn == 0 && p.first == 0 ? ne(step, t->first_step) : VALUE(false))
                    release_stage(c, get(last_empty));
            }
        }
        set(last_empty, s.empty);
    }
    nv_wgmma_wait(c->ir, 0);
    pin_acc(c, acc);
    release_stage(c, get(last_empty));
}

void mx_emit_specialized_loop(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    x_loader loader = x_loader_open(&c);
    narrow_prepare(&c);
    emit_consumers_and_producers(&loader, multiply_tile);
}
