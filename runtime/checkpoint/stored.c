#include "runtime/checkpoint/stored.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/formats.h"

/* What follows the name of a matrix in the names of its tensors. Stacks that are parameters of one
 * module have the endings that open with no dot. */
static const char *const code_endings[] = {".weight_packed", ".weight", "_blocks", ""};
static const char *const scale_endings[] = {".weight_scale", ".weight_scale_inv", ".scale",
                                            "_weight_scale", "_scale_inv",        "_scales"};

/* The first of the endings that the folder has, or NULL. */
#define ENDING_OF(shards, name, endings) ending_of(shards, name, endings, MX_COUNT(endings))

static const char *ending_of(const mx_shards *shards, const char *name, const char *const *endings,
                             int count) {
    for (int i = 0; i < count; i++)
        if (mx_shards_contain(shards, name, endings[i]))
            return endings[i];
    return NULL;
}

/* Of rank 0 and without data if there is none. */
static mxjit_tensor peek(const mx_shards *shards, const char *name, const char *ending) {
    mxjit_tensor tensor = {.size = sizeof tensor, .dtype = ""};
    if (ending)
        (void)mx_shards_find(shards, name, ending, &tensor);
    return tensor;
}

static mxjit_type float_type(const mxjit_tensor *tensor) {
    for (mxjit_type type = MXJIT_F32; type <= MXJIT_F16; type++)
        if (strcasecmp(tensor->dtype, mxjit_type_name(type)) == 0)
            return type;
    return MXJIT_NONE;
}

static int64_t float_count(const mxjit_tensor *tensor) {
    return float_type(tensor) ? (int64_t)tensor->bytes * 8 / mxjit_type_bits(float_type(tensor))
                              : 0;
}

static float float_at(const mxjit_tensor *tensor, int64_t index) {
    mxjit_type type = float_type(tensor);
    float value = NAN;
    (void)mxjit_host_convert(
        &value, MXJIT_F32, (const char *)tensor->data + index * mxjit_type_bits(type) / 8, type, 1);
    return value;
}

static bool holds_exponents(const mxjit_tensor *tensor) {
    return mx_is_among(tensor->dtype, strlen(tensor->dtype), "U8 F8_E8M0");
}

int64_t mx_stored_rank(const mxjit_checkpoint *checkpoint, const char *name) {
    const mx_shards *shards = &checkpoint->shards;
    return peek(shards, name, ENDING_OF(shards, name, code_endings)).rank;
}

bool mx_stored_has_scales(const mxjit_checkpoint *checkpoint, const char *name) {
    return ENDING_OF(&checkpoint->shards, name, scale_endings) != NULL;
}

/* ---- Kinds ---- */

enum { SHAPE_TEXT_BYTES = 24 * MXJIT_MAX_RANK };

static const char *spell_shape(const int64_t *shape, int64_t rank, char text[SHAPE_TEXT_BYTES]) {
    text[0] = 0;
    for (int i = 0, used = 0; i < rank; i++)
        used += snprintf(text + used, (size_t)(SHAPE_TEXT_BYTES - used), "%s%" PRId64,
                         i ? ", " : "", shape[i]);
    return text;
}

mxjit_layer_kind mx_stored_kind(const mxjit_checkpoint *checkpoint, const char *name) {
    const mx_shards *shards = &checkpoint->shards;
    mxjit_tensor codes = peek(shards, name, ENDING_OF(shards, name, code_endings));
    mxjit_tensor scales = peek(shards, name, ENDING_OF(shards, name, scale_endings));
    bool floats = float_type(&codes) || strcmp(codes.dtype, "F64") == 0;
    if (floats && !mx_shards_contain(shards, name, scale_endings[0])) {
        char shape[SHAPE_TEXT_BYTES];
        mx_set_error("'%s' is not quantized: it is %s [%s]", name, codes.dtype,
                     spell_shape(codes.shape, codes.rank, shape));
        return MXJIT_LAYER_PLAIN;
    }
    return scales.rank < 2 || float_type(&scales) ? MXJIT_LAYER_OTHER_FORMAT
                                                  : MXJIT_LAYER_BLOCK_SCALED;
}

int mx_tile_exponent(const mxjit_tensor *scales, int64_t index) {
    if (holds_exponents(scales))
        return ((const uint8_t *)scales->data)[index];
    float scale = float_at(scales, index);
    int exponent;
    return frexpf(scale, &exponent) == 0.5F && exponent >= -126 ? exponent + 126 : -1;
}

bool mx_stored_has_exponents(const mxjit_checkpoint *checkpoint, const char *name) {
    const mx_shards *shards = &checkpoint->shards;
    mxjit_tensor scales = peek(shards, name, ENDING_OF(shards, name, scale_endings));
    for (int64_t i = 0, count = float_count(&scales); i < count; i++) {
        if (mx_tile_exponent(&scales, i) < 0) {
            mx_set_error("'%s' is FP8 in blocks whose scales are not powers of two", name);
            return false;
        }
    }
    return true;
}

