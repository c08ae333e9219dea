#include "templates/weights/scaled_layout.h"

#include "compiler/targets/nvidia_tensor_memory.h"
#include "runtime/base/arithmetic.h"
#include "templates/common/elements.h"
#include "templates/weights/chunk.h"

int code_words(const context *c, int codes) {
    return codes * mx_encoding_bits(c->packing->element) / 32;
}

value fold_sign(const context *c, value scale, int count, value words[]) {
    if (!c->packing->scale->sign_bits)
        return scale;
    value signs = pick(lt(0x7F, scale), 0x88888888, 0);
    for (int i = 0; i < count; i++)
        words[i] = bxor(words[i], signs);
    return band(scale, 0x7F);
}

/* Codes of one row that are stored, or loaded, together. */
typedef struct {
    value chunk;
    value row; /* within the panel, as the instruction counts them */
    value k;   /* within the chunk */
    int count;
    value *words;
    bool is_loaded;
} run;

static void move_words(const run *r, value address, int count, value words[]) {
    if (r->is_loaded)
        load_many(address, IR_I32, count, words);
    else
        store_many(address, count, words);
}

static int element_bits(const context *c) {
    return mx_encoding_bits(c->packing->element);
}

static int chunk_spans(const context *c) {
    return c->packing->chunk_k / c->packing->scale_span;
}

/* The index-th chunk of a stage, in the panel that has the strip. */
static value staged_chunk(const context *c, value panels, value strip, int index) {
    value panel = quot(strip, c->packing->panel_rows / c->mma->rows);
    value chunk_index = add(mul(panel, c->blueprint->step_chunks), index);
    return add(panels, mul(chunk_index, c->packing->chunk_bytes));
}

/* Moves a run's words, of which each piece lies `piece_stride` bytes after the last. */
static void move_pieces(const context *c, const run *r, value words[], value row_address,
                        int piece_stride) {
    int count = r->count * c->packing->code_bits / 32;
    value byte = quot(mul(r->k, c->packing->code_bits), 8);
    value first = add(add(row_address, mul(quot(byte, MX_PIECE_BYTES), piece_stride)),
                      rem(byte, MX_PIECE_BYTES));
    for (int i = 0; i < count; i += MX_PIECE_WORDS)
        move_words(r, add(first, i / MX_PIECE_WORDS * piece_stride),
                   (int)mx_min(count, MX_PIECE_WORDS), &words[i]);
}

/* ---- In lanes ---------------------------------------------------------------------------------
 *
 * As in compiler/planning/packing.h. A span's codes fill one lane, or if they are wide enough to
 * make whole pieces in two lanes, a piece of each: the pieces then go round the lanes. */

static void move_span_in_lanes(const context *c, const run *r, value span, value words[]) {
    const mx_packing *p = c->packing;
    int rows = c->mma->rows;
    int spans = chunk_spans(c);
    int parts = p->code_words == 2 * MX_PIECE_WORDS ? 2 : 1;
    strip_address at = {0};
    for (int part = 0; part < parts; part++) {
        value slot = add(mul(span, parts), part);
        context holder = *c;
        holder.lane = add(rem(r->row, rows), mul(rem(slot, spans), rows));
        at = strip_locate(&holder, r->chunk, 0, quot(r->row, rows));
        value first = add(at.parts[0], mul(quot(slot, spans), p->lanes * MX_PIECE_BYTES));
        move_words(r, first, MX_PIECE_WORDS, &words[part * MX_PIECE_WORDS]);
    }
    int left = p->code_words - parts * MX_PIECE_WORDS;
    if (left)
        move_words(r, at.parts[1], left, &words[MX_PIECE_WORDS]);
}

static void move_in_lanes(const context *c, const run *r) {
    const mx_packing *p = c->packing;
    for (int i = 0; i < r->count / p->scale_span; i++)
        move_span_in_lanes(c, r, add(quot(r->k, p->scale_span), i), &r->words[i * p->code_words]);
}

/* Each lane gives one scale for a strip. The instruction can pick that from a word, though only
 * alike in all lanes. So where a panel's strips come in fours, a lane's four share a word. */
