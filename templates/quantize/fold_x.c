/* The step before a product on the FP8 path: x becomes E4M3 operands, and a factor for each token.
 *
 * Some threads take each row, and find its largest magnitude. That is brought into [2^7, 2^8), the
 * highest binade that E4M3 has whole. An x that comes in FP8 keeps its largest scale for a factor
 * instead. The kernel follows the placement's tiles, and so skips unused rows. */
#include "compiler/targets/nvidia.h"
#include "runtime/base/arithmetic.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/groups.h"
#include "runtime/problem/quantizing.h"
#include "templates/common/elements.h"
#include "templates/common/placement.h"
#include "templates/common/templates.h"
#include "templates/common/vectors.h"
#include "templates/quantize/cast.h"
#include "templates/weights/decoder_narrow.h"
#include "templates/weights/decoder_table.h"

enum { FEWEST_THREADS = 128, MOST_THREADS = 512, HELD_VALUES = 64, MOST_RUNS = 8 };
enum { HEADROOM = 7, F32_INFINITY = 0x7F800000, F32_NAN = 0x7FC00000 };

/* A row, as one of its threads sees it. It takes every `threads`-th run of elements. */
typedef struct {
    cast k;
    token_tile t;
    value token;
    value is_real; /* or else the threads repeat the tile's last row, and store nothing */
    value x;
    value first_run;
    int threads;
    int runs;
    int batch; /* the runs that a thread holds at once */
} row;

typedef struct {
    value index;
    value values[MX_MAX_BLOCK];
    value codes[MX_MAX_BLOCK / 8]; /* in their place, if they are to be looked up */
    value scale;                   /* of those codes, or of an x that comes in FP8 */
} run_of_x;

static bool is_reordered(const row *r) {
    return r->k.c.packing->decoder == MX_DECODE_BY_NARROWING;
}

/* A block of 4-bit codes has only eight magnitudes to convert. */
static bool looks_up(const row *r) {
    return mx_x_is_codes(r->k.problem) && mx_format_bits(r->k.format) == 4 && !is_reordered(r);
}

static value bits_of_magnitude(value number) {
    return band(reinterpret(number, IR_I32), INT32_MAX);
}

static void read_floats(const row *r, value run, value values[]) {
    const mxjit_problem *problem = r->k.problem;
    if (mx_x_is_codes(problem)) {
        cast_read_x(&r->k, (spot){add(r->t.first_token, r->token), run}, values);
        return;
    }
    for (int i = 0; i < r->k.block; i += VECTOR_ELEMENTS)
        vector_load(r->x, add(mul(run, r->k.block), i), problem->x,
                    !(problem->flags & MXJIT_PROBLEM_UNALIGNED), &values[i]);
    weigh_input(&r->k.c, &r->t, r->token, r->k.block, values);
}

/* Gives the values of a run's codes, and returns their scale. */
static value read_fp8(const row *r, value run, value values[]) {
    const context *c = &r->k.c;
    value words[NARROW_RUN / 4];
    load_many(add(r->x, mul(run, NARROW_RUN)), IR_I32, NARROW_RUN / 4, words);
    for (int i = 0; i < NARROW_RUN; i++)
        values[i] =
            element_value(mx_format_of(MXJIT_MXFP8_E4M3)->element, element_unpack(8, words, i));

    bool is_gathered = c->blueprint->placement == MX_PLACE_GATHERED;
    value token = is_gathered ? quot(routed_pair(c, &r->t, r->token), r->k.problem->top_k)
                              : add(r->t.first_token, r->token);
    value scale = argument(c, MX_IN_X_SCALES, IR_GLOBAL);
    scale = row_address(scale, token, argument(c, MX_IN_X_SCALES_STRIDE, IR_I64));
    if (mx_traits_of(r->k.problem->op)->is_batched)
        scale = row_address(scale, r->t.group, argument(c, MX_IN_X_SCALES_GROUP_STRIDE, IR_I64));
    if (r->k.problem->acts_block) {
        value block = quot(run, MX_FP8_BLOCK / NARROW_RUN);
        scale = row_address(scale, block, argument(c, MX_IN_X_SCALES_BLOCK_STRIDE, IR_I64));
    }
    return load(scale, IR_F32);
}

