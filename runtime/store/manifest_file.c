#include "runtime/store/manifest_file.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/status.h"
#include "runtime/problem/text.h"

static mxjit_status cannot_write(const char *path) {
    return MX_FAIL(MXJIT_BAD_FILE, "cannot write the manifest %s: %s", path, strerror(errno));
}

mxjit_status mx_manifest_start(const char *path, char **found) {
    FILE *file = fopen(path, "a+e");
    struct stat about;
    if (!file || fclose(file) != 0 || stat(path, &about) != 0)
        return cannot_write(path);
    if (!S_ISREG(about.st_mode))
        return MX_FAIL(MXJIT_BAD_FILE, "the manifest %s must be a plain file", path);
    *found = realpath(path, NULL);
    return *found ? MXJIT_OK : cannot_write(path);
}

/* Byte for byte, since a pack knows a schedule by its digest; and on one line. */
static void quote(FILE *out, const char *text) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c == '\n')
            (void)fputs("\\n", out);
        else
            (void)fprintf(out, *c < ' ' || *c == '"' || *c == '\\' ? "\\%03d" : "%c", *c);
    }
}

static mxjit_status compose(const mxjit_problem *problem, const char *schedule, char **line) {
    char text[MX_PROBLEM_LINE_BYTES];
    MX_TRY(mx_problem_line(problem, text));
    size_t size;
    FILE *out = open_memstream(line, &size);
    if (!out)
        return MX_OUT_OF_MEMORY();
    (void)fprintf(out, "%.*s", (int)(strlen(text) - strlen(" }")), text);
    if (schedule) {
        (void)fputs(", schedule = \"", out);
        quote(out, schedule);
        (void)fputc('"', out);
    }
    (void)fputs(" }\n", out);
    return fclose(out) == 0 ? MXJIT_OK : MX_OUT_OF_MEMORY();
}

/* One write keeps the line whole. Two processes may both add it, which does no harm. */
static bool add_once(FILE *file, const char *line) {
    char *known = NULL;
    size_t capacity = 0;
    bool found = false;
    bool ended = true;
    for (ssize_t length; !found && (length = getline(&known, &capacity, file)) > 0;) {
        found = strcmp(known, line) == 0;
        ended = known[length - 1] == '\n';
    }
    free(known);
    return found || ((ended || write(fileno(file), "\n", 1) == 1) &&
                     write(fileno(file), line, strlen(line)) == (ssize_t)strlen(line));
}

mxjit_status mx_manifest_note(const char *path, const mxjit_problem *problem,
                              const char *schedule) {
    char *line = NULL;
    mxjit_status status = compose(problem, schedule, &line);
    FILE *file = status == MXJIT_OK ? fopen(path, "a+e") : NULL;
    if (status == MXJIT_OK && (!file || !add_once(file, line)))
        status = cannot_write(path);
    if (file)
        (void)fclose(file);
    free(line);
    return status;
}
