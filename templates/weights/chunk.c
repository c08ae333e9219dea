#include "templates/weights/chunk.h"

#include "runtime/base/arithmetic.h"

static int code_pieces(const mx_packing *p) {
    return (int)mx_ceil_div(p->code_words, MX_PIECE_WORDS);
}

static int piece_words(const mx_packing *p, int piece) {
    return (int)mx_min(p->code_words - piece * MX_PIECE_WORDS, MX_PIECE_WORDS);
}

strip_address strip_locate(const context *c, value panels, int panel_chunks, value strip) {
    const mx_packing *p = c->packing;
    int panel_strips = p->panel_rows / c->mma->rows;
    value panel = row_address(panels, quot(strip, panel_strips),
                              ir_literal((int64_t)panel_chunks * p->chunk_bytes));
    value in_panel = rem(strip, panel_strips);
    value lane = p->swizzles_lanes ? bxor(c->lane, shr(c->lane, 3)) : c->lane;

    strip_address address = {0};
    for (int piece = 0; piece < code_pieces(p); piece++) {
        value own = add(mul(in_panel, p->strip_code_bytes), mul(lane, 4 * piece_words(p, piece)));
        address.parts[piece] = add(add(panel, own), piece * p->lanes * 4 * MX_PIECE_WORDS);
    }
    value row = mx_fragment_row(&c->mma->weights, c->lane);
    value own =
        add(mul(in_panel, p->strip_scale_bytes), mul(row, c->packing->chunk_k / p->scale_span));
    address.parts[code_pieces(p)] = add(add(panel, own), panel_strips * p->strip_code_bytes);
    address.all_scales =
        add(add(panel, mul(in_panel, p->strip_scale_bytes)), panel_strips * p->strip_code_bytes);
    return address;
}

static void load_part(const context *c, value address, int count, value words[]) {
    if (address.type == IR_GLOBAL)
        c->isa->load_once(address, count, words);
    else
        load_many(address, IR_I32, count, words);
}

chunk chunk_load(const context *c, const strip_address *strip, value offset) {
    const mx_packing *p = c->packing;
    chunk packed = {0};
    for (int piece = 0; piece < code_pieces(p); piece++)
        load_part(c, add(strip->parts[piece], offset), piece_words(p, piece),
                  &packed.codes[piece * MX_PIECE_WORDS]);
    load_part(c, add(strip->parts[code_pieces(p)], offset), p->scale_words, packed.scales);
    return packed;
}

chunk chunk_load_scales(const context *c, const strip_address *strip, value offset, value row) {
    const mx_packing *p = c->packing;
    value address = add(add(strip->all_scales, offset), mul(row, p->chunk_k / p->scale_span));
    chunk packed = {0};
    load_part(c, address, p->scale_words, packed.scales);
    return packed;
}

void chunk_store(const context *c, const strip_address *strip, value offset, const chunk *packed) {
    const mx_packing *p = c->packing;
    for (int piece = 0; piece < code_pieces(p); piece++)
        store_many(add(strip->parts[piece], offset), piece_words(p, piece),
                   &packed->codes[piece * MX_PIECE_WORDS]);
    /* The lanes that share rows share their scales too. */
    IF (eq(mx_fragment_column(&c->mma->weights, c->lane), 0))
        store_many(add(strip->parts[code_pieces(p)], offset), p->scale_words, packed->scales);
}

/* A word holds four scale bytes, rotated so that the even ones already lie where a pair of
 * multipliers wants them. */

value chunk_scale_byte(const context *c, const chunk *packed, int slot) {
    return band(rotr(packed->scales[slot / 4], c->packing->stored_bit + slot % 4 * 8), 0xFF);
}

void chunk_set_scale_bytes(const context *c, const value bytes[], chunk *packed) {
    for (int i = 0; i < c->packing->scale_words; i++) {
        value word = VALUE(0);
        for (int byte = 0; byte < 4; byte++)
            word = bor(shl(bytes[4 * i + byte], 8 * byte), word);
        packed->scales[i] = rotl(word, c->packing->stored_bit);
    }
}
