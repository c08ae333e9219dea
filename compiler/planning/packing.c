#include "compiler/planning/packing.h"

#include <stdio.h>

#include "compiler/targets/nvidia_tensor_memory.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/groups.h"
#include "runtime/problem/quantizing.h"

static void plan_decoded_chunk(mx_packing *p) {
    p->chunk_k = p->decoder == MX_DECODE_BY_TABLE ? MX_X_ROW_BYTES : MX_X_ROW_BYTES / 2;
    p->lane_rows = mx_fragment_rows(&p->mma.weights);
    p->lane_pairs = p->mma.rows * p->chunk_k / p->lanes / 2;
    p->code_words = p->lane_pairs * 2 * mx_encoding_bits(p->element) / 32;
    p->scale_span = (int)mx_min(p->block, p->chunk_k * p->lane_rows / 4);
    p->scale_slots = p->lane_rows * p->chunk_k / p->scale_span;
    p->scale_words = p->scale_slots / 4;
    p->strip_code_bytes = p->lanes * p->code_words * 4;
    p->strip_scale_bytes = p->mma.rows * p->chunk_k / p->scale_span;
    p->chunk_bytes = p->panel_rows / p->mma.rows * (p->strip_code_bytes + p->strip_scale_bytes);
}

static void plan_extents(mx_packing *p, int least_tail_bytes, int group_alignment) {
    p->panels = (int)mx_ceil_div(p->rows, p->panel_rows);
    p->strips = p->panels * p->panel_rows / p->mma.rows;
    p->chunks = (int)mx_ceil_div(p->k, p->chunk_k);
    p->panel_bytes = (int64_t)p->chunks * p->chunk_bytes;
    p->factors_offset = p->panels * p->panel_bytes;
    int64_t tail_bytes = mx_max((int64_t)p->panels * p->panel_rows * 4, least_tail_bytes);
    p->group_bytes = mx_round_up(p->factors_offset + tail_bytes, group_alignment);
    p->bytes = p->group_bytes * p->groups;
}

/* The multiplier for a scale of 2^e is 2^(e + deficit). */
static void plan_window(mx_packing *p) {
    const mx_encoding *compute = p->compute;
    int fraction_bits = p->scale->mantissa_bits;
    p->stored_bit = (int)mx_min(compute->mantissa_bits - fraction_bits, 7);
    p->implied_bits = 0x7FFFU >> (p->stored_bit + 8) << (p->stored_bit + 8);

    int lowest_field = (int)mx_max(p->implied_bits >> compute->mantissa_bits, 1);
    int multiplier_is_stored = lowest_field - compute->bias - p->deficit;
    int last_bit_is_kept =
        mx_smallest_exponent(compute) - mx_smallest_exponent(p->element) + fraction_bits;
    int multiplier_is_finite = compute->bias - p->deficit;
    int product_is_finite =
        mx_largest_exponent(compute) - mx_largest_exponent(p->element) - (fraction_bits > 0);
    p->window.lowest = (int)mx_max(multiplier_is_stored, last_bit_is_kept);
    p->window.highest = (int)mx_min(multiplier_is_finite, product_is_finite);
}

static void plan_shifts(mx_packing *p) {
    int fitting_shift = mx_largest_exponent(p->scale) - p->window.highest;
    p->may_need_exact = mx_smallest_exponent(p->scale) - fitting_shift < p->window.lowest;
    /* Shifted products must stay where f32 can sum them. Those of a narrow type always do. With a
     * type as wide as f32, a shift up could overflow, and a shift down gives up the tiniest. */
    bool products_fit_f32 = 4 * mx_largest_exponent(p->compute) < 127;
    if (!p->may_need_exact)
        p->shifts = (mx_exponents){fitting_shift, fitting_shift};
    else if (products_fit_f32)
        p->shifts = (mx_exponents){-126, 126};
    else
        p->shifts = (mx_exponents){0, 24};
}

