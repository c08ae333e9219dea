/* Cutting a rank's matrices out of the mapped tensors, and checking their scales. A matrix is
 * copied only if its tool stores it in another form than mxjit_repack takes. */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/layer.h"
#include "runtime/problem/formats.h"

/* One run of rows of one stored matrix. */
typedef struct {
    const mx_layer *layer;
    const mx_stored *stored;
    int64_t expert; /* within a stack, and otherwise 0 */
    mx_span rows, columns;
} piece;

typedef struct {
    mxjit_matrix_visitor *visit;
    void *context;
    mx_copy *_Atomic *keep; /* where copies go after their visit; NULL to free them */
} walk;

/* ---- Codes and scales ---- */

/* In strips of rows, so that what is read and what is written both stay in the cache. */
static void transpose(uint8_t *to, const uint8_t *from, int64_t stride, int64_t rows,
                      int64_t width) {
    enum { STRIP = 64 };
    for (int64_t first = 0; first < rows; first += STRIP)
        for (int64_t column = 0; column < width; column++)
            for (int64_t row = first; row < mx_min(first + STRIP, rows); row++)
                to[row * width + column] = from[column * stride + row];
}

/* Views a piece of a tensor that has `bits` for every `each` elements, through `room` if need
 * be. */
static const uint8_t *view(const piece *p, const mxjit_tensor *tensor, int64_t bits, int64_t each,
                           uint8_t *room, int64_t *stride) {
    mx_shape shape = p->stored->shape;
    int64_t first = p->columns.first / each * bits / 8;
    *stride = shape.columns / each * bits / 8;
    const uint8_t *matrix = (const uint8_t *)tensor->data + p->expert * shape.rows * *stride;
    if (!p->stored->transposed)
        return matrix + p->rows.first * *stride + first;
    *stride = p->columns.count / each * bits / 8;
    transpose(room, matrix + first * shape.rows + p->rows.first, shape.rows, p->rows.count,
              *stride);
    return room;
}

static void swap_nibbles(uint8_t *to, mxjit_stored_matrix *matrix) {
    int64_t width = matrix->columns / 2;
    for (int64_t row = 0; row < matrix->rows; row++) {
        const uint8_t *from = (const uint8_t *)matrix->codes + row * matrix->codes_stride;
        for (int64_t i = 0; i < width; i++)
            to[row * width + i] = (uint8_t)(from[i] << 4 | from[i] >> 4);
    }
    matrix->codes = to;
    matrix->codes_stride = width;
}

/* Gives each block the scale of its tile. */
static void repeat_tiles(const piece *p, uint8_t *to, mxjit_stored_matrix *matrix) {
    const mx_quantizer *weights = &p->layer->scheme.weights;
    int64_t down = mx_ceil_div(p->stored->shape.rows, weights->tile_rows);
    int64_t across = mx_ceil_div(p->stored->shape.columns, weights->tile_columns);
    int64_t blocks = p->columns.count / weights->block;
    matrix->scales = to;
    matrix->scales_stride = blocks;
    for (int64_t row = p->rows.first; row < p->rows.first + p->rows.count; row++, to += blocks) {
        int64_t first = (p->expert * down + row / weights->tile_rows) * across;
        if (row > p->rows.first && row % weights->tile_rows != 0)
            memcpy(to, to - blocks, (size_t)blocks);
        else
            for (int64_t i = 0, column = p->columns.first; i < blocks;
                 i++, column += weights->block)
                to[i] = (uint8_t)mx_tile_exponent(&p->stored->scales,
                                                  first + column / weights->tile_columns);
    }
}

static mxjit_status view_weights(const piece *p, mx_copy **copy, mxjit_stored_matrix *matrix) {
    const mx_quantizer *weights = &p->layer->scheme.weights;
    int bits = mxjit_type_bits(weights->format);
    bool swapped = p->layer->checkpoint->schemes.swaps_nibbles && bits == 4;
    int64_t elements = p->rows.count * p->columns.count;
    int64_t code_bytes = swapped || p->stored->transposed ? elements * bits / 8 : 0;
    int64_t scale_bytes =
        weights->tile_rows || p->stored->transposed ? elements / weights->block : 0;
    *copy = malloc(sizeof **copy + (size_t)(code_bytes + scale_bytes));
    if (!*copy)
        return MX_OUT_OF_MEMORY();
    uint8_t *codes = (*copy)->bytes, *scales = codes + code_bytes;
    matrix->codes = view(p, &p->stored->codes, bits, 1, codes, &matrix->codes_stride);
    if (swapped)
        swap_nibbles(codes, matrix);
    if (weights->tile_rows)
        repeat_tiles(p, scales, matrix);
    else
        matrix->scales =
            view(p, &p->stored->scales, 8, weights->block, scales, &matrix->scales_stride);
    if (code_bytes + scale_bytes == 0) {
        free(*copy);
        *copy = NULL;
    }
    return MXJIT_OK;
}

