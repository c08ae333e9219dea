/* The repack: from codes and scales as users store them to the layout of compiler/packing.h.
 *
 * A block takes one strip and reads it twice: first to survey each row's scales, then to write. */
#include "runtime/groups.h"
#include "templates/decoder.h"
#include "templates/placement.h"
#include "templates/templates.h"

enum { WARPS = 8 };

/* In shared memory, a word of each for every row; then one word that says if the strip is wide. */
typedef enum { LOWEST_LEVEL, HIGHEST_LEVEL, HAS_NAN, FINDINGS } finding;

/* A lane's share of a chunk, as it was stored. Padding is zero. */
typedef struct {
    value pairs[MX_MAX_CHUNK_PAIRS];
    value scale_bytes[MX_MAX_SCALE_SLOTS];
} source;

static value finding_address(const context *c, finding what, value row) {
    return add(shared_memory(c->ir), mul(add(row, what * c->mma->rows), 4));
}

static value wide_flag_address(const context *c) {
    return finding_address(c, FINDINGS, VALUE(0));
}

static value own_row(const context *c, int index) {
    return add(mx_fragment_row(&c->mma->weights, c->lane), index);
}

static value own_strip(const context *c) {
    return rem(c->block, c->packing->strips);
}

/* Where the matrix starts that this block's strip belongs to. */
static value own_matrix(const context *c, mx_input first, value stride) {
    return row_address(argument(c, first, IR_GLOBAL), quot(c->block, c->packing->strips), stride);
}

/* Two neighbouring codes, one in each half. */
static value read_pair(const context *c, value row_codes, value k) {
    const mx_packing *p = c->packing;
    int bits = mx_encoding_bits(p->element);
    value first_bit = mul(k, bits);
    value address = add(row_codes, quot(first_bit, 8));
    value two = convert(load(address, IR_I8), IR_I32);
    if (2 * bits > 8)
        two = bor(two, shl(convert(load(add(address, 1), IR_I8), IR_I32), 8));
    two = shr(two, rem(first_bit, 8));
    return bor(band(two, (1 << bits) - 1), shl(band(shr(two, bits), (1 << bits) - 1), 16));
}

static source read_source(const context *c, value chunk_index) {
    const mx_packing *p = c->packing;
    const mxjit_problem *problem = &c->plan->problem;
    value codes = own_matrix(c, MX_IN_CODES, argument(c, MX_IN_CODES_GROUP_STRIDE, IR_I64));
    value codes_stride = argument(c, MX_IN_CODES_STRIDE, IR_I64);
    value scales = own_matrix(c, MX_IN_SCALES, argument(c, MX_IN_SCALES_GROUP_STRIDE, IR_I64));
    value scales_stride = argument(c, MX_IN_SCALES_STRIDE, IR_I64);
    value first_row = add(mul(own_strip(c), c->mma->rows), own_row(c, 0));
    value first_k =
        add(mul(chunk_index, c->packing->chunk_k), mx_fragment_column(&c->mma->weights, c->lane));

    source read = {0};
    for (int i = 0; i < p->lane_pairs; i++) {
        mx_coordinate offset = mx_pair_offset(p, i);
        value row = add(first_row, offset.row);
        value k = add(first_k, offset.column);
        value is_real = band(within(row, mx_weight_rows(problem), MX_PANEL_ROWS),
                             within(k, problem->k, c->packing->chunk_k));
        row = stored_row(c, pick(is_real, row, 0));
        k = pick(is_real, k, 0);
        read.pairs[i] = pick(is_real, read_pair(c, row_address(codes, row, codes_stride), k), 0);

        value *byte = &read.scale_bytes[mx_scale_slot(p, offset)];
        if (!byte->ir) {
            value address = add(row_address(scales, row, scales_stride), quot(k, p->block));
            *byte = pick(is_real, convert(load(address, IR_I8), IR_I32), 0);
        }
    }
    return read;
}

static uint32_t sign_bit(const context *c) {
    return 1U << (mx_encoding_bits(c->packing->element) - 1);
}

static value larger_magnitude(const context *c, value pair) {
    return most(band(pair, sign_bit(c) - 1), band(shr(pair, 16), sign_bit(c) - 1));
}

/* The largest code, sign aside, that the lane holds under one scale. */
static value largest_under(const context *c, const source *read, int slot) {
    value largest = VALUE(0);
    for (int i = 0; i < c->packing->lane_pairs; i++)
        if (mx_scale_slot(c->packing, mx_pair_offset(c->packing, i)) == slot)
            largest = most(larger_magnitude(c, read->pairs[i]), largest);
    return largest;
}

