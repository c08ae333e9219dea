/* The repack: from codes and scales as users store them to the layout of
 * compiler/planning/packing.h.
 *
 * A block takes one strip and reads it twice: first to survey each row's scales, then to write. */
#include "runtime/base/arithmetic.h"
#include "templates/common/templates.h"
#include "templates/weights/decoder.h"
#include "templates/weights/repack_survey.h"

enum { WARPS = 8 };

static value own_row(const context *c, int index) {
    return add(mx_fragment_row(&c->mma->weights, c->lane), index);
}

static uint32_t sign_bit(const context *c) {
    return 1U << (mx_encoding_bits(c->packing->element) - 1);
}

static chunk encode_chunk(const context *c, const source *s, const value shifts[],
                          const value tops[], value needs_exact) {
    const mx_packing *p = c->packing;
    source_chunk read = source_take_chunk(c, s);
    plain_chunk plain;
    value levels[MX_MAX_SCALE_SLOTS];
    for (int slot = 0; slot < p->scale_slots; slot++) {
        plain.scales[slot] = scale_take_apart(c, read.scale_bytes[slot]);
        /* On the FP8 path, a scale above the top could overflow, or leave the table of FP4. */
        levels[slot] = least(plain.scales[slot].level, tops[slot % p->lane_rows]);
        plain.scales[slot].level = level_shifted(levels[slot], shifts[slot % p->lane_rows]);
    }
    /* A scale's sign, or its being zero, goes into the codes. */
    for (int i = 0; i < p->lane_pairs; i++) {
        const scale_parts *scale = &plain.scales[mx_scale_slot(p, mx_pair_offset(p, i))];
        value signs = pick(scale->is_negative, sign_bit(c) * 0x10001, 0);
        plain.pairs[i] = pick(scale->is_zero, 0, bxor(read.pairs[i], signs));
    }
    chunk written;
    value bytes[MX_MAX_SCALE_SLOTS];
    decoder_of(c)->encode(c, &plain, &written, bytes);
    for (int slot = 0; slot < p->scale_slots; slot++) {
        value as_given = p->scale->mantissa_bits ? read.scale_bytes[slot]
                                                 : sub(levels[slot], LEVEL_OF_ONE - p->scale->bias);
        bytes[slot] = pick(needs_exact, as_given, bytes[slot]);
    }
    chunk_set_scale_bytes(c, bytes, &written);
    return written;
}

static void write_chunks(const context *c, const source *s, value needs_exact) {
    const mx_packing *p = c->packing;
    strip_address strip = repack_destination(c);
    value shifts[MX_MAX_FRAGMENT] = {0};
    value tops[MX_MAX_FRAGMENT] = {0};
    for (int row = 0; row < p->lane_rows; row++) {
        shifts[row] = row_shift(c, own_row(c, row));
        tops[row] = row_top(c, own_row(c, row));
    }

    FOR (c->ir, span, 0, mx_ceil_div(p->chunks, WARPS), 1) {
        source_stage_span(c, s, span);
        c->isa->sync_block(c->ir);
        value index = add(mul(span, WARPS), c->warp);
        IF (within(index, p->chunks, WARPS)) {
            chunk written = encode_chunk(c, s, shifts, tops, needs_exact);
            chunk_store(c, &strip, mul(index, p->chunk_bytes), &written);
        }
        c->isa->sync_block(c->ir);
    }
}

void mx_emit_repack(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    source s = repack_open(&c, WARPS);
    write_chunks(&c, &s, repack_survey(&c, &s));
}