/* The scales under which every code is a normal number. */
static mx_exponents normal_window(const mx_packing *p) {
    return (mx_exponents){1 - p->compute->bias - mx_smallest_exponent(p->element),
                          mx_largest_exponent(p->compute) - mx_largest_exponent(p->element)};
}

/* We do not count on a conversion for subnormals. Where that leaves a narrow window, real weights
 * could fall to the exact path. A scale's fraction costs two more instructions, which pays only
 * against multiplying bf16 in f32. */
static bool should_convert(const mx_target *target, const mx_packing *p) {
    enum { LEAST_SPREAD = 20 };
    mx_exponents window = normal_window(p);
    bool multiplies_pairs = target->has_bf16_multiply || p->compute->bias != MX_F32_BIAS;
    return target->converts_codes && mx_is_power_of_two(mx_encoding_bits(p->element)) &&
           window.highest - window.lowest >= LEAST_SPREAD &&
           !(p->scale->mantissa_bits && multiplies_pairs);
}

/* NVIDIA's instruction for 6 bits wants a byte for each code. */
static bool should_widen(const mx_target *target, const mx_packing *p) {
    if (mx_encoding_bits(p->element) == 6)
        return target->widens_6_bits;
    return target->widens_codes &&
           (p->compute->bias != MX_F32_BIAS || mx_encoding_bits(p->element) == 4);
}

/* Before PTX 9.2, no instruction converts to bf16. A code is then widened to f16 and multiplied by
 * 2^-19, and the bits of that subnormal, read as bf16, are the code times 2^-128. A layout cannot
 * depend on the assembler, so the deficit is 128 with either, and the window suits both. */
static void plan_widening(const mx_target *target, mx_packing *p) {
    p->decoder = MX_DECODE_BY_WIDENING;
    if (target->widens_codes && p->compute->bias == MX_F32_BIAS) {
        int steps_exponent = p->compute->mantissa_bits - mx_largest_exponent(p->element);
        p->deficit = -mx_smallest_exponent(p->compute) - steps_exponent;
    }
    plan_window(p);
    if (p->deficit)
        p->window.lowest = (int)mx_max(p->window.lowest, normal_window(p).lowest);
}

/* Beside a fraction, a byte has room for the exponent fields just below 128. */
static void plan_converting(mx_packing *p) {
    p->decoder = MX_DECODE_BY_CONVERTING;
    p->window = normal_window(p);
    if (p->scale->mantissa_bits) {
        p->window = (mx_exponents){1 - (256 >> p->scale->mantissa_bits), 0};
        p->implied_bits = (uint32_t)(p->window.lowest + MX_F32_BIAS) << MX_F32_MANTISSA_BITS;
    }
}

/* The lanes of a row share its scales, and the exact path wants one for each instruction. */
static const mx_mma *deepest_instruction(const mx_target *target, const mx_packing *p) {
    for (const mx_mma *mma = target->mma_deeper; mma && mma->rows; mma++)
        if (p->block >= (p->may_need_exact ? mma->depth : mma->span))
            return mma;
    return target->mma;
}

static mxjit_status plan_halves(const mx_target *target, mx_packing *p) {
    int spare_bits = p->compute->mantissa_bits - p->element->mantissa_bits;
    if (spare_bits <= p->scale->mantissa_bits)
        return MX_FAIL(MXJIT_UNSUPPORTED, "%s times %s has more precision than %s",
                       p->element->name, p->scale->name, p->compute->name);
    unsigned magnitude = (1U << (p->element->exponent_bits + p->element->mantissa_bits)) - 1;
    if (should_convert(target, p)) {
        plan_converting(p);
    } else if (should_widen(target, p)) {
        plan_widening(target, p);
    } else {
        p->decoder = MX_DECODE_BY_MULTIPLYING;
        p->deficit = p->compute->bias - p->element->bias;
        p->moves = mx_bit_moves_find((uint16_t)(0x8000 | magnitude << spare_bits));
        plan_window(p);
    }
    plan_shifts(p);
    p->mma = mx_mma_with_adjacent_rows(deepest_instruction(target, p));
    return MXJIT_OK;
}

