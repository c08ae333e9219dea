/* Taking tensors from a user's file. */
#include "cli/common/tensors.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "runtime/base/arithmetic.h"

enum { TEXT_BYTES = 256, MAX_NOTES = 4 };

static const char *const float_dtypes[] = {
    [MXJIT_F32] = "F32", [MXJIT_BF16] = "BF16", [MXJIT_F16] = "F16"};

static bool is_listed(const char *name, const char *const *list) {
    while (*list && strcmp(*list, name) != 0)
        list++;
    return *list != NULL;
}

mxjit_tensor cli_take_tensor(const cli_input *input, const char *name, const char *const *dtypes) {
    mxjit_tensor tensor = {.size = sizeof tensor};
    cli_must(mxjit_safetensors_find(input->file, name, &tensor));
    char list[TEXT_BYTES] = "";
    for (int i = 0, used = 0; dtypes[i]; i++) {
        if (strcmp(tensor.dtype, dtypes[i]) == 0)
            return tensor;
        used += snprintf(list + used, sizeof list - (size_t)used, i ? " or %s" : "%s", dtypes[i]);
    }
    cli_refuse_tensor(input, &tensor, "its dtype must be %s", list);
}

const float *cli_take_x_global_scale(const cli_input *input) {
    if (!mxjit_safetensors_contains(input->file, "x_global_scale"))
        return NULL;
    mxjit_tensor tensor = cli_take_tensor(input, "x_global_scale", CLI_LIST("F32"));
    const float *scale = tensor.data;
    if (tensor.bytes != sizeof *scale || !isnormal(*scale) || *scale < 0)
        cli_refuse_tensor(input, &tensor, "it must be one positive, normal number");
    return scale;
}

mxjit_tensor cli_take_ids(const cli_input *input) {
    mxjit_tensor ids = cli_take_tensor(input, "topk_ids", CLI_LIST("I32"));
    if (ids.rank != 2 || ids.shape[1] < 1 || ids.shape[1] > INT32_MAX)
        cli_refuse_tensor(input, &ids, "its shape must be [M, top k]");
    return ids;
}

cli_shape cli_spell_shape(const int64_t *shape, int64_t rank) {
    cli_shape spelt = {""};
    for (int i = 0, used = 0; i < rank; i++)
        used += snprintf(spelt.text + used, sizeof spelt.text - (size_t)used, "%s%" PRId64,
                         i ? ", " : "", shape[i]);
    return spelt;
}

void cli_refuse_tensor(const cli_input *input, const mxjit_tensor *tensor, const char *format,
                       ...) {
    char reason[TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    cli_fail("%s: tensor '%s' is %s [%s], but %s", input->path, tensor->name, tensor->dtype,
             cli_spell_shape(tensor->shape, tensor->rank).text, reason);
}

/* In case, or after the first letter by one letter or one swap. */
static bool differs_by_a_slip(const char *a, const char *b) {
    if (tolower((unsigned char)*a) != tolower((unsigned char)*b))
        return false;
    for (; *a && tolower((unsigned char)*a) == tolower((unsigned char)*b); a++)
        b++;
    if (!*a || !*b)
        return strlen(a) + strlen(b) <= 1;
    return !strcasecmp(a + 1, b + 1) || !strcasecmp(a + 1, b) || !strcasecmp(a, b + 1) ||
           (a[0] == b[1] && a[1] == b[0] && !strcasecmp(a + 2, b + 2));
}

void cli_note_unused(const cli_input *input, const char *const *used) {
    size_t unused = 0;
    for (size_t i = 0; i < mxjit_safetensors_count(input->file); i++) {
        const char *name = mxjit_safetensors_name(input->file, i);
        if (is_listed(name, used))
            continue;
        for (const char *const *meant = used; *meant; meant++)
            if (differs_by_a_slip(name, *meant) && !mxjit_safetensors_contains(input->file, *meant))
                cli_fail("%s: tensor '%s' looks like a misspelt '%s'; rename or remove it",
                         input->path, name, *meant);
        if (unused++ < MAX_NOTES)
            cli_note("%s: tensor '%s' is not used", input->path, name);
    }
    if (unused > MAX_NOTES)
        cli_note("%s: nor are %zu more", input->path, unused - MAX_NOTES);
}

mxjit_type cli_type_of(const mxjit_tensor *tensor) {
    for (int type = 0; type < MX_COUNT(float_dtypes); type++)
        if (float_dtypes[type] && strcmp(float_dtypes[type], tensor->dtype) == 0)
            return (mxjit_type)type;
    return MXJIT_NONE;
}

const char *cli_dtype_of(mxjit_type type) {
    return float_dtypes[type];
}
