#include "runtime/base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[MX_MESSAGE_BYTES];

void mx_set_error(const char *format, ...) {
    char message[MX_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(last_error, message, strlen(message) + 1);
}

const char *mxjit_last_error(void) {
    return last_error;
}

const char *mxjit_version(void) {
    return MXJIT_VERSION;
}