/* The table's entries must all be normal numbers, so that a scale just adds to their exponents. */
static mxjit_status plan_table(const mx_target *target, mx_packing *p) {
    if (!target->mma_8_bit)
        return MX_FAIL(MXJIT_UNSUPPORTED, "%s has no FP8 path", target->name);
    if (p->block < target->mma_8_bit->depth)
        return MX_FAIL(MXJIT_UNSUPPORTED, "the FP8 path needs weights in blocks of at least %d",
                       target->mma_8_bit->depth);
    p->decoder = MX_DECODE_BY_TABLE;
    p->mma = mx_mma_with_adjacent_rows(target->mma_8_bit);
    p->window = normal_window(p);
    p->shifts = (mx_exponents){-126, 126};
    return MXJIT_OK;
}

static bool takes(const mx_mma *mma, mxjit_type type, int block) {
    const mx_format *format = mx_format_of(type);
    return (!mma->code_bits || mx_format_bits(format) <= mma->code_bits) && block >= mma->span &&
           mx_format_has_global_scale(format) == mma->scales_have_mantissa;
}

static int scaled_chunk_k(const mx_mma *mma) {
    return mma->order == MX_IN_ROWS ? MX_X_ROW_BYTES * 8 / mma->code_bits
                                    : (int)mx_max(mma->depth, 64);
}

const mx_mma *mx_scaled_instruction(const mx_target *target, const mxjit_problem *problem) {
    if (!target->mma_scaled || !problem->acts || problem->flags & MXJIT_PROBLEM_FP8)
        return NULL;
    for (const mx_mma *mma = target->mma_scaled; mma->rows; mma++)
        if (takes(mma, problem->weights, problem->block) &&
            takes(mma, problem->acts, problem->acts_block) &&
            (!problem->segments || scaled_chunk_k(mma) <= MXJIT_SEGMENT_STEP))
            return mma;
    return NULL;
}

/* Scales on their way to tensor memory come in tiles of whole lanes. */
static void plan_scaled_chunk(mx_packing *p) {
    bool in_rows = p->mma.order == MX_IN_ROWS;
    p->chunk_k = scaled_chunk_k(&p->mma);
    p->scale_span = p->mma.span;
    p->code_words = p->mma.rows * p->chunk_k * p->code_bits / 32 / p->lanes;
    p->scale_words = 1;
    p->strip_code_bytes = p->lanes * p->code_words * 4;
    p->strip_scale_bytes = p->mma.rows * p->chunk_k / p->scale_span;
    p->scales_offset = p->panel_rows * p->chunk_k * p->code_bits / 8;
    int scale_rows = (int)mx_round_up(p->panel_rows, in_rows ? NV_TENSOR_LANES : 1);
    p->scale_bytes = scale_rows * p->chunk_k / p->scale_span;
    /* cuda.h asks that each stride of a tensor map be a multiple of the one before. */
    int row_bytes = in_rows ? p->scales_offset / p->panel_rows : 1;
    p->chunk_bytes = (int)mx_round_up(p->scales_offset + p->scale_bytes, row_bytes);
}

static void plan_scaled(const mx_mma *mma, mx_packing *p) {
    p->decoder = MX_DECODE_NOTHING;
    p->mma = mx_mma_with_adjacent_rows(mma);
    p->code_bits = mx_encoding_bits(p->element);
    if (mma->order == MX_IN_ROWS)
        p->panel_rows = NV_TENSOR_LANES;
    plan_scaled_chunk(p);
    /* One tensor map then reaches every group's chunks. */
    plan_extents(p, 0, mma->order == MX_IN_ROWS ? p->chunk_bytes : 1);
}

