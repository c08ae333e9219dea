#include "compiler/targets/mma.h"

#include "compiler/targets/amd.h"
#include "compiler/targets/nvidia_scaled.h"
#include "runtime/base/arithmetic.h"

/* PTX ISA, "Matrix Fragments for mma.m16n8k16 with floating point type". Each warp of a wgmma
 * m64nNk16 holds its 16 rows in the same way, with the accumulators repeated along N. */
const mx_mma mx_mma_m16n8k16 = {
    .rows = 16,
    .tokens = 8,
    .depth = 16,
    .weights = {8, {{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}}, {{0, 1}, {8, 0}, {0, 8}}},
    .x = {4, {{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}}, {{0, 1}, {0, 8}}},
    .acc = {4, {{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}}, {{0, 1}, {8, 0}}},
    .multiply = nv_mma_m16n8k16,
};

/* PTX ISA, "Matrix Fragments for wgmma.mma_async.m64nNk32": one warp's share, for 8 tokens. */
const mx_mma mx_wgmma_k32 = {
    .rows = 16,
    .tokens = 8,
    .depth = 32,
    .weights = {16, {{0, 4}, {0, 8}, {1, 0}, {2, 0}, {4, 0}}, {{0, 1}, {0, 2}, {8, 0}, {0, 16}}},
    .acc = {4, {{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}}, {{0, 1}, {8, 0}}},
};

/* CDNA3 ISA, "Matrix Arithmetic Instructions": two 16x16x16, one above the other, so that a lane
 * has as much of a chunk as NVIDIA's have. Unlike theirs, it accumulates other rows than it
 * decodes. */
const mx_mma mx_mfma_32x16x16 = {
    .rows = 32,
    .tokens = 16,
    .depth = 16,
    .weights = {8, {{1, 0}, {2, 0}, {4, 0}, {8, 0}, {0, 4}, {0, 8}}, {{0, 1}, {0, 2}, {16, 0}}},
    .x = {4, {{1, 0}, {2, 0}, {4, 0}, {8, 0}, {0, 4}, {0, 8}}, {{0, 1}, {0, 2}}},
    .acc = {8, {{0, 1}, {0, 2}, {0, 4}, {0, 8}, {4, 0}, {8, 0}}, {{16, 0}, {1, 0}, {2, 0}}},
    .multiply = amd_mfma_k16,
};

/* CDNA4's, which is twice as deep in the same time. Its k are ours to assign: a lane's eight lie
 * side by side, for one read of x, or in two runs, for lanes to share the scales of blocks of
 * 16. */
#define MFMA_K32(lane_step, second_run)                                                            \
    {                                                                                              \
        .rows = 32,                                                                                \
        .tokens = 16,                                                                              \
        .depth = 32,                                                                               \
        .weights = {16,                                                                            \
                    {{1, 0}, {2, 0}, {4, 0}, {8, 0}, {0, lane_step}, {0, 2 * (lane_step)}},        \
                    {{0, 1}, {0, 2}, {0, second_run}, {16, 0}}},                                   \
        .x = {8,                                                                                   \
              {{1, 0}, {2, 0}, {4, 0}, {8, 0}, {0, lane_step}, {0, 2 * (lane_step)}},              \
              {{0, 1}, {0, 2}, {0, second_run}}},                                                  \
        .acc = {8, {{0, 1}, {0, 2}, {0, 4}, {0, 8}, {4, 0}, {8, 0}}, {{16, 0}, {1, 0}, {2, 0}}},   \
        .multiply = amd_mfma_k32,                                                                  \
        .span = 4 * (lane_step),                                                                   \
    }

const mx_mma mx_mfma_32x16x32[] = {MFMA_K32(8, 4), MFMA_K32(4, 16), {0}};

/* CDNA4 ISA, "Block Scaled Matrices". Both operands lie alike. This is where a lane's scale
 * applies, and where its codes lie unless they have 8 bits (templates/weights/scaled_layout.c). */
const mx_mma mx_mfma_scaled[] = {
    {
        .rows = 16,
        .tokens = 16,
        .depth = 128,
        .weights = {32,
                    {{1, 0}, {2, 0}, {4, 0}, {8, 0}, {0, 32}, {0, 64}},
                    {{0, 1}, {0, 2}, {0, 4}, {0, 8}, {0, 16}}},
        .acc = {4, {{0, 1}, {0, 2}, {0, 4}, {0, 8}, {4, 0}, {8, 0}}, {{1, 0}, {2, 0}}},
        .multiply_scaled = amd_mfma_scaled,
        .span = 32,
        .order = MX_IN_LANES,
    },
    {0},
};

/* Blackwell's all take 32 bytes of each row, and their accumulators reach a warp as those of
 * m16n8k16 do. For tcgen05 this is a warp's share, for 8 tokens (PTX ISA, "Matrix fragments for
 * .16x256b"). */