static value scale_offset_of_lane(const context *c, value strip, value lane) {
    int together = c->packing->panel_rows % (MX_QUAD * c->mma->rows) ? 1 : MX_QUAD;
    value word = add(mul(quot(strip, together), c->packing->lanes), lane);
    return add(mul(word, together), rem(strip, together));
}

static value lane_scale_offset(const context *c, value row, value span) {
    int rows = c->mma->rows;
    return scale_offset_of_lane(c, quot(row, rows), add(mul(span, rows), rem(row, rows)));
}

value load_quad_scales(const context *c, value at, int quad) {
    value offset = scale_offset_of_lane(c, ir_literal((int64_t)quad * MX_QUAD), c->lane);
    return load(add(add(at, offset), c->packing->scales_offset), IR_I32);
}

void load_lane_codes(const context *c, value panels, value strip, int index, value words[]) {
    strip_address at = strip_locate(c, panels, c->blueprint->step_chunks, strip);
    chunk packed = chunk_load(c, &at, ir_literal((int64_t)index * c->packing->chunk_bytes));
    for (int i = 0; i < c->packing->code_words; i++)
        words[i] = packed.codes[i];
}

static void load_from_lanes(const context *c, value panels, value strip, int index,
                            mx_scaled_operand operands[]) {
    const mx_packing *p = c->packing;
    value offset = scale_offset_of_lane(c, rem(strip, p->panel_rows / c->mma->rows), c->lane);
    value scales = add(staged_chunk(c, panels, strip, index), p->scales_offset);
    operands[0] =
        (mx_scaled_operand){p->element, .scale = convert(load(add(scales, offset), IR_I8), IR_I32)};
    load_lane_codes(c, panels, strip, index, operands[0].codes);
}

/* ---- In matrices ------------------------------------------------------------------------------
 *
 * A strip has the first piece of each of its rows, then the second, and so on.
 *
 * Where the instruction has a byte for each code, it wants narrower ones in the middle of that, or
 * at the bottom. x lies so, but the weights stay dense: of a row's four pieces of bytes, those that
 * there is no room for fill the top bits of the others. */

enum { WIDE_PIECES = 4, EACH_BYTE = 0x01010101 };

/* Where some bits of a piece of bytes lie among the dense pieces. */
typedef struct {
    int wide_piece;
    int exact_bit;
    int dense_piece;
    int dense_bit;
    int bits;
} bit_field;

/* A row of zeros ends them. */
static const bit_field *fields_of(int bits) {
    static const bit_field of_4[] = {
        {0, 2, 0, 0, 4}, {1, 2, 0, 4, 4}, {2, 2, 1, 0, 4}, {3, 2, 1, 4, 4}, {0}};
    static const bit_field of_6[] = {{0, 0, 0, 0, 6},
                                     {1, 0, 1, 0, 6},
                                     {2, 0, 2, 0, 6},
                                     {3, 0, 0, 6, 2},
                                     {3, 2, 1, 6, 2},
                                     {3, 4, 2, 6, 2},
                                     {0}};
    return bits == 4 ? of_4 : of_6;
}

static value move_field(value word, int from, int to, int bits) {
    value moved = to < from ? shr(word, from - to) : shl(word, to - from);
    return band(moved, (int64_t)EACH_BYTE * (((1 << bits) - 1) << to));
}

/* Between pieces of bytes and dense pieces, both of `piece_words` words. */
static void move_fields(int bits, bool widens, int piece_words, value words[]) {
    value moved[WIDE_PIECES * MX_PIECE_WORDS] = {0}; /* literals */
    for (const bit_field *f = fields_of(bits); f->bits; f++) {
        for (int i = 0; i < piece_words; i++) {
            int wide = f->wide_piece * piece_words + i;
            int dense = f->dense_piece * piece_words + i;
            value field = widens ? move_field(words[dense], f->dense_bit, f->exact_bit, f->bits)
                                 : move_field(words[wide], f->exact_bit, f->dense_bit, f->bits);
            value *to = &moved[widens ? wide : dense];
            *to = bor(field, *to);
        }
    }
    for (int i = 0; i < WIDE_PIECES * piece_words; i++)
        words[i] = moved[i];
}