/* ---- Finding ---- */

static mxjit_status refuse(const mxjit_checkpoint *checkpoint, mxjit_status status,
                           const mxjit_tensor *tensor, const char *reason, const char *detail) {
    char shape[SHAPE_TEXT_BYTES];
    return MX_FAIL(status, "%s: tensor '%s' is %s [%s], but %s%s", checkpoint->folder, tensor->name,
                   tensor->dtype, spell_shape(tensor->shape, tensor->rank, shape), reason, detail);
}

/* `shape` opens with the stack's extent, which counts only if there is a stack. */
static mxjit_status check_shape(const mxjit_checkpoint *checkpoint, const mxjit_tensor *tensor,
                                const int64_t *shape, int rank) {
    if (shape[0] == 0)
        shape++, rank--;
    if (tensor->rank == rank && memcmp(tensor->shape, shape, (size_t)rank * sizeof *shape) == 0)
        return MXJIT_OK;
    char text[SHAPE_TEXT_BYTES];
    return refuse(checkpoint, MXJIT_BAD_FILE, tensor,
                  "the config and the codes call for the shape ", spell_shape(shape, rank, text));
}

/* Codes are bytes, or else carry the name of their encoding. */
static mxjit_status check_encoding(const mxjit_checkpoint *checkpoint, const mxjit_tensor *tensor,
                                   const mx_encoding *encoding) {
    const char *dtype = tensor->dtype;
    int bits = mx_encoding_bits(encoding);
    if (strcmp(dtype, "U8") == 0 || (bits < 8 && strcmp(dtype, "I8") == 0) ||
        (bits == 4 && strcmp(dtype, "F4") == 0) ||
        (strncmp(dtype, "F8_", 3) == 0 && strcasecmp(dtype + 3, encoding->name) == 0))
        return MXJIT_OK;
    /* Tools also save codes in other containers, and floats that only simulate the format. */
    return refuse(checkpoint, MXJIT_UNSUPPORTED, tensor, "by the config it holds bytes of ",
                  encoding->name);
}

/* The blocks of a stack run along the axis on which its codes and scales differ. */
static mxjit_status measure(const mxjit_checkpoint *checkpoint, const mx_quantizer *weights,
                            mx_stored *stored) {
    const mxjit_tensor *codes = &stored->codes, *scales = &stored->scales;
    int64_t stack = stored->stack,
            block_bytes = weights->block * mxjit_type_bits(weights->format) / 8;
    if (!stack && codes->rank > 2)
        return refuse(checkpoint, MXJIT_UNSUPPORTED, codes, "mxjit knows no such stack", "");
    stored->transposed = stack && codes->rank == 3 && !weights->tile_rows &&
                         strcmp(codes->dtype, "F4") != 0 && codes->shape[1] != scales->shape[1] &&
                         codes->shape[2] == scales->shape[2];
    int64_t rows = codes->shape[(stack > 0) + stored->transposed];
    int64_t row_bytes =
        codes->bytes ? (int64_t)codes->bytes / (stack ? codes->shape[0] : 1) / mx_max(rows, 1) : 0;
    if (codes->rank < 2 + (stack > 0) || row_bytes == 0 || row_bytes % block_bytes != 0)
        return refuse(checkpoint, weights->tile_rows ? MXJIT_UNSUPPORTED : MXJIT_BAD_FILE, codes,
                      "its rows must be whole blocks of ", mxjit_type_name(weights->format));
    if (stack && codes->shape[0] != stack)
        return refuse(checkpoint, MXJIT_BAD_FILE, codes, "the config counts other experts", "");
    int64_t blocks = row_bytes / block_bytes;
    stored->shape = (mx_shape){.rows = rows, .columns = blocks * weights->block};
    if (weights->tile_rows) {
        rows = mx_ceil_div(rows, weights->tile_rows);
        blocks = mx_ceil_div(stored->shape.columns, weights->tile_columns);
    }
    return check_shape(checkpoint, scales,
                       stored->transposed ? (int64_t[]){stack, blocks, rows}
                                          : (int64_t[]){stack, rows, blocks},
                       3);
}

/* A tensor beside the codes, such as "bias". `ending` is that of the codes. */
typedef struct {
    char text[64];
} side_ending;

static side_ending beside(const char *ending, const char *tensor) {
    side_ending side;
    (void)snprintf(side.text, sizeof side.text, "%c%s", *ending == '.' ? '.' : '_', tensor);
    return side;
}

