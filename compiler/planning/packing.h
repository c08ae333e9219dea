/* The layout of repacked weights, and the arithmetic that decodes them.
 *
 * Layout. A strip is the rows of one matrix instruction, a panel is 64 rows, and a chunk is as many
 * k of a panel as fill 128 bytes of x. A panel's chunks follow one another, and after the last
 * panel comes one f32 factor for each row. In a chunk come the strips' codes, with each lane's own
 * in pieces of 16 bytes, and then the strips' scale bytes. With `swizzles_lanes`, lane i's piece is
 * the (i ^ i / 8)-th. Padding decodes to zero. None of this depends on a schedule.
 *
 * Decoding. Moving a code's bits into a 16-bit float (bit_moves.h) gives its value times a power
 * of two, subnormals included. One multiplication, by a multiplier of which the repack stores 8
 * bits, undoes that power and applies the scale. It is exact for scales within a window of
 * exponents, so the repack shifts each row's scales into the window, and the row's factor shifts
 * the accumulators back. Hardware that widens codes takes the place of those moves. Hardware that
 * also scales them (templates/weights/decoder_convert.c) has a window too.
 *
 * If a row's scales spread too far for that, its strip keeps its scale bytes as they came, and
 * takes the exact path (templates/gemm/exact.h). A row with a NaN in it has a NaN for a factor.
 *
 * The FP8 path reads the layout for bf16 too (templates/weights/decoder_narrow.h). Codes that an
 * instruction takes as they are need no decoding. That instruction sets the size of their panels
 * and chunks, and the order within a chunk (templates/weights/scaled_layout.c). */
#ifndef MX_COMPILER_PLANNING_PACKING_H
#define MX_COMPILER_PLANNING_PACKING_H

#include "compiler/planning/bit_moves.h"
#include "compiler/targets/targets.h"
#include "runtime/base/arithmetic.h"
#include "runtime/problem/formats.h"

enum {
    MX_PANEL_ROWS = 64,
    MX_X_ROW_BYTES = 128,   /* what one token has of a chunk's k */
    MX_CHUNK_OPERANDS = 16, /* words that one lane decodes from a strip's chunk */
    MX_PIECE_WORDS = 4,
    MX_PIECE_BYTES = 4 * MX_PIECE_WORDS,
    MX_QUAD = 4, /* strips whose scale bytes may share a word */
    MX_MAX_CHUNK_PAIRS = 32,
    MX_MAX_CODE_WORDS = 8,
    MX_MAX_SCALE_WORDS = 2,
    MX_MAX_SCALE_SLOTS = 4 * MX_MAX_SCALE_WORDS,
};

/* The bits of a row's factor, which is a power of two or a NaN. Its sign marks a strip for the
 * exact path, and its lowest bits have the level of the row's largest scale, for the FP8 path. */
enum { MX_FACTOR_VALUE = 0x7FC00000, MX_FACTOR_TOP_LEVEL = 0x3FF };

typedef enum {
    MX_DECODE_BY_MULTIPLYING,
    MX_DECODE_BY_CONVERTING,
    MX_DECODE_BY_TABLE,
    MX_DECODE_BY_NARROWING,
    MX_DECODE_NOTHING,
    MX_DECODE_BY_WIDENING,
} mx_decoder_kind;

typedef struct {
    int lowest;
    int highest;
} mx_exponents;

typedef struct {
    /* The weights as the caller has them. A repack knows nothing else of the problem. */
    const mx_format *format;
    int block;
    int groups;
    int64_t rows;
    int64_t k;
    mxjit_gate gate;

    const mx_encoding *element;
    const mx_encoding *scale;
    const mx_encoding *compute;
    mx_mma mma;
    int lanes;

    int chunk_k;
    int panel_rows;
    int panels;
    int strips;     /* in all the panels */
    int chunks;     /* in one panel */
    int lane_rows;  /* rows of a strip that one lane holds */
    int lane_pairs; /* what one lane holds of a strip's chunk: pairs of codes, */
    int code_words; /* the words that hold them, */
    int scale_words;
    int scale_slots;
    int scale_span; /* and the k that one scale byte covers; longer blocks repeat theirs */
    int strip_code_bytes;
    int strip_scale_bytes;
    int chunk_bytes;
    bool swizzles_lanes; /* which spares the FP8 path's ldmatrix its bank conflicts */
    int code_bits;       /* with MX_DECODE_NOTHING: the room that each code has, */
    int scales_offset;   /* where in a chunk the codes end, */
    int scale_bytes;     /* and what follows them, before any padding */
    int64_t panel_bytes;
    int64_t factors_offset;
    int64_t group_bytes; /* one matrix; those of a batch, or of experts, follow one another */
    int64_t bytes;

    mx_decoder_kind decoder;
    mx_bit_moves moves;
    int stored_bit;        /* where the stored byte lies in a multiplier */
    uint32_t implied_bits; /* the multiplier's bits above it; with conversions, an f32's */
    int deficit;           /* the power of two by which a code is too small before its multiplier */
    mx_exponents window;   /* scales that decode exactly */
    mx_exponents shifts;   /* what a row's factor may be */
    bool may_need_exact;
} mx_packing;

/* The problem is resolved. MXJIT_UNSUPPORTED if its type of x cannot hold the weights exactly. */
mxjit_status mx_packing_plan(const mx_target *target, const mxjit_problem *problem,
                             mx_packing *packing);

/* How the FP8 path sees weights that are packed for bf16: each of its chunks is two of theirs. */
mxjit_status mx_packing_narrow(const mx_target *target, const mx_packing *stored,
                               mx_packing *narrow);

/* Whether this is such a view of FP4 weights (templates/weights/decoder_narrow_fp4.h). */
static inline bool mx_narrows_fp4(const mx_packing *packing) {
    return packing->decoder == MX_DECODE_BY_NARROWING && mx_encoding_bits(packing->element) == 4;
}

/* The length of x's rows as the product reads them. With mx_narrows_fp4 they are reordered within
 * each stored chunk, so the last one must be whole. */
static inline int64_t mx_operand_k(const mx_packing *packing) {
    int stored_chunk_k = packing->chunk_k / 2;
    return mx_narrows_fp4(packing) ? mx_round_up(packing->k, stored_chunk_k) : packing->k;
}

/* All that a repack depends on, besides the target. */
void mx_packing_describe(const mx_packing *packing, char *text, size_t size);

/* The instruction that takes this problem's codes and scales as they are, or NULL; and if there is
 * one, how x is packed for it, with a tile's tokens for a panel. */
const mx_mma *mx_scaled_instruction(const mx_target *target, const mxjit_problem *problem);
mx_packing mx_packing_of_x(const mx_packing *weights, const mxjit_problem *problem, int tile_m);

/* Where a pair lies, counted from the first that its lane holds of the chunk. */
mx_coordinate mx_pair_offset(const mx_packing *packing, int pair);

/* Which of the lane's scale bytes belongs to an element at that offset. */
int mx_scale_slot(const mx_packing *packing, mx_coordinate offset);

#endif
