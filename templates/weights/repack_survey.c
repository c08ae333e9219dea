#include "templates/weights/repack_survey.h"

#include "runtime/base/arithmetic.h"
#include "runtime/problem/quantizing.h"
#include "templates/weights/scale.h"

/* In shared memory, a word of each for every row; then one word that says if it needs the exact
 * path. */
typedef enum { LOWEST_LEVEL, HIGHEST_LEVEL, HAS_NAN, FINDINGS } finding;

static value finding_address(const context *c, finding what, value row) {
    return add(shared_memory(c->ir), mul(add(row, what * c->mma->rows), 4));
}

static value exact_flag_address(const context *c) {
    return finding_address(c, FINDINGS, VALUE(0));
}

static value own_strip(const context *c) {
    return rem(c->block, c->packing->strips);
}

static value own_group(const context *c) {
    return quot(c->block, c->packing->strips);
}

static value own_packed(const context *c) {
    value packed = argument(c, MX_IN_PACKED, IR_GLOBAL);
    return row_address(packed, own_group(c), ir_literal(c->packing->group_bytes));
}

source repack_open(const context *c, int warps) {
    int findings_bytes = (int)mx_round_up(4 * (FINDINGS * c->mma->rows + 1), 16);
    value group = own_group(c);
    value strip = own_strip(c);
    source s = source_open(c, warps, group, strip, add(shared_memory(c->ir), findings_bytes));
    set_launch(c->ir,
               &(ir_launch){.blocks = ir_literal((int64_t)c->packing->strips * c->packing->groups),
                            .threads = warps * c->isa->lanes,
                            .shared_bytes = findings_bytes + s.shared_bytes,
                            .occupancy = MOST_WARPS / warps});
    return s;
}

strip_address repack_destination(const context *c) {
    value packed = own_packed(c);
    return strip_locate(c, packed, c->packing->chunks, own_strip(c));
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
    uint32_t specials = (1U << (mx_encoding_bits(c->packing->element) - 1)) - 1 -
                        mx_largest_code(c->packing->element);
    return specials ? band(add(magnitudes, specials * 0x01010101), 0x80808080) : VALUE(0);
}

static void note_unit(const context *c, const source *s, source_unit unit, variable found[]) {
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

static void survey(const context *c, const source *s) {
    variable found[FINDINGS];
    for (finding what = 0; what < FINDINGS; what++)
        found[what] = declare(ir_constant(c->ir, IR_I32, what == LOWEST_LEVEL ? -1 : 0));

    int64_t units = c->packing->k / s->unit_k;
    FOR (c->ir, first, s->turn, units, s->batch * s->row_threads) {
        source_unit read[MAX_BATCH];
        for (int i = 0; i < s->batch; i++)
            read[i] = source_read_unit(
                c, s, i ? least(add(first, i * s->row_threads), units - 1) : first);
        for (int i = 0; i < s->batch; i++)
            note_unit(c, s, read[i], found);
    }
    for (finding what = 0; what < FINDINGS; what++) {
        value address = finding_address(c, what, s->row);
        update_atomic(what == LOWEST_LEVEL ? IR_MIN : IR_MAX, address, get(found[what]));
    }
}

value row_shift(const context *c, value row) {
    const mx_packing *p = c->packing;
    value highest = load(finding_address(c, HIGHEST_LEVEL, row), IR_I32);
    int level_unshifted = LEVEL_OF_ONE + p->window.highest;
    return sub(
        clamp(highest, level_unshifted + p->shifts.lowest, level_unshifted + p->shifts.highest),
        p->window.highest);
}

value row_top(const context *c, value row) {
    int least_exponent = (int)mx_max(mx_smallest_exponent(c->packing->scale), MX_FP8_LEAST_TOP);
    return most(load(finding_address(c, HIGHEST_LEVEL, row), IR_I32),
                LEVEL_OF_ONE + least_exponent);
}

value level_shifted(value level, value shift) {
    return sub(add(level, LEVEL_OF_ONE), shift);
}

static value row_needs_exact(const context *c, value row) {
    value shift = row_shift(c, row);
    value lowest = load(finding_address(c, LOWEST_LEVEL, row), IR_I32);
    value highest = load(finding_address(c, HIGHEST_LEVEL, row), IR_I32);
    value too_low = lt(level_shifted(lowest, shift), LEVEL_OF_ONE + c->packing->window.lowest);
    value too_high = lt(LEVEL_OF_ONE + c->packing->window.highest, level_shifted(highest, shift));
    return band(le(lowest, highest), bor(too_low, too_high));
}

static void write_factor(const context *c, value row, value needs_exact) {
    value factor = reinterpret(power_of_two(row_shift(c, row)), IR_I32);
    factor = pick(needs_exact, reinterpret(ir_constant(c->ir, IR_F32, 1), IR_I32), factor);
    factor = pick(ne(load(finding_address(c, HAS_NAN, row), IR_I32), 0), 0x7FC00000, factor);
    factor = bor(bor(factor, row_top(c, row)), pick(needs_exact, 0x80000000, 0));
    value index = add(mul(own_strip(c), c->mma->rows), row);
    store(add(add(own_packed(c), c->packing->factors_offset), mul(index, 4)), factor);
}

value repack_survey(const context *c, const source *s) {
    value has_a_row = lt(c->thread, c->mma->rows);
    value initial = pick(has_a_row, -1, 0); /* only the lowest levels start high */
    IF (le(c->thread, FINDINGS * c->mma->rows))
        store(add(shared_memory(c->ir), mul(c->thread, 4)), initial);
    c->isa->sync_block(c->ir);
    survey(c, s);
    c->isa->sync_block(c->ir);
    value needs_exact = VALUE(false);
    if (c->packing->may_need_exact) {
        IF (has_a_row) {
            IF (row_needs_exact(c, c->thread))
                update_atomic(IR_MAX, exact_flag_address(c), VALUE(1));
        }
        c->isa->sync_block(c->ir);
        needs_exact = ne(load(exact_flag_address(c), IR_I32), 0);
    }
    IF (has_a_row)
        write_factor(c, c->thread, needs_exact);
    return needs_exact;
}
