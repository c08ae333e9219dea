#include "runtime/base/sized.h"

#include <string.h>

#include "runtime/base/status.h"

static mxjit_status read_size(const char *name, const void *theirs, size_t *size) {
    if (!theirs)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the pointer to the %s is null", name);
    memcpy(size, theirs, sizeof *size);
    if (*size <= sizeof *size || *size > MX_LARGEST_SIZE || *size % _Alignof(size_t) != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s.size is %zu; set it to sizeof(%s)", name, *size,
                       name);
    return MXJIT_OK;
}

mxjit_status mx_sized_read(const char *name, const void *theirs, void *ours, size_t size) {
    size_t given;
    MX_TRY(read_size(name, theirs, &given));
    for (size_t i = size; i < given; i++)
        if (((const char *)theirs)[i] != 0)
            return MX_FAIL(MXJIT_UNSUPPORTED,
                           "the %s sets a field at byte %zu, which mxjit %s does not know", name, i,
                           mxjit_version());
    size_t shared = given < size ? given : size;
    memcpy(ours, theirs, shared);
    memset((char *)ours + shared, 0, size - shared);
    memcpy(ours, &size, sizeof size);
    return MXJIT_OK;
}

mxjit_status mx_sized_write(const char *name, void *theirs, const void *ours, size_t size) {
    size_t given;
    MX_TRY(read_size(name, theirs, &given));
    size_t shared = given < size ? given : size;
    memcpy(theirs, ours, shared);
    memset((char *)theirs + shared, 0, given - shared);
    memcpy(theirs, &given, sizeof given);
    return MXJIT_OK;
}
