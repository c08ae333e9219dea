/* Numbers and letters as the C locale has them, on this thread, whatever the host has chosen. */
#ifndef MX_RUNTIME_BASE_C_LOCALE_H
#define MX_RUNTIME_BASE_C_LOCALE_H

#include <locale.h>

/* Returns the host's locale, to go back to. This one is built in, so making it cannot fail. */
static inline locale_t mx_enter_c_locale(void) {
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static inline void mx_leave_c_locale(locale_t host) {
    freelocale(uselocale(host));
}

#endif
