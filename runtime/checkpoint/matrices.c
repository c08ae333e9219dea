/* Cutting a rank's matrices out of the mapped tensors, and checking their scales. */
#include <inttypes.h>
#include <string.h>

#include "runtime/base/status.h"
#include "runtime/checkpoint/layer.h"
#include "runtime/problem/formats.h"

/* A NaN scale would quietly make whole columns of y NaN, so its place is worth a pass. */
static mxjit_status check_scales(const mx_layer *layer, const mx_stored *stored,
                                 const mxjit_stored_matrix *matrix) {
    const mx_encoding *encoding = mx_format_of(layer->problem.weights)->scale;
    int nan = (int)mx_largest_code(encoding) + 1;
    size_t blocks = (size_t)(matrix->columns / layer->problem.block);
    for (int64_t row = 0; row < matrix->rows; row++) {
        const char *scales = (const char *)matrix->scales + row * matrix->scales_stride;
        const char *bad = memchr(scales, nan, blocks);
        if (!bad && encoding->sign_bits)
            bad = memchr(scales, nan | 0x80, blocks);
        if (!bad)
            continue;
        int64_t at = bad - (const char *)stored->scales.data;
        char expert[32] = "";
        if (stored->scales.rank > 2)
            (void)snprintf(expert, sizeof expert, "expert %d, ", matrix->expert);
        return MX_FAIL(MXJIT_BAD_FILE,
                       "%s: tensor '%s' has a NaN at %srow %" PRId64 ", block %" PRId64,
                       layer->checkpoint->folder, stored->scales.name, expert,
                       at / matrix->scales_stride % stored->shape.rows, at % matrix->scales_stride);
    }
    return MXJIT_OK;
}

static mxjit_status cut_matrix(const mx_layer *layer, int index, mxjit_stored_matrix *matrix) {
    const mx_projection *projection = &layer->projections[index];
    mx_stored stored;
    MX_TRY(mx_layer_find(layer, index, matrix->expert, &stored));
    int bits = mxjit_type_bits(layer->problem.weights), block = layer->problem.block;
    int64_t column = projection->columns.first;
    int64_t row = projection->rows.first;
    if (stored.scales.rank > 2)
        row += matrix->expert * stored.shape.rows;
    matrix->rows = projection->rows.count;
    matrix->columns = projection->columns.count;
    matrix->codes_stride = stored.shape.columns * bits / 8;
    matrix->codes =
        (const char *)stored.codes.data + row * matrix->codes_stride + column * bits / 8;
    matrix->scales_stride = stored.shape.columns / block;
    matrix->scales =
        (const char *)stored.scales.data + row * matrix->scales_stride + column / block;
    matrix->global_scale = stored.global_scale;
    matrix->x_global_scale = stored.x_global_scale;
    if (stored.shape.bias && column == 0) {
        matrix->bias = (const char *)stored.bias.data + row * mxjit_type_bits(stored.bias_type) / 8;
        matrix->bias_type = stored.bias_type;
    }
    return check_scales(layer, &stored, matrix);
}

mxjit_status mxjit_checkpoint_matrices(const mxjit_checkpoint *checkpoint, const char *layer,
                                       mxjit_matrix_visitor *visit, void *context) {
    if (!visit)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the visitor is a null pointer");
    mx_layer described;
    MX_TRY(mx_layer_describe(checkpoint, layer, &described));
    if (checkpoint->shards.count == 0)
        return MX_FAIL(MXJIT_BAD_FILE, "there are no tensors to load: %s %s", checkpoint->folder,
                       checkpoint->options.weights ? "was opened with a format of the caller's"
                                                   : "has no safetensors file");
    for (int expert = 0; expert < described.problem.groups; expert++) {
        int64_t row = 0;
        for (int i = 0; i < described.count && i < MX_MAX_PROJECTIONS; i++) {
            bool w2 = described.problem.op == MXJIT_MOE && i == described.count - 1;
            mxjit_stored_matrix matrix = {
                .size = sizeof matrix, .expert = expert, .product = w2, .row = w2 ? 0 : row};
            MX_TRY(cut_matrix(&described, i, &matrix));
            MX_TRY(visit(context, &matrix));
            row += matrix.rows;
        }
    }
    return MXJIT_OK;
}
