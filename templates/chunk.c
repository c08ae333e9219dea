#include "templates/chunk.h"

#include "runtime/arithmetic.h"

static int code_pieces(const mx_packing *p) {
    return (int)mx_ceil_div(p->code_words, MX_PIECE_WORDS);
}

static int piece_words(const mx_packing *p, int piece) {
    return (int)mx_min(p->code_words - piece * MX_PIECE_WORDS, MX_PIECE_WORDS);
}

strip_address strip_locate(const context *c, value panels, int panel_chunks, value strip) {
    const mx_packing *p = c->packing;
    int panel_strips = MX_PANEL_ROWS / c->mma->rows;
    value panel = row_address(panels, quot(strip, panel_strips),
                              ir_literal((int64_t)panel_chunks * p->chunk_bytes));
    value in_panel = rem(strip, panel_strips);

    strip_address address = {0};
    for (int piece = 0; piece < code_pieces(p); piece++) {
        value own =
            add(mul(in_panel, p->strip_code_bytes), mul(c->lane, 4 * piece_words(p, piece)));
        address.parts[piece] = add(add(panel, own), piece * p->lanes * 4 * MX_PIECE_WORDS);
    }
    value row = mx_fragment_row(&c->mma->weights, c->lane);
    value own = add(mul(in_panel, p->strip_scale_bytes), mul(row, MX_CHUNK_K / p->scale_span));
    address.parts[code_pieces(p)] = add(add(panel, own), panel_strips * p->strip_code_bytes);
    return address;
}

static void load_words(const context *c, value address, int count, value words[]) {
    if (address.type == IR_GLOBAL)
        c->isa->load_once(address, count, words);
    else
        load_many(address, IR_I32, count, words);
}

chunk chunk_load(const context *c, const strip_address *strip, value offset) {
    const mx_packing *p = c->packing;
    chunk packed = {0};
    for (int piece = 0; piece < code_pieces(p); piece++)
        load_words(c, add(strip->parts[piece], offset), piece_words(p, piece),
                   &packed.codes[piece * MX_PIECE_WORDS]);
    load_words(c, add(strip->parts[code_pieces(p)], offset), p->scale_words, packed.scales);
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

static value rotr(value word, int bits) {
    return rotl(word, (32 - bits) % 32);
}

void chunk_spread(const context *c, const chunk *packed, value pairs[]) {
    const mx_bit_moves *moves = &c->packing->moves;
    for (int i = 0; i < c->packing->lane_pairs; i++)
        pairs[i] = VALUE(0);
    for (int group = 0; group < c->packing->code_words / moves->words; group++) {
        for (const mx_bit_move *m = moves->moves; m < moves->moves + moves->count; m++) {
            value word = packed->codes[group * moves->words + m->word];
            value *pair = &pairs[group * moves->pairs + m->pair];
            *pair = bor(band(rotl(word, m->rotation), m->mask), *pair);
        }
    }
}

void chunk_gather(const context *c, const value pairs[], chunk *packed) {
    const mx_bit_moves *moves = &c->packing->moves;
    for (int i = 0; i < c->packing->code_words; i++)
        packed->codes[i] = VALUE(0);
    for (int group = 0; group < c->packing->code_words / moves->words; group++) {
        for (const mx_bit_move *m = moves->moves; m < moves->moves + moves->count; m++) {
            value pair = pairs[group * moves->pairs + m->pair];
            value *word = &packed->codes[group * moves->words + m->word];
            *word = bor(rotr(band(pair, m->mask), m->rotation), *word);
        }
    }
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

static value multiplier(const context *c, const chunk *packed, int slot) {
    const mx_packing *p = c->packing;
    const uint32_t both_halves = 0x10001;
    value word = rotr(packed->scales[slot / 4], slot % 2 * 8);
    value two =
        bor(band(word, (0xFFU << p->stored_bit) * both_halves), p->implied_bits * both_halves);
    /* The multiplication picks a half for free. */
    return pair_splat(reinterpret(two, c->pair), slot % 4 / 2);
}

void chunk_decode(const context *c, const chunk *packed, value pairs[]) {
    value multipliers[4 * MX_MAX_SCALE_WORDS];
    for (int slot = 0; slot < 4 * c->packing->scale_words; slot++)
        multipliers[slot] = multiplier(c, packed, slot);
    chunk_spread(c, packed, pairs);
    for (int i = 0; i < c->packing->lane_pairs; i++) {
        value scale = multipliers[mx_scale_slot(c->packing, mx_pair_offset(c->packing, i))];
        pairs[i] = reinterpret(mul(reinterpret(pairs[i], c->pair), scale), IR_I32);
    }
}