/* A NaN scale would quietly make whole columns of y NaN, so its place is worth a pass. */
static mxjit_status check_scales(const piece *p, const mxjit_stored_matrix *matrix) {
    const mxjit_problem *problem = &p->layer->problem;
    const mx_encoding *encoding = mx_format_of(problem->weights)->scale;
    int nan = (int)mx_largest_code(encoding) + 1;
    size_t blocks = (size_t)(matrix->columns / problem->block);
    for (int64_t row = 0; row < matrix->rows; row++) {
        const char *scales = (const char *)matrix->scales + row * matrix->scales_stride;
        const char *bad = memchr(scales, nan, blocks);
        if (!bad && encoding->sign_bits)
            bad = memchr(scales, nan | 0x80, blocks);
        if (!bad)
            continue;
        char expert[32] = "";
        if (p->stored->stack)
            (void)snprintf(expert, sizeof expert, "expert %d, ", matrix->expert);
        return MX_FAIL(MXJIT_BAD_FILE,
                       "%s: tensor '%s' has a NaN at %srow %" PRId64 ", block %" PRId64,
                       p->layer->checkpoint->folder, p->stored->scales.name, expert,
                       p->rows.first + row, p->columns.first / problem->block + (bad - scales));
    }
    return MXJIT_OK;
}

/* ---- Visits ---- */

static const void *element(const mxjit_tensor *tensor, mxjit_type type, int64_t index) {
    return type ? (const char *)tensor->data + index * mxjit_type_bits(type) / 8 : NULL;
}

static mxjit_status fill(const piece *p, int half, mx_copy **copy, mxjit_stored_matrix *matrix) {
    const mxjit_checkpoint *checkpoint = p->layer->checkpoint;
    const mx_stored *stored = p->stored;
    matrix->rows = p->rows.count;
    matrix->columns = p->columns.count;
    MX_TRY(mx_stored_multiplier(checkpoint, stored, &stored->global_scale, (int)p->expert, half,
                                &matrix->global_scale));
    MX_TRY(mx_stored_multiplier(checkpoint, stored, &stored->x_global_scale, (int)p->expert, half,
                                &matrix->x_global_scale));
    matrix->bias_type = p->columns.first == 0 ? stored->bias_type : MXJIT_NONE;
    matrix->bias =
        element(&stored->bias, matrix->bias_type, p->expert * stored->shape.rows + p->rows.first);
    matrix->input_scale_type = stored->input_scale_type;
    matrix->input_scale = element(&stored->input_scale, stored->input_scale_type, p->columns.first);
    MX_TRY(view_weights(p, copy, matrix));
    return check_scales(p, matrix);
}

static mxjit_status visit_piece(const walk *w, const piece *p, int half,
                                mxjit_stored_matrix *matrix) {
    mx_copy *copy = NULL;
    mxjit_status status = fill(p, half, &copy, matrix);
    if (status == MXJIT_OK)
        status = w->visit(w->context, matrix);
    if (copy && w->keep)
        copy->next = atomic_exchange(w->keep, copy);
    else
        free(copy);
    return status;
}

/* Only a gate and an up that lie one after the other can each have a global scale. */
static mxjit_status check_halves(const piece *p, int runs) {
    const mxjit_tensor *scales[] = {&p->stored->global_scale, &p->stored->x_global_scale};
    for (int i = 0; i < MX_COUNT(scales) && p->stored->stack && runs != 2; i++)
        if (scales[i]->rank > 1 && scales[i]->shape[1] * mx_max(scales[i]->shape[2], 1) > 1)
            return MX_FAIL(MXJIT_UNSUPPORTED,
                           "mxjit does not know which rows the two values of '%s' scale",
                           scales[i]->name);
    return MXJIT_OK;
}

static mxjit_status visit_expert(const mx_layer *layer, int expert, const walk *w) {
    int64_t row = 0;
    for (int i = 0; i < layer->count && i < MX_MAX_PROJECTIONS; i++) {
        const mx_share *share = &layer->projections[i].share;
        bool w2 = layer->problem.op == MXJIT_MOE && i == layer->count - 1;
        mx_stored stored;
        MX_TRY(mx_layer_find(layer, i, expert, &stored));
        for (int run = 0; run < share->runs; run++) {
            piece p = {layer, &stored, stored.stack ? expert : 0, share->rows[run], share->columns};
            if (share->groups)
                p.rows = (mx_span){p.rows.first + expert * layer->problem.n, layer->problem.n};
            mxjit_stored_matrix matrix = {
                .size = sizeof matrix, .expert = expert, .product = w2, .row = w2 ? 0 : row};
            MX_TRY(check_halves(&p, share->runs));
            MX_TRY(visit_piece(w, &p, run, &matrix));
            row += p.rows.count;
        }
    }
    return MXJIT_OK;
}

static mxjit_status visit_all(const mx_layer *layer, const walk *w) {
    const mxjit_checkpoint *checkpoint = layer->checkpoint;
    if (checkpoint->shards.count == 0)
        return MX_FAIL(MXJIT_BAD_FILE, "there are no tensors to load: %s %s", checkpoint->folder,
                       checkpoint->options.weights ? "was opened with a format of the caller's"
                                                   : "has no safetensors file");
    for (int expert = 0; expert < layer->problem.groups; expert++)
        MX_TRY(visit_expert(layer, expert, w));
    return MXJIT_OK;
}

mxjit_status mx_layer_visit(const mx_layer *layer, mxjit_matrix_visitor *visit, void *context) {
    return visit_all(layer, &(walk){visit, context, NULL});
}

mxjit_status mxjit_checkpoint_matrices(const mxjit_checkpoint *checkpoint, const char *layer,
                                       mxjit_matrix_visitor *visit, void *context) {
    if (!visit)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the visitor is a null pointer");
    mx_layer described;
    MX_TRY(mx_layer_describe(checkpoint, layer, &described));
    bool brief = checkpoint->options.flags & MXJIT_CHECKPOINT_BRIEF_MATRICES;
    return visit_all(&described, &(walk){visit, context, brief ? NULL : checkpoint->copies});
}