/* Unlike the weights, x is small enough to lie just as the instruction takes it. */
mx_packing mx_packing_of_x(const mx_packing *weights, const mxjit_problem *problem, int tile_m) {
    mx_packing x = *weights;
    x.element = mx_format_of(problem->acts)->element;
    x.block = problem->acts_block;
    x.code_bits = (int)mx_max(mx_encoding_bits(x.element), x.mma.code_bits);
    x.mma.rows = x.mma.tokens;
    x.mma.own_rows[0] = 0;
    x.panel_rows = tile_m;
    plan_scaled_chunk(&x);
    return x;
}

mxjit_status mx_packing_plan(const mx_target *target, const mxjit_problem *problem,
                             mx_packing *packing) {
    const mx_format *format = mx_format_of(problem->weights);
    *packing = (mx_packing){
        .format = format,
        .groups = (int)mx_max(problem->groups, 1),
        .rows = mx_weight_rows(problem),
        .k = problem->k,
        .gate = mx_is_gated(problem) ? problem->gate : MXJIT_GATE_NONE,
        .element = format->element,
        .scale = format->scale,
        .compute =
            mx_format_of(mx_fp8_by_table(problem) ? MXJIT_MXFP8_E4M3 : mx_compute_type(problem))
                ->element,
        .block = problem->block,
        .lanes = target->isa->lanes,
        .mma = *target->mma,
        .panel_rows = MX_PANEL_ROWS,
    };
    const mx_mma *scaled = mx_scaled_instruction(target, problem);
    if (scaled) {
        plan_scaled(scaled, packing);
        return MXJIT_OK;
    }
    bool is_narrow = mx_encoding_bits(packing->compute) == 8;
    MX_TRY(is_narrow ? plan_table(target, packing) : plan_halves(target, packing));
    plan_decoded_chunk(packing);
    packing->swizzles_lanes = target->mma_8_bit && !is_narrow && mx_format_bits(format) == 4;
    /* After an odd count of chunks the FP8 path reads one more, and multiplies it by zeros. */
    bool is_overread = target->mma_8_bit && mx_ceil_div(packing->k, packing->chunk_k) % 2;
    plan_extents(packing, is_overread ? packing->chunk_bytes : 0, 1);
    return MXJIT_OK;
}

mxjit_status mx_packing_narrow(const mx_target *target, const mx_packing *stored,
                               mx_packing *narrow) {
    if (!target->mma_8_bit)
        return MX_FAIL(MXJIT_UNSUPPORTED, "%s has no FP8 path", target->name);
    *narrow = *stored;
    narrow->decoder = MX_DECODE_BY_NARROWING;
    narrow->compute = mx_format_of(MXJIT_MXFP8_E4M3)->element;
    narrow->mma = mx_mma_with_adjacent_rows(target->mma_8_bit);
    narrow->chunk_k *= 2;
    narrow->chunk_bytes *= 2;
    narrow->code_words *= 2;
    narrow->scale_words *= 2;
    narrow->chunks = (int)mx_ceil_div(stored->chunks, 2);
    narrow->may_need_exact = false;
    return MXJIT_OK;
}

void mx_packing_describe(const mx_packing *p, char *text, size_t size) {
    (void)snprintf(text, size, "%s/%d %dx%lldx%lld gate %d as %s by %d for %d/%d/%d",
                   p->format->name, p->block, p->groups, (long long)p->rows, (long long)p->k,
                   (int)p->gate, p->compute->name, (int)p->decoder, p->mma.depth, p->mma.span,
                   p->mma.code_bits);
}

mx_coordinate mx_pair_offset(const mx_packing *packing, int pair) {
    const mx_fragment *weights = &packing->mma.weights;
    mx_coordinate offset = mx_fragment_offset(weights, 2 * pair % weights->elements);
    offset.column += 2 * pair / weights->elements * packing->mma.depth;
    return offset;
}

int mx_scale_slot(const mx_packing *packing, mx_coordinate offset) {
    return offset.column / packing->scale_span * packing->lane_rows + offset.row;
}
