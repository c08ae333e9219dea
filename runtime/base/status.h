/* Failing with a status and a sentence. */
#ifndef MX_RUNTIME_BASE_STATUS_H
#define MX_RUNTIME_BASE_STATUS_H

#include "mxjit.h"

enum { MX_MESSAGE_BYTES = 2048 };

/* Sets what mxjit_last_error() returns. An argument may be that very string, to add context. */
__attribute__((format(printf, 1, 2))) void mx_set_error(const char *format, ...);

/* `return MX_FAIL(MXJIT_UNSUPPORTED, "K is %d", k);` A macro, so that analyzers see the status. */
#define MX_FAIL(status, ...) (mx_set_error(__VA_ARGS__), (status))

#define MX_OUT_OF_MEMORY() MX_FAIL(MXJIT_OUT_OF_MEMORY, "the host is out of memory")

#define MX_TRY(call)                                                                               \
    do {                                                                                           \
        mxjit_status tried = (call);                                                               \
        if (tried != MXJIT_OK)                                                                     \
            return tried;                                                                          \
    } while (0)

static inline mxjit_status mx_check_given(const char *name, const void *pointer) {
    return pointer ? MXJIT_OK : MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s is a null pointer", name);
}

#endif