/* A run past the end repeats the last. Where it is stored, it meets weights of zero. */
static void read_batch(const row *r, value first, run_of_x runs[]) {
    for (int i = 0; i < r->batch; i++) {
        runs[i].index = add(first, i * r->threads);
        value index = least(runs[i].index, r->runs - 1);
        if (mx_x_is_fp8(r->k.problem))
            runs[i].scale = read_fp8(r, index, runs[i].values);
        else if (looks_up(r))
            runs[i].scale = cast_read_codes(&r->k, (spot){add(r->t.first_token, r->token), index},
                                            runs[i].codes);
        else
            read_floats(r, index, runs[i].values);
    }
}

/* A number in the binade of the largest, which is all that a factor follows. */
static value largest_of_codes(const row *r, const run_of_x *run) {
    value any = VALUE(0);
    value neighbours = VALUE(0);
    for (int i = 0; i < r->k.block / 8; i++) {
        any = bor(run->codes[i], any);
        neighbours = bor(band(run->codes[i], shr(run->codes[i], 1)), neighbours);
    }
    value code = VALUE(0);
    for (int bit = 1; bit < 8; bit *= 2)
        code = pick(ne(band(any, bit * 0x11111111), 0), bit, code);
    code = pick(ne(band(neighbours, 0x22222222), 0), 6, code);
    value magnitude = element_value(r->k.format->element, code);
    return mul(magnitude, element_value(r->k.format->scale, run->scale));
}

/* Magnitudes are in the order of their bits, with the NaNs on top. */
static void note_largest(const row *r, const run_of_x runs[], variable largest) {
    for (const run_of_x *run = runs; run < runs + r->batch; run++) {
        value bits = bits_of_magnitude(looks_up(r) ? largest_of_codes(r, run)
                                                   : largest_magnitude(r->k.block, run->values));
        if (mx_x_is_fp8(r->k.problem)) {
            value scale = bits_of_magnitude(run->scale);
            bits = pick(le(F32_INFINITY, most(scale, bits)), F32_NAN, pick(ne(bits, 0), scale, 0));
        }
        set(largest, most(get(largest), bits));
    }
}

static value power_of_two_factor(const row *r, value largest) {
    if (r->k.problem->acts && !mx_x_is_codes(r->k.problem)) {
        /* Rounding keeps the order, so the largest stays the largest. */
        quantizer alone = quantizer_open(&r->k.c, VALUE(0));
        alone.block = 1;
        quantize_in_place(&alone, &largest);
    }
    value field = shr(bits_of_magnitude(largest), MX_F32_MANTISSA_BITS);
    value bits = shl(sub(most(field, HEADROOM + 1), HEADROOM), MX_F32_MANTISSA_BITS);
    return reinterpret(pick(eq(field, 0xFF), F32_NAN, bits), IR_F32);
}

/* What turns the run's values into operands. */
static value ratio_of(const row *r, const run_of_x *run, value factor) {
    if (!mx_x_is_fp8(r->k.problem))
        return reinterpret(
            sub(2 * MX_F32_BIAS << MX_F32_MANTISSA_BITS, reinterpret(factor, IR_I32)), IR_F32);
    /* Only zeros can have a scale above the factor. */
    value size = bits_of_magnitude(run->scale);
    return pick(band(ne(size, 0), le(size, bits_of_magnitude(factor))), quot(run->scale, factor),
                0);
}

static void convert_run(const row *r, run_of_x *run, value ratio, value words[]) {
    if (r->k.problem->acts && !mx_x_is_codes(r->k.problem)) {
        quantizer q = quantizer_open(&r->k.c, VALUE(0));
        quantize_in_place(&q, run->values);
    }
    value operands[MX_MAX_BLOCK];
    for (int i = 0; i < r->k.block; i++) {
        int k = is_reordered(r) ? i - i % NARROW_RUN + narrow_order(i % NARROW_RUN) : i;
        operands[i] = mul(run->values[k], ratio);
    }
    for (int i = 0; i < r->k.block / 4; i++)
        words[i] = r->k.c.isa->four_to_e4m3(&operands[4 * i]);
}

