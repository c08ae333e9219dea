/* Finding the functions of a vendor's library. */
#ifndef MX_RUNTIME_BASE_SYMBOLS_H
#define MX_RUNTIME_BASE_SYMBOLS_H

#include <dlfcn.h>

/* Notes the name of one that is missing, so that a caller can look for all and then check once. */
static inline void *mx_find_symbol(void *library, const char *symbol, const char **missing) {
    void *function = dlsym(library, symbol);
    if (!function)
        *missing = symbol;
    return function;
}

#endif
