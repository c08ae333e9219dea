#include "runtime/checkpoint/stored.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/formats.h"

/* What follows the name of a matrix in the names of its tensors. */
typedef struct {
    const char *codes;
    const char *scales;
    const char *bias;
} suffixes;

static const suffixes plain = {".weight", ".weight_scale", ".bias"};
static const suffixes packed = {".weight_packed", ".weight_scale", ".bias"};
static const suffixes stacked = {"_blocks", "_scales", "_bias"};

/* Tensors that would change the product in ways that we do not follow. */
static const char *const unheeded[] = {".pre_quant_scale", ".weight_g_idx", ".input_rotation"};

static mxjit_type float_type(const mxjit_tensor *tensor) {
    for (mxjit_type type = MXJIT_F32; type <= MXJIT_F16; type++)
        if (strcasecmp(tensor->dtype, mxjit_type_name(type)) == 0)
            return type;
    return MXJIT_NONE;
}

/* ---- Listing ---- */

static bool cut_suffix(char *name, const char *suffix) {
    size_t length = strlen(name), tail = strlen(suffix);
    bool found = length > tail && strcmp(name + length - tail, suffix) == 0;
    if (found)
        name[length - tail] = 0;
    return found;
}

/* The first layout of which some expert has its first projection, so that a layer is not taken for
 * another kind because one tensor is lost. */
static const mx_expert_layout *layout_of(const mx_shards *shards, const char *name) {
    for (int i = 0; i < MX_EXPERTS_STACKED; i++) {
        for (int expert = 0; expert < 2; expert++) {
            char stem[2 * MX_LAYER_NAME_BYTES];
            (void)snprintf(stem, sizeof stem, "%s.%d.%s", name, expert,
                           mx_expert_layouts[i].projections[0]);
            if (mx_shards_contain(shards, stem, plain.codes) ||
                mx_shards_contain(shards, stem, packed.codes))
                return &mx_expert_layouts[i];
        }
    }
    return &mx_expert_layouts[MX_EXPERTS_STACKED];
}

static mxjit_status add_module_of(mxjit_checkpoint *checkpoint, const char *tensor_name) {
    char name[MX_LAYER_NAME_BYTES];
    if (snprintf(name, sizeof name, "%s", tensor_name) >= MX_LAYER_NAME_BYTES)
        return MX_FAIL(MXJIT_UNSUPPORTED, "%s: the name of tensor '%s' is over %d bytes long",
                       checkpoint->folder, name, MX_LAYER_NAME_BYTES - 1);
    char *experts = strstr(name, ".experts.");
    if (experts) {
        experts[strlen(".experts")] = 0;
        size_t count = checkpoint->count;
        if (count > 0 && strcmp(checkpoint->modules[count - 1].name, name) == 0)
            return MXJIT_OK;
        return mx_module_add(checkpoint, name, NULL, layout_of(&checkpoint->shards, name),
                             (mx_shape){0});
    }
    mxjit_tensor tensor = {.size = sizeof tensor};
    if (cut_suffix(name, plain.codes)) {
        MX_TRY(mx_shards_find(&checkpoint->shards, name, plain.codes, &tensor));
        if (tensor.rank != 2)
            return MXJIT_OK;
    } else if (!cut_suffix(name, packed.codes) && !cut_suffix(name, packed.scales)) {
        return MXJIT_OK;
    }
    return mx_module_add(checkpoint, name, NULL, NULL, (mx_shape){0});
}

mxjit_status mx_stored_add_modules(mxjit_checkpoint *checkpoint) {
    json_t *homes = checkpoint->shards.homes;
    for (void *at = json_object_iter(homes); at; at = json_object_iter_next(homes, at))
        MX_TRY(add_module_of(checkpoint, json_object_iter_key(at)));
    return MXJIT_OK;
}

/* ---- Finding ---- */

enum { SHAPE_TEXT_BYTES = 24 * MXJIT_MAX_RANK };

static const char *spell_shape(const int64_t *shape, int64_t rank, char text[SHAPE_TEXT_BYTES]) {
    text[0] = 0;
    for (int i = 0, used = 0; i < rank; i++)
        used += snprintf(text + used, (size_t)(SHAPE_TEXT_BYTES - used), "%s%" PRId64,
                         i ? ", " : "", shape[i]);
    return text;
}

static mxjit_status refuse(const mxjit_checkpoint *checkpoint, const mxjit_tensor *tensor,
                           const char *reason, const char *detail) {
    char shape[SHAPE_TEXT_BYTES];
    return MX_FAIL(MXJIT_BAD_FILE, "%s: tensor '%s' is %s [%s], but %s%s", checkpoint->folder,
                   tensor->name, tensor->dtype, spell_shape(tensor->shape, tensor->rank, shape),
                   reason, detail);
}

/* `shape` opens with the stack's extent, which counts only if there is a stack. */
static mxjit_status check_shape(const mxjit_checkpoint *checkpoint, const mxjit_tensor *tensor,
                                const int64_t *shape, int rank) {
    if (shape[0] == 0)
        shape++, rank--;
    if (tensor->rank == rank && memcmp(tensor->shape, shape, (size_t)rank * sizeof *shape) == 0)
        return MXJIT_OK;
    char text[SHAPE_TEXT_BYTES];
    return refuse(checkpoint, tensor, "the config and the codes call for the shape ",
                  spell_shape(shape, rank, text));
}