/* One that may be absent, of plain floats. */
static mxjit_status find_vector(const mxjit_checkpoint *checkpoint, const char *name,
                                side_ending side, const int64_t shape[2], mxjit_tensor *tensor,
                                mxjit_type *type) {
    if (!mx_shards_contain(&checkpoint->shards, name, side.text))
        return MXJIT_OK;
    MX_TRY(mx_shards_find(&checkpoint->shards, name, side.text, tensor));
    *type = float_type(tensor);
    if (!*type)
        return refuse(checkpoint, MXJIT_BAD_FILE, tensor, "it must be ", "BF16, F16 or F32");
    return check_shape(checkpoint, tensor, shape, 2);
}

static mxjit_status find_global_scale(const mxjit_checkpoint *checkpoint, const char *name,
                                      side_ending side, int64_t stack, mxjit_tensor *tensor) {
    MX_TRY(mx_shards_find(&checkpoint->shards, name, side.text, tensor));
    int64_t count = float_count(tensor);
    if (count == 1 ||
        (stack && tensor->shape[0] == stack && (count == stack || count == 2 * stack)))
        return MXJIT_OK;
    return refuse(checkpoint, count > 1 ? MXJIT_UNSUPPORTED : MXJIT_BAD_FILE, tensor,
                  "a global scale must be ", "one float for each matrix");
}

mxjit_status mx_stored_multiplier(const mxjit_checkpoint *checkpoint, const mx_stored *stored,
                                  const mxjit_tensor *scale, int expert, int half,
                                  float *multiplier) {
    *multiplier = 1;
    if (!scale->data)
        return MXJIT_OK;
    int64_t count = float_count(scale);
    float value = float_at(scale, count == 1               ? 0
                                  : count == stored->stack ? expert
                                                           : 2 * expert + half);
    *multiplier = checkpoint->schemes.method->divisors ? 1 / value : value;
    if (!(*multiplier > 0) || isinf(*multiplier))
        return MX_FAIL(MXJIT_BAD_FILE, "%s: tensor '%s' is %g, but must be positive and finite",
                       checkpoint->folder, scale->name, value);
    return MXJIT_OK;
}

mxjit_status mx_stored_find(const mxjit_checkpoint *checkpoint, const char *name,
                            const mx_scheme *scheme, int64_t stack, mx_stored *stored) {
    const mx_shards *shards = &checkpoint->shards;
    const mx_method *method = checkpoint->schemes.method;
    const mx_format *format = mx_format_of(scheme->weights.format);
    const mxjit_tensor blank = {.size = sizeof blank};
    *stored = (mx_stored){.stack = stack,
                          .codes = blank,
                          .scales = blank,
                          .bias = blank,
                          .input_scale = blank,
                          .global_scale = blank,
                          .x_global_scale = blank};
    const char *unknown = mx_json_text(checkpoint->unknown_tensors, name);
    if (*unknown)
        return MX_FAIL(MXJIT_UNSUPPORTED, "mxjit cannot apply tensor '%s'", unknown);
    bool packed = method->says_packed && mx_format_bits(format) < 8;
    const char *ending = ENDING_OF(shards, name, code_endings) ?: code_endings[!packed];
    MX_TRY(mx_shards_find(shards, name, ending, &stored->codes));
    MX_TRY(check_encoding(checkpoint, &stored->codes, format->element));
    MX_TRY(mx_shards_find(shards, name, ENDING_OF(shards, name, scale_endings) ?: scale_endings[0],
                          &stored->scales));
    if (!scheme->weights.tile_rows || !float_type(&stored->scales))
        MX_TRY(check_encoding(checkpoint, &stored->scales, format->scale));
    MX_TRY(measure(checkpoint, &scheme->weights, stored));
    MX_TRY(find_vector(checkpoint, name, beside(ending, "bias"),
                       (int64_t[]){stack, stored->shape.rows}, &stored->bias, &stored->bias_type));
    stored->shape.bias = stored->bias_type != MXJIT_NONE;
    MX_TRY(find_vector(checkpoint, name, beside(ending, "pre_quant_scale"),
                       (int64_t[]){0, stored->shape.columns}, &stored->input_scale,
                       &stored->input_scale_type));
    if (mx_format_has_global_scale(format))
        MX_TRY(find_global_scale(checkpoint, name, beside(ending, method->global_scale), stack,
                                 &stored->global_scale));
    if (!mx_format_has_global_scale(mx_format_of(scheme->acts.format)))
        return MXJIT_OK;
    if (find_global_scale(checkpoint, name, beside(ending, method->x_global_scale), stack,
                          &stored->x_global_scale) != MXJIT_OK)
        return MX_FAIL(MXJIT_UNSUPPORTED, "%s; it can still run weight-only", mxjit_last_error());
    return MXJIT_OK;
}
