#include "runtime/store/manifest_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/status.h"
#include "runtime/problem/groups.h"
#include "runtime/problem/text.h"

enum { LARGEST_FILE = 64 << 20 };

static mxjit_status cannot_write(const char *path) {
    return MX_FAIL(MXJIT_BAD_FILE, "cannot write the manifest %s: %s", path, strerror(errno));
}

static bool is_plain_line(const char *line, size_t length) {
    size_t indent = strspn(line, " \t\r");
    if (indent >= length || strncmp(line + indent, "-- ", 3) == 0)
        return true;
    length -= line[length - 1] == '\r';
    for (int op = 0; mx_traits_of((mxjit_op)op); op++) {
        const char *name = mx_traits_of((mxjit_op)op)->name;
        if (strncmp(line, name, strlen(name)) == 0 && strncmp(line + strlen(name), " { ", 3) == 0)
            return line[length - 1] == '}';
    }
    return false;
}

static bool is_plain(const char *text) {
    for (size_t length; *text; text += length + (text[length] != '\0')) {
        length = strcspn(text, "\n");
        if (!is_plain_line(text, length))
            return false;
    }
    return true;
}

static mxjit_status check_contents(const char *path, int descriptor, size_t bytes,
                                   mx_manifest_checker *check_script) {
    /* A script that ends in `return` takes no further statement. */
    static const char statement[] = "\ndo end";
    char *text = calloc(bytes + sizeof statement, 1);
    if (!text)
        return MX_OUT_OF_MEMORY();
    mxjit_status status = MXJIT_OK;
    if (!mx_read_all(descriptor, text, bytes)) {
        status = MX_FAIL(MXJIT_BAD_FILE, "%s", strerror(errno));
    } else if (strlen(text) != bytes) {
        status = MX_FAIL(MXJIT_BAD_FILE, "it is not text");
    } else if (!is_plain(text)) {
        memcpy(text + bytes, statement, sizeof statement);
        status = check_script ? check_script(text, path)
                              : MX_FAIL(MXJIT_BAD_FILE, "libmxjit_rt has no Lua, so it knows only "
                                                        "manifests with a problem on each line");
    }
    free(text);
    return status == MXJIT_OK ? status
                              : MX_FAIL(MXJIT_BAD_FILE, "%s is no manifest to add problems to: %s",
                                        path, mxjit_last_error());
}

static mxjit_status check_file(const char *path, int descriptor,
                               mx_manifest_checker *check_script) {
    struct stat about;
    /* Another process may be in the middle of its line. */
    (void)flock(descriptor, LOCK_SH);
    int failed = fstat(descriptor, &about);
    (void)flock(descriptor, LOCK_UN);
    if (failed)
        return cannot_write(path);
    if (!S_ISREG(about.st_mode) || about.st_size > LARGEST_FILE)
        return MX_FAIL(MXJIT_BAD_FILE, "the manifest %s must be a plain file of at most %d MiB",
                       path, LARGEST_FILE >> 20);
    return check_contents(path, descriptor, (size_t)about.st_size, check_script);
}

mxjit_status mx_manifest_start(const char *path, mx_manifest_checker *check_script, char **found) {
    int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, MX_FILE_MODE);
    if (descriptor < 0)
        return cannot_write(path);
    mxjit_status status = check_file(path, descriptor, check_script);
    close(descriptor);
    MX_TRY(status);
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

/* A full disk must not leave half a line, which would spoil the whole manifest. */
static bool append(int descriptor, const char *before, const char *line) {
    off_t end = lseek(descriptor, 0, SEEK_END);
    if (mx_write_all(descriptor, before, strlen(before)) &&
        mx_write_all(descriptor, line, strlen(line)))
        return true;
    int cause = errno;
    errno = ftruncate(descriptor, end) == 0 ? cause : errno;
    return false;
}

/* Where the file system has no locks, two processes may both add it, which does no harm. */
static bool add_once(FILE *file, const char *line) {
    char *known = NULL;
    size_t capacity = 0;
    bool found = false;
    bool ended = true;
    (void)flock(fileno(file), LOCK_EX);
    for (ssize_t length; !found && (length = getline(&known, &capacity, file)) > 0;) {
        found = strcmp(known, line) == 0;
        ended = known[length - 1] == '\n';
    }
    free(known);
    bool is_there = found || append(fileno(file), ended ? "" : "\n", line);
    (void)flock(fileno(file), LOCK_UN); /* a child that was forked meanwhile shares the lock */
    return is_there;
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