static void look_up_run(const row *r, const run_of_x *run, value ratio, value words[]) {
    const context *c = &r->k.c;
    value scale = mul(element_value(r->k.format->scale, run->scale), ratio);
    value entries[8] = {ir_float(c->ir, 0)}; /* even where the scale of zeros has overflowed */
    for (int code = 1; code < MX_COUNT(entries); code++)
        entries[code] =
            mul(element_value(r->k.format->element, ir_constant(c->ir, IR_I32, code)), scale);
    value low = c->isa->four_to_e4m3(entries);
    value high = c->isa->four_to_e4m3(entries + 4);
    for (int i = 0; i < r->k.block / 4; i++) {
        value codes = run->codes[i / 2];
        value found = c->isa->look_up_bytes(low, high, shr(band(codes, 0x77777777), i % 2 * 16));
        words[i] = bor(found, band(nibble_tops(c, codes, i % 2), 0x80808080));
    }
}

/* Swaps two bits, given as masks, of the index of words in a row. Each lane has `count` of the
 * words, so a bit from `count` up is one of the lane's. */
static void swap_index_bits(const context *c, int low, int high, int count, value words[]) {
    for (int i = 0; i < count; i++) {
        if ((i & (low | high)) != low)
            continue;
        value own = words[i];
        if (high < count) {
            words[i] = words[i - low + high];
            words[i - low + high] = own;
            continue;
        }
        value is_high = ne(band(c->lane, high / count), 0);
        value got = nv_shuffle(pick(is_high, words[i - low], own), bxor(c->lane, high / count));
        words[i] = pick(is_high, own, got);
        words[i - low] = pick(is_high, got, words[i - low]);
    }
}

/* Each 16 words, as four by four, for templates/weights/decoder_narrow_fp4.h. */
static void transpose_words(const context *c, int count, value words[]) {
    swap_index_bits(c, 1, 4, count, words);
    swap_index_bits(c, 2, 8, count, words);
}

/* All lanes take part, since they may exchange words. */
static void write_batch(const row *r, run_of_x runs[], value factor) {
    const context *c = &r->k.c;
    value y = placement_of(c)->y_row(c, &r->t, r->token);
    int64_t padded_runs = mx_operand_k(c->packing) / r->k.block;
    for (run_of_x *run = runs; run < runs + r->batch; run++) {
        value words[MX_MAX_BLOCK / 4];
        value ratio = ratio_of(r, run, factor);
        if (looks_up(r))
            look_up_run(r, run, ratio, words);
        else
            convert_run(r, run, ratio, words);
        if (mx_narrows_fp4(c->packing))
            transpose_words(c, r->k.block / 4, words);
        IF (band(within(run->index, padded_runs, (int64_t)r->batch * r->threads), r->is_real))
            store_words(add(y, mul(run->index, r->k.block)), 16, r->k.block / 4, words);
    }
}

/* A MoE layer's tokens are folded once, and their factors go to the sorted rows of all their
 * pairs. */
static void write_factor(const row *r, value factor) {
    const context *c = &r->k.c;
    int top_k = r->k.problem->top_k;
    if (top_k == 0 || c->blueprint->placement != MX_PLACE_DENSE) {
        IF (eq(r->first_run, 0))
            store(token_factor_address(c, &r->t, r->token), factor);
        return;
    }
    FOR (c->ir, choice, r->first_run, top_k, r->threads) {
        value pair = add(mul(add(r->t.first_token, r->token), top_k), choice);
        value sorted = load(add(argument(c, MX_IN_PAIR_ROWS, IR_GLOBAL), mul(pair, 4)), IR_I32);
        IF (ne(sorted, -1))
            store(add(argument(c, MX_IN_TOKEN_FACTORS, IR_GLOBAL), mul(sorted, 4)), factor);
    }
}