/* Codes are bytes, or else carry the name of their encoding. */
static mxjit_status check_encoding(const mxjit_checkpoint *checkpoint, const mxjit_tensor *tensor,
                                   const mx_encoding *encoding) {
    if (strcmp(tensor->dtype, "U8") == 0 || (strncmp(tensor->dtype, "F8_", 3) == 0 &&
                                             strcasecmp(tensor->dtype + 3, encoding->name) == 0))
        return MXJIT_OK;
    return refuse(checkpoint, tensor, "by the config it holds bytes of ", encoding->name);
}

bool mx_stored_is_plain(const mxjit_checkpoint *checkpoint, const char *name) {
    const mx_shards *shards = &checkpoint->shards;
    mxjit_tensor weight = {.size = sizeof weight};
    bool bare = mx_shards_contain(shards, name, ""); /* as stacks of experts are */
    if (mx_shards_contain(shards, name, plain.scales) ||
        mx_shards_find(shards, name, bare ? "" : plain.codes, &weight) != MXJIT_OK ||
        !float_type(&weight))
        return false;
    char shape[SHAPE_TEXT_BYTES];
    mx_set_error("'%s' is not quantized: it is %s [%s]", name, weight.dtype,
                 spell_shape(weight.shape, weight.rank, shape));
    return true;
}

static mxjit_status find_matrix(const mxjit_checkpoint *checkpoint, const char *name,
                                const suffixes *names, const mx_quantizer *weights, int64_t stack,
                                mx_stored *stored) {
    const mx_format *format = mx_format_of(weights->format);
    const mxjit_tensor *codes = &stored->codes;
    MX_TRY(mx_shards_find(&checkpoint->shards, name, names->codes, &stored->codes));
    MX_TRY(mx_shards_find(&checkpoint->shards, name, names->scales, &stored->scales));
    MX_TRY(check_encoding(checkpoint, codes, format->element));
    MX_TRY(check_encoding(checkpoint, &stored->scales, format->scale));
    int64_t block_bytes = weights->block * mx_format_bits(format) / 8;
    int64_t rows = codes->shape[stack > 0];
    int64_t blocks = stack ? codes->shape[2] : codes->shape[1] / block_bytes;
    if (codes->bytes == 0 || (!stack && (codes->rank != 2 || codes->shape[1] % block_bytes != 0)))
        return refuse(checkpoint, codes, "by the config its rows are whole blocks of ",
                      format->name);
    if (stack)
        MX_TRY(check_shape(checkpoint, codes, (int64_t[]){stack, rows, blocks, block_bytes}, 4));
    MX_TRY(check_shape(checkpoint, &stored->scales, (int64_t[]){stack, rows, blocks}, 3));
    stored->shape = (mx_shape){rows, blocks * weights->block,
                               mx_shards_contain(&checkpoint->shards, name, names->bias)};
    if (!stored->shape.bias)
        return MXJIT_OK;
    MX_TRY(mx_shards_find(&checkpoint->shards, name, names->bias, &stored->bias));
    stored->bias_type = float_type(&stored->bias);
    if (!stored->bias_type)
        return refuse(checkpoint, &stored->bias, "a bias must be ", "BF16, F16 or F32");
    return check_shape(checkpoint, &stored->bias, (int64_t[]){stack, rows}, 2);
}

static mxjit_status find_global_scale(const mxjit_checkpoint *checkpoint, const char *name,
                                      const char *suffix, float *multiplier) {
    mxjit_tensor tensor = {.size = sizeof tensor};
    MX_TRY(mx_shards_find(&checkpoint->shards, name, suffix, &tensor));
    if (float_type(&tensor) != MXJIT_F32 || tensor.bytes != sizeof(float))
        return refuse(checkpoint, &tensor, "a global scale must be ", "one F32");
    float value = *(const float *)tensor.data;
    *multiplier = checkpoint->schemes.method->divisors ? 1 / value : value;
    if (!(*multiplier > 0) || isinf(*multiplier))
        return MX_FAIL(MXJIT_BAD_FILE, "%s: tensor '%s' is %g, but must be positive and finite",
                       checkpoint->folder, tensor.name, value);
    return MXJIT_OK;
}

mxjit_status mx_stored_find(const mxjit_checkpoint *checkpoint, const char *name,
                            const mx_scheme *scheme, int64_t stack, mx_stored *stored) {
    const mx_shards *shards = &checkpoint->shards;
    const mx_method *method = checkpoint->schemes.method;
    const mxjit_tensor blank = {.size = sizeof blank};
    *stored = (mx_stored){
        .codes = blank, .scales = blank, .bias = blank, .global_scale = 1, .x_global_scale = 1};
    for (int i = 0; i < MX_COUNT(unheeded); i++)
        if (mx_shards_contain(shards, name, unheeded[i]))
            return MX_FAIL(MXJIT_UNSUPPORTED, "mxjit cannot apply tensor '%s%s'", name,
                           unheeded[i]);
    bool narrow = mxjit_type_bits(scheme->weights.format) < 8;
    const suffixes *names = stack ? &stacked : method->says_packed && narrow ? &packed : &plain;
    MX_TRY(find_matrix(checkpoint, name, names, &scheme->weights, stack, stored));
    if (mx_format_has_global_scale(mx_format_of(scheme->weights.format)))
        MX_TRY(find_global_scale(checkpoint, name, method->global_scale, &stored->global_scale));
    if (mx_format_has_global_scale(mx_format_of(scheme->acts.format)))
        MX_TRY(
            find_global_scale(checkpoint, name, method->x_global_scale, &stored->x_global_scale));
    return MXJIT_OK;
}