static bool is_squeezed(const context *c) {
    return c->packing->code_bits < c->mma->code_bits;
}

static void move_in_matrices(const context *c, const run *r, value words[]) {
    int rows = c->mma->rows;
    value strip = add(r->chunk, mul(quot(r->row, rows), c->packing->strip_code_bytes));
    move_pieces(c, r, words, add(strip, mul(rem(r->row, rows), MX_PIECE_BYTES)),
                rows * MX_PIECE_BYTES);
}

static void store_in_matrices(const context *c, const run *r) {
    int bits = element_bits(c);
    value words[SCALED_RUN / 4] = {0};
    bool is_widened = bits < c->mma->code_bits;
    if (is_widened) {
        value bytes[SCALED_RUN];
        for (int i = 0; i < r->count; i++)
            bytes[i] = shl(element_unpack(bits, r->words, i), fields_of(bits)->exact_bit);
        elements_pack(8, r->count, bytes, words);
    }
    if (is_squeezed(c))
        move_fields(bits, false, MX_PIECE_WORDS, words);
    move_in_matrices(c, r, is_widened ? words : r->words);
}

static void recover_from_matrices(const context *c, const run *r) {
    int bits = element_bits(c);
    move_in_matrices(c, r, r->words);
    if (!is_squeezed(c))
        return;
    move_fields(bits, true, MX_PIECE_WORDS, r->words);
    value codes[SCALED_RUN];
    for (int i = 0; i < r->count; i++)
        codes[i] = shr(element_unpack(8, r->words, i), fields_of(bits)->exact_bit);
    elements_pack(bits, r->count, codes, r->words);
}

static value plain_scale_offset(const context *c, value row, value span) {
    return add(mul(row, chunk_spans(c)), span);
}

static void load_from_matrices(const context *c, value panels, value strip, int index,
                               mx_scaled_operand operands[]) {
    enum { MATRIX_ROWS = 8, AT_ONCE = 4, QUAD = 4 };
    const mx_packing *p = c->packing;
    int panel_strips = p->panel_rows / c->mma->rows;
    int piece_matrices = c->mma->rows / MATRIX_ROWS;
    value at = staged_chunk(c, panels, strip, index);
    strip = rem(strip, panel_strips);

    value words[WIDE_PIECES * MX_PIECE_WORDS] = {0};
    value own = add(add(at, mul(strip, p->strip_code_bytes)), mul(c->lane, MX_PIECE_BYTES));
    for (int i = 0; i < p->code_words; i += AT_ONCE)
        nv_load_matrices(add(own, i * MATRIX_ROWS * MX_PIECE_BYTES),
                         (int)mx_min(p->code_words - i, AT_ONCE), &words[i]);
    if (is_squeezed(c))
        move_fields(element_bits(c), true, piece_matrices, words);

    value row = add(quot(c->lane, QUAD), mul(rem(c->lane, piece_matrices), MATRIX_ROWS));
    value offset = plain_scale_offset(c, add(mul(strip, c->mma->rows), row), VALUE(0));
    value scales =
        load(add(add(at, p->scales_offset), offset), chunk_spans(c) == 2 ? IR_I16 : IR_I32);
    int step_words = 2 * piece_matrices;
    for (int step = 0; step < p->chunk_k / c->mma->depth; step++) {
        operands[step] =
            (mx_scaled_operand){p->element, .scale = convert(scales, IR_I32), .scale_byte = step};
        for (int i = 0; i < step_words; i++)
            operands[step].codes[i] = words[step * step_words + i];
    }
}

/* ---- In rows ----------------------------------------------------------------------------------
 *
 * TMA swizzles them on their way. Where the instruction has a byte for each code, it
 * wants 16 narrower ones at the start of a piece. x lies so, and TMA pads the weights. */

static void move_in_rows(const context *c, const run *r, value words[]) {
    value row = add(r->chunk, mul(r->row, c->packing->chunk_k * c->packing->code_bits / 8));
    move_pieces(c, r, words, row, MX_PIECE_BYTES);
}