static void survey(const context *c) {
    const mx_packing *p = c->packing;
    variable found[MX_MAX_FRAGMENT][FINDINGS];
    for (int row = 0; row < p->lane_rows; row++)
        for (finding what = 0; what < FINDINGS; what++)
            found[row][what] = declare(ir_constant(c->ir, IR_I32, what == LOWEST_LEVEL ? -1 : 0));

    FOR (c->ir, chunk_index, c->warp, p->chunks, WARPS) {
        source read = read_source(c, chunk_index);
        for (int slot = 0; slot < p->scale_slots; slot++) {
            const variable *row = found[slot % p->lane_rows];
            scale_parts scale = scale_take_apart(c, read.scale_bytes[slot]);
            value largest = largest_under(c, &read, slot);
            value is_nan = bor(scale.is_nan, lt(mx_largest_code(p->element), largest));
            /* The scale of zeros does not matter, and quantizers give them extreme ones. */
            value matters = band(ne(largest, 0), negate(bor(is_nan, scale.is_zero)));
            set(row[LOWEST_LEVEL], least(get(row[LOWEST_LEVEL]), pick(matters, scale.level, -1)));
            set(row[HIGHEST_LEVEL], most(get(row[HIGHEST_LEVEL]), pick(matters, scale.level, 0)));
            set(row[HAS_NAN], bor(get(row[HAS_NAN]), is_nan));
        }
    }
    for (int row = 0; row < p->lane_rows; row++) {
        for (finding what = 0; what < FINDINGS; what++) {
            value address = finding_address(c, what, own_row(c, row));
            update_atomic(what == LOWEST_LEVEL ? IR_MIN : IR_MAX, address, get(found[row][what]));
        }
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

static value shifted(value level, value shift) {
    return sub(add(level, LEVEL_OF_ONE), shift);
}

static value row_is_wide(const context *c, value row) {
    value shift = row_shift(c, row);
    value lowest = load(finding_address(c, LOWEST_LEVEL, row), IR_I32);
    value highest = load(finding_address(c, HIGHEST_LEVEL, row), IR_I32);
    value too_low = lt(shifted(lowest, shift), LEVEL_OF_ONE + c->packing->window.lowest);
    value too_high = lt(LEVEL_OF_ONE + c->packing->window.highest, shifted(highest, shift));
    return band(le(lowest, highest), bor(too_low, too_high));
}

static void write_factor(const context *c, value packed, value row, value is_wide) {
    value factor = reinterpret(power_of_two(row_shift(c, row)), IR_I32);
    factor = pick(is_wide, reinterpret(ir_constant(c->ir, IR_F32, 1), IR_I32), factor);
    factor = pick(ne(load(finding_address(c, HAS_NAN, row), IR_I32), 0), 0x7FC00000, factor);
    factor = bor(factor, pick(is_wide, 0x80000000, 0));
    value index = add(mul(own_strip(c), c->mma->rows), row);
    store(add(add(packed, c->packing->factors_offset), mul(index, 4)), factor);
}

static void write_chunks(const context *c, value packed, value is_wide) {
    const mx_packing *p = c->packing;
    strip_address strip = strip_locate(c, packed, p->chunks, own_strip(c));
    value shifts[MX_MAX_FRAGMENT];
    for (int row = 0; row < p->lane_rows; row++)
        shifts[row] = row_shift(c, own_row(c, row));

    FOR (c->ir, chunk_index, c->warp, p->chunks, WARPS) {
        source read = read_source(c, chunk_index);
        plain_chunk plain;
        for (int slot = 0; slot < p->scale_slots; slot++) {
            plain.scales[slot] = scale_take_apart(c, read.scale_bytes[slot]);
            plain.scales[slot].level =
                shifted(plain.scales[slot].level, shifts[slot % p->lane_rows]);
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
        for (int slot = 0; slot < p->scale_slots; slot++)
            bytes[slot] = pick(is_wide, read.scale_bytes[slot], bytes[slot]);
        chunk_set_scale_bytes(c, bytes, &written);
        chunk_store(c, &strip, mul(chunk_index, p->chunk_bytes), &written);
    }
}

void mx_emit_repack(mx_ir *ir, const mx_blueprint *blueprint) {
    context c = context_open(ir, blueprint);
    int words = FINDINGS * c.mma->rows + 1;
    value packed = own_matrix(&c, MX_IN_PACKED, ir_literal(c.packing->group_bytes));
    value has_a_row = lt(c.thread, c.mma->rows);

    value initial = pick(has_a_row, -1, 0); /* only the lowest levels start high */
    IF (lt(c.thread, words))
        store(add(shared_memory(ir), mul(c.thread, 4)), initial);
    c.isa->sync_block(ir);
    survey(&c);
    c.isa->sync_block(ir);
    IF (c.packing->may_be_wide ? has_a_row : VALUE(false)) {
        IF (row_is_wide(&c, c.thread))
            update_atomic(IR_MAX, wide_flag_address(&c), VALUE(1));
    }
    c.isa->sync_block(ir);
    value is_wide = ne(load(wide_flag_address(&c), IR_I32), 0);
    IF (has_a_row)
        write_factor(&c, packed, c.thread, is_wide);
    write_chunks(&c, packed, is_wide);

    set_launch(ir, &(ir_launch){
                       .blocks = ir_literal((int64_t)c.packing->strips * blueprint->problem.groups),
                       .threads = WARPS * c.isa->lanes,
                       .shared_bytes = 4 * words,
                       .occupancy = 2});
}