/* A thread's first batch stays in its registers. Only a very long row has more, to read twice. */
static void fold_rows(row *r, value first_token) {
    const context *c = &r->k.c;
    value own_row = quot(c->thread, r->threads);
    r->is_real = lt(add(first_token, own_row), r->t.tokens);
    r->token = least(add(first_token, own_row), sub(r->t.tokens, 1));
    r->x = placement_of(c)->x_row(c, &r->t, r->token);
    int round = r->batch * r->threads;
    run_of_x held[MOST_RUNS] = {0};
    run_of_x others[MOST_RUNS] = {0};
    variable own = declare(ir_constant(c->ir, IR_I32, 0));
    read_batch(r, r->first_run, held);
    note_largest(r, held, own);
    if (r->runs > round)
        FOR (c->ir, first, add(r->first_run, round), r->runs, round) {
            read_batch(r, first, others);
            note_largest(r, others, own);
        }

    value largest = add(shared_memory(c->ir), mul(own_row, 4));
    IF (eq(r->first_run, 0))
        store(largest, VALUE(0));
    c->isa->sync_block(c->ir);
    update_atomic(IR_MAX, largest, get(own));
    c->isa->sync_block(c->ir);
    value factor = load(largest, IR_F32);
    if (!mx_x_is_fp8(r->k.problem))
        factor = power_of_two_factor(r, factor);

    write_batch(r, held, factor);
    IF (r->is_real)
        write_factor(r, factor);
    if (r->runs > round)
        FOR (c->ir, first, ir_constant(c->ir, IR_I32, round), r->runs, round) {
            read_batch(r, add(first, r->first_run), others);
            write_batch(r, others, factor);
        }
}

void mx_emit_fold_x(mx_ir *ir, const mx_blueprint *blueprint) {
    row r = {.k = cast_open(ir, blueprint), .threads = 4};
    context *c = &r.k.c;
    r.k.block = blueprint->problem.acts ? blueprint->problem.acts_block : NARROW_RUN;
    r.runs = (int)(blueprint->problem.k / r.k.block);
    int most_batch = (int)mx_max(HELD_VALUES * (looks_up(&r) ? 2 : 1) / r.k.block, 1);
    int most_threads = r.k.block > HELD_VALUES ? FEWEST_THREADS : MOST_THREADS;
    while (r.threads * most_batch < r.runs && r.threads < most_threads)
        r.threads *= 2;
    if (looks_up(&r)) /* codes take so few registers that a long row can stay in them */
        most_batch = (int)mx_min(2 * most_batch, MOST_RUNS);
    r.batch = (int)mx_min(mx_ceil_div(r.runs, r.threads), most_batch);
    r.first_run = rem(c->thread, r.threads);
    int threads = (int)mx_max(r.threads, FEWEST_THREADS);
    int block_rows = threads / r.threads;

    bool is_listed = placement_of(c)->read_entry;
    mx_config tiles = {.tile_m = is_listed ? (int)launch_input(ir, MX_IN_TILE_TOKENS).number
                                           : block_rows};
    c->config = &tiles;
    int64_t tile_blocks = mx_ceil_div(tiles.tile_m, block_rows);
    value index = quot(c->block, tile_blocks);
    value first_token = mul(rem(c->block, tile_blocks), block_rows);
    r.t = find_token_tile(c, index);
    value exists = is_listed ? lt(index, placement_of(c)->count_tiles(c)) : VALUE(true);
    IF (band(lt(first_token, r.t.tokens), exists))
        fold_rows(&r, first_token);
    set_launch(ir, &(ir_launch){.blocks = mul(placement_of(c)->most_tiles(c), tile_blocks),
                                .threads = threads,
                                .shared_bytes = 4 * block_rows,
                                .occupancy = r.k.block > HELD_VALUES ? 2 : MOST_THREADS / threads,
                                .overlaps = blueprint->target->has_pdl});
}
