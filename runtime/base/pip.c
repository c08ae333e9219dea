#include "runtime/base/pip.h"

#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/arithmetic.h"

typedef struct {
    const char *name;
    char *path;
} search;

static int look_beside(struct dl_phdr_info *library, size_t size, void *context) {
    /* What shows the folder in a library's path, and how much of that is the folder's own name. */
    static const char *const marks[][2] = {{"/site-packages/", "/site-packages"},
                                           {"/dist-packages/", "/dist-packages"},
                                           {"/mxjit/prefix/", ""}};
    const search *s = context;
    (void)size;
    for (int i = 0; i < MX_COUNT(marks); i++) {
        const char *loaded = library->dlpi_name, *mark = strstr(loaded, marks[i][0]);
        if (mark &&
            snprintf(s->path, PATH_MAX, "%.*s%s/%s", (int)(mark - loaded), loaded, marks[i][1],
                     s->name) < PATH_MAX &&
            access(s->path, R_OK) == 0)
            return true;
    }
    return false;
}

bool mx_pip_find(const char *name, char path[PATH_MAX]) { // NOLINT(readability-non-const-parameter)
    return dl_iterate_phdr(look_beside, &(search){name, path});
}