#define BLACKWELL(code_order, bits, scale_span, mantissa, function)                                \
    {                                                                                              \
        .rows = 16,                                                                                \
        .tokens = 8,                                                                               \
        .depth = 256 / (bits),                                                                     \
        .acc = {4, {{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}}, {{0, 1}, {8, 0}}},                    \
        .multiply_scaled = (function),                                                             \
        .span = (scale_span),                                                                      \
        .scales_have_mantissa = (mantissa),                                                        \
        .code_bits = (bits),                                                                       \
        .order = (code_order),                                                                     \
    }

const mx_mma mx_mma_scaled[] = {
    BLACKWELL(MX_IN_MATRICES, 4, 32, false, nv_mma_mxf4),
    BLACKWELL(MX_IN_MATRICES, 4, 16, true, nv_mma_nvf4),
    BLACKWELL(MX_IN_MATRICES, 8, 32, false, nv_mma_mxf8f6f4),
    {0},
};

const mx_mma mx_tcgen05_scaled[] = {
    BLACKWELL(MX_IN_ROWS, 4, 32, false, NULL),
    BLACKWELL(MX_IN_ROWS, 4, 16, true, NULL),
    BLACKWELL(MX_IN_ROWS, 8, 32, false, NULL),
    {0},
};

/* The rank of a row bit among those of the accumulators: first the elements' bits, then the
 * lanes'. */
static int adjacent_row(const mx_fragment *acc, int row) {
    int rank = 1;
    for (int i = 0; i < MX_COUNT(acc->element) + MX_COUNT(acc->lane); i++) {
        int lane_bit = i - MX_COUNT(acc->element);
        int bit = lane_bit < 0 ? acc->element[i].row : acc->lane[lane_bit].row;
        if (bit && bit == row)
            return rank;
        if (bit)
            rank *= 2;
    }
    return 0;
}

static void renumber_rows(mx_fragment *fragment, const mx_fragment *acc) {
    for (int i = 0; i < MX_COUNT(fragment->lane); i++)
        fragment->lane[i].row = adjacent_row(acc, fragment->lane[i].row);
    for (int i = 0; i < MX_COUNT(fragment->element); i++)
        fragment->element[i].row = adjacent_row(acc, fragment->element[i].row);
}

mx_mma mx_mma_with_adjacent_rows(const mx_mma *mma) {
    mx_mma renumbered = *mma;
    renumber_rows(&renumbered.weights, &mma->acc);
    renumber_rows(&renumbered.acc, &mma->acc);
    for (int bit = 1; bit < mma->rows; bit *= 2)
        renumbered.own_rows[__builtin_ctz(adjacent_row(&mma->acc, bit))] = bit;
    return renumbered;
}

value mx_mma_own_row(const mx_mma *mma, value row) {
    if (!mma->own_rows[0])
        return row;
    value own = band(row, -mma->rows);
    for (int i = 0; 1 << i < mma->rows; i++)
        own = bor(own, mul(band(shr(row, i), 1), mma->own_rows[i]));
    return own;
}

mx_coordinate mx_fragment_offset(const mx_fragment *fragment, int element) {
    mx_coordinate offset = {0, 0};
    for (int i = 0; i < MX_COUNT(fragment->element); i++) {
        if (element >> i & 1) {
            offset.row ^= fragment->element[i].row;
            offset.column ^= fragment->element[i].column;
        }
    }
    return offset;
}

int mx_fragment_element(const mx_fragment *fragment, int row, int column) {
    for (int element = 0;; element++) {
        mx_coordinate offset = mx_fragment_offset(fragment, element);
        if (offset.row == row && offset.column == column)
            return element;
    }
}

int mx_fragment_rows(const mx_fragment *fragment) {
    int rows = 1;
    for (int i = 0; i < MX_COUNT(fragment->element); i++)
        rows *= fragment->element[i].row ? 2 : 1;
    return rows;
}

/* Lane bits that move the same distance move together, in one mask and one shift. */
static value lane_coordinate(const mx_fragment *fragment, value lane, bool row) {
    enum { FARTHEST = 8 };
    value coordinate = VALUE(0);
    for (int distance = -FARTHEST; distance <= FARTHEST; distance++) {
        int mask = 0;
        for (int i = 0; i < MX_COUNT(fragment->lane); i++) {
            int bits = row ? fragment->lane[i].row : fragment->lane[i].column;
            if (i + distance >= 0 && (bits >> (i + distance) & 1))
                mask |= 1 << i;
        }
        if (mask) {
            value bits = band(lane, mask);
            coordinate =
                bxor(distance < 0 ? shr(bits, -distance) : shl(bits, distance), coordinate);
        }
    }
    return coordinate;
}

value mx_fragment_row(const mx_fragment *fragment, value lane) {
    return lane_coordinate(fragment, lane, true);
}

value mx_fragment_column(const mx_fragment *fragment, value lane) {
    return lane_coordinate(fragment, lane, false);
}
