/* The repack: from codes and scales as users store them to the layout of
 * compiler/planning/packing.h.
 *
 * A block takes one strip and reads it twice: first to survey each row's scales, then to write. */
#include "runtime/base/arithmetic.h"
#include "runtime/problem/quantizing.h"
#include "templates/common/templates.h"
#include "templates/weights/decoder.h"
#include "templates/weights/repack_source.h"

enum { WARPS = 8 };

/* In shared memory, a word of each for every row; then one word that says if it needs the exact
 * path. */
typedef enum { LOWEST_LEVEL, HIGHEST_LEVEL, HAS_NAN, FINDINGS } finding;

static value finding_address(const context *c, finding what, value row) {
    return add(shared_memory(c->ir), mul(add(row, what * c->mma->rows), 4));
}

static value exact_flag_address(const context *c) {
    return finding_address(c, FINDINGS, VALUE(0));
}

static value own_row(const context *c, int index) {
    return add(mx_fragment_row(&c->mma->weights, c->lane), index);
}

static value own_strip(const context *c) {
    return rem(c->block, c->packing->strips);
}

static uint32_t sign_bit(const context *c) {
    return 1U << (mx_encoding_bits(c->packing->element) - 1);
}

/* The bits of one word of a unit that are not signs. */
static uint32_t magnitude_bits(const context *c, int word) {
    int bits = mx_encoding_bits(c->packing->element);
    uint32_t mask = 0;
    for (int i = 0; i < 32; i++)
        mask |= (uint32_t)((32 * word + i) % bits != bits - 1) << i;
    return mask;
}

/* Only codes of whole bytes can be other than finite. Those that are carry into their signs. */
static value special_codes(const context *c, value magnitudes) {
    uint32_t specials = sign_bit(c) - 1 - mx_largest_code(c->packing->element);
    return specials ? band(add(magnitudes, specials * 0x01010101), 0x80808080) : VALUE(0);
}

static void survey(const context *c, const source *s) {
    variable found[FINDINGS];
    for (finding what = 0; what < FINDINGS; what++)
        found[what] = declare(ir_constant(c->ir, IR_I32, what == LOWEST_LEVEL ? -1 : 0));

    FOR (c->ir, index, s->turn, c->packing->k / s->unit_k, s->row_threads) {
        source_unit unit = source_read_unit(c, s, index);
        value any = VALUE(0);
        value special = VALUE(0);
        for (int i = 0; i < s->matrix.block_words; i++) {
            value magnitudes = band(unit.words[i], magnitude_bits(c, i));
            any = bor(magnitudes, any);
            special = bor(special_codes(c, magnitudes), special);
        }
        scale_parts scale = scale_take_apart(c, unit.scale_byte);
        value is_nan = bor(scale.is_nan, ne(special, 0));
        /* The scale of zeros does not matter, and quantizers give them extreme ones. */
        value matters = band(ne(any, 0), negate(bor(is_nan, scale.is_zero)));
        set(found[LOWEST_LEVEL], least(get(found[LOWEST_LEVEL]), pick(matters, scale.level, -1)));
        set(found[HIGHEST_LEVEL], most(get(found[HIGHEST_LEVEL]), pick(matters, scale.level, 0)));
        set(found[HAS_NAN], bor(get(found[HAS_NAN]), is_nan));
    }
    for (finding what = 0; what < FINDINGS; what++) {
        value address = finding_address(c, what, s->row);
        update_atomic(what == LOWEST_LEVEL ? IR_MIN : IR_MAX, address, get(found[what]));
    }
}

/* The level of the row's factor, which brings its highest scale to the top of the window. */
static value row_shift(const context *c, value row) {
    const mx_packing *p = c->packing;
    value highest = load(finding_address(c, HIGHEST_LEVEL, row), IR_I32);
    int level_unshifted = LEVEL_OF_ONE + p->window.highest;
    return sub(
        clamp(highest, level_unshifted + p->shifts.lowest, level_unshifted + p->shifts.highest),
        p->window.highest);
}