static void recover_from_rows(const context *c, const run *r) {
    move_in_rows(c, r, r->words);
}

static void store_in_rows(const context *c, const run *r) {
    const mx_packing *p = c->packing;
    int dense_words = MX_PIECE_WORDS * element_bits(c) / p->code_bits;
    value words[SCALED_RUN / 4];
    for (int i = 0; i < r->count * p->code_bits / 32; i++) {
        int in_piece = i % MX_PIECE_WORDS;
        words[i] = in_piece < dense_words ? r->words[i / MX_PIECE_WORDS * dense_words + in_piece]
                                          : ir_constant(c->ir, IR_I32, 0);
    }
    move_in_rows(c, r, words);
}

static value tiled_scale_offset(const context *c, value row, value span) {
    enum { QUARTER = NV_TENSOR_LANES / NV_TENSOR_QUARTERS };
    int64_t row_tiles = mx_ceil_div(c->packing->panel_rows, NV_TENSOR_LANES);
    value tile = add(mul(quot(span, 4), row_tiles), quot(row, NV_TENSOR_LANES));
    value word = add(mul(rem(row, QUARTER), NV_SCALE_TILE_COLUMNS),
                     rem(quot(row, QUARTER), NV_SCALE_TILE_COLUMNS));
    return add(add(mul(tile, NV_SCALE_TILE_BYTES), mul(word, 4)), rem(span, 4));
}

/* ---- Any order ------------------------------------------------------------------------------ */

static const struct {
    void (*store_codes)(const context *c, const run *r);
    void (*recover_codes)(const context *c, const run *r); /* of the weights */
    value (*scale_offset)(const context *c, value row, value span);
    void (*load)(const context *c, value panels, value strip, int index,
                 mx_scaled_operand operands[]);
} layouts[] = {
    [MX_IN_LANES] = {move_in_lanes, move_in_lanes, lane_scale_offset, load_from_lanes},
    [MX_IN_MATRICES] = {store_in_matrices, recover_from_matrices, plain_scale_offset,
                        load_from_matrices},
    [MX_IN_ROWS] = {store_in_rows, recover_from_rows, tiled_scale_offset, NULL},
};

static run locate_run(const context *c, value panels, value row, value first_k, int count,
                      value words[]) {
    const mx_packing *p = c->packing;
    run r = {.count = count, .words = words};
    value index = add(mul(quot(row, p->panel_rows), p->chunks), quot(first_k, p->chunk_k));
    r.chunk = row_address(panels, index, ir_literal(p->chunk_bytes));
    r.row = mx_mma_own_row(c->mma, rem(row, p->panel_rows));
    r.k = rem(first_k, p->chunk_k);
    return r;
}

static value scale_address(const context *c, const run *r, int index) {
    value span = add(quot(r->k, c->packing->scale_span), index);
    value offset = layouts[c->mma->order].scale_offset(c, r->row, span);
    return add(add(r->chunk, c->packing->scales_offset), offset);
}

void store_run(const context *c, value panels, value row, value first_k, int count, value words[],
               const value scales[]) {
    run r = locate_run(c, panels, row, first_k, count, words);
    layouts[c->mma->order].store_codes(c, &r);
    for (int i = 0; i < count / c->packing->scale_span; i++) {
        value address = scale_address(c, &r, i);
        store(address, convert(scales[i], IR_I8));
    }
}

void load_run(const context *c, value panels, value row, value first_k,
              value words[SCALED_RUN_WORDS], value scales[SCALED_RUN_SPANS]) {
    run r = locate_run(c, panels, row, first_k, SCALED_RUN, words);
    r.is_loaded = true;
    layouts[c->mma->order].recover_codes(c, &r);
    for (int i = 0; i < SCALED_RUN / c->packing->scale_span; i++)
        scales[i] = convert(load(scale_address(c, &r, i), IR_I8), IR_I32);
}

void load_operands(const context *c, value panels, value strip, int index,
                   mx_scaled_operand operands[MAX_CHUNK_STEPS]) {
    layouts[c->mma->order].load(c, panels, strip, index, operands);
}