/* The level of the row's largest scale, as far as the FP8 path follows it down. */
static value row_top(const context *c, value row) {
    int least_exponent = (int)mx_max(mx_smallest_exponent(c->packing->scale), MX_FP8_LEAST_TOP);
    return most(load(finding_address(c, HIGHEST_LEVEL, row), IR_I32),
                LEVEL_OF_ONE + least_exponent);
}

static value shifted(value level, value shift) {
    return sub(add(level, LEVEL_OF_ONE), shift);
}

static value row_needs_exact(const context *c, value row) {
    value shift = row_shift(c, row);
    value lowest = load(finding_address(c, LOWEST_LEVEL, row), IR_I32);
    value highest = load(finding_address(c, HIGHEST_LEVEL, row), IR_I32);
    value too_low = lt(shifted(lowest, shift), LEVEL_OF_ONE + c->packing->window.lowest);
    value too_high = lt(LEVEL_OF_ONE + c->packing->window.highest, shifted(highest, shift));
    return band(le(lowest, highest), bor(too_low, too_high));
}

static void write_factor(const context *c, value packed, value row, value needs_exact) {
    value factor = reinterpret(power_of_two(row_shift(c, row)), IR_I32);
    factor = pick(needs_exact, reinterpret(ir_constant(c->ir, IR_F32, 1), IR_I32), factor);
    factor = pick(ne(load(finding_address(c, HAS_NAN, row), IR_I32), 0), 0x7FC00000, factor);
    factor = bor(bor(factor, row_top(c, row)), pick(needs_exact, 0x80000000, 0));
    value index = add(mul(own_strip(c), c->mma->rows), row);
    store(add(add(packed, c->packing->factors_offset), mul(index, 4)), factor);
}

static chunk encode_chunk(const context *c, const source *s, const value shifts[],
                          const value tops[], value needs_exact) {
    const mx_packing *p = c->packing;
    source_chunk read = source_take_chunk(c, s);
    plain_chunk plain;
    value levels[MX_MAX_SCALE_SLOTS];
    for (int slot = 0; slot < p->scale_slots; slot++) {
        plain.scales[slot] = scale_take_apart(c, read.scale_bytes[slot]);
        /* Only the scale of zeros can exceed the top, and on the FP8 path it could overflow. */
        levels[slot] = least(plain.scales[slot].level, tops[slot % p->lane_rows]);
        plain.scales[slot].level = shifted(levels[slot], shifts[slot % p->lane_rows]);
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

static void write_chunks(const context *c, const source *s, value packed, value needs_exact) {
    const mx_packing *p = c->packing;
    strip_address strip = strip_locate(c, packed, p->chunks, own_strip(c));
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
    int words = FINDINGS * c.mma->rows + 1;
    int findings_bytes = (int)mx_round_up(4 * words, 16);
    value group = quot(c.block, c.packing->strips);
    value packed = row_address(argument(&c, MX_IN_PACKED, IR_GLOBAL), group,
                               ir_literal(c.packing->group_bytes));
    value strip = own_strip(&c);
    source s = source_open(&c, WARPS, group, strip, add(shared_memory(ir), findings_bytes));
    value has_a_row = lt(c.thread, c.mma->rows);

    value initial = pick(has_a_row, -1, 0); /* only the lowest levels start high */
    IF (lt(c.thread, words))
        store(add(shared_memory(ir), mul(c.thread, 4)), initial);
    c.isa->sync_block(ir);
    survey(&c, &s);
    c.isa->sync_block(ir);
    IF (c.packing->may_need_exact ? has_a_row : VALUE(false)) {
        IF (row_needs_exact(&c, c.thread))
            update_atomic(IR_MAX, exact_flag_address(&c), VALUE(1));
    }
    c.isa->sync_block(ir);
    value needs_exact = ne(load(exact_flag_address(&c), IR_I32), 0);
    IF (has_a_row)
        write_factor(&c, packed, c.thread, needs_exact);
    write_chunks(&c, &s, packed, needs_exact);

    set_launch(ir,
               &(ir_launch){.blocks = ir_literal((int64_t)c.packing->strips * c.packing->groups),
                            .threads = WARPS * c.isa->lanes,
                            .shared_bytes = findings_bytes + s.shared_bytes,
                            .occupancy = 4});
}
