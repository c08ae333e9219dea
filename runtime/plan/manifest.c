#include "runtime/plan/manifest.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/plan/request.h"

mxjit_status mxjit_manifest_create(mxjit_manifest **manifest) {
    MX_TRY(mx_check_given("the place for the manifest", manifest));
    *manifest = calloc(1, sizeof **manifest);
    return *manifest ? MXJIT_OK : MX_OUT_OF_MEMORY();
}

static void free_item(mx_manifest_item *item) {
    free(item->schedule);
    free(item->schedule_name);
}

void mxjit_manifest_destroy(mxjit_manifest *manifest) {
    if (!manifest)
        return;
    for (int i = 0; i < manifest->count; i++)
        free_item(&manifest->items[i]);
    free(manifest->items);
    free(manifest);
}

static bool touches(const mx_manifest_item *a, const mx_manifest_item *b) {
    return a->problem.min_m <= b->problem.max_m + 1 && b->problem.min_m <= a->problem.max_m + 1 &&
           memcmp(&a->key.schedule, &b->key.schedule, sizeof(mx_key)) == 0 &&
           strcmp(a->key.problem, b->key.problem) == 0;
}

/* There is room for the item. */
static void join(mxjit_manifest *manifest, mx_manifest_item item) {
    int kept = 0;
    for (int i = 0; i < manifest->count; i++) {
        mx_manifest_item *old = &manifest->items[i];
        if (touches(old, &item)) {
            item.problem.min_m = mx_min(item.problem.min_m, old->problem.min_m);
            item.problem.max_m = mx_max(item.problem.max_m, old->problem.max_m);
            free_item(old);
        } else {
            manifest->items[kept++] = *old;
        }
    }
    manifest->items[kept] = item;
    manifest->count = kept + 1;
}

mxjit_status mxjit_manifest_add(mxjit_manifest *manifest, const mxjit_problem *problem,
                                const mxjit_plan_options *options) {
    MX_TRY(mx_check_given("the manifest", manifest));
    mx_manifest_item item = {0};
    mx_request request;
    MX_TRY(mx_request_read(NULL, problem, options, &item.problem, &request));
    MX_TRY(mx_pack_key_of(&request, "", MX_LOADS_NATIVE, &item.key));
    if (manifest->count == MX_MAX_PACK_ENTRIES)
        return MX_FAIL(MXJIT_UNSUPPORTED, "a manifest holds at most %d problems", manifest->count);
    mx_manifest_item *items =
        reallocarray(manifest->items, (size_t)manifest->count + 1, sizeof *items);
    if (items)
        manifest->items = items;
    item.schedule = request.schedule ? strdup(request.schedule) : NULL;
    item.schedule_name = strdup(request.schedule_name);
    if (!items || !item.schedule_name || (request.schedule && !item.schedule)) {
        free_item(&item);
        return MX_OUT_OF_MEMORY();
    }
    join(manifest, item);
    return MXJIT_OK;
}

mxjit_status mxjit_manifest_add_script(mxjit_manifest *manifest, const char *source,
                                       const char *name, const mxjit_plan_options *options) {
    MX_TRY(mx_check_given("the manifest", manifest));
    MX_TRY(mx_check_given("the script", source));
    if (!mx_linked_jit)
        return MX_FAIL(MXJIT_UNSUPPORTED, "Lua is in libmxjit, and not in libmxjit_rt");
    return mx_linked_jit->read_manifest(source, name ? name : "manifest", options, manifest);
}

/* ---- Noting a live process's problems ------------------------------------------------------- */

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

static mxjit_status compose(const mx_request *request, char **line) {
    char problem[MX_PROBLEM_LINE_BYTES];
    MX_TRY(mx_problem_line(request->problem, problem));
    size_t size;
    FILE *out = open_memstream(line, &size);
    if (!out)
        return MX_OUT_OF_MEMORY();
    (void)fprintf(out, "%.*s", (int)(strlen(problem) - strlen(" }")), problem);
    if (request->schedule) {
        (void)fputs(", schedule = \"", out);
        quote(out, request->schedule);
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

mxjit_status mx_manifest_note(const char *path, const mx_request *request) {
    char *line = NULL;
    mxjit_status status = compose(request, &line);
    FILE *file = status == MXJIT_OK ? fopen(path, "a+e") : NULL;
    if (status == MXJIT_OK && (!file || !add_once(file, line)))
        status = cannot_write(path);
    if (file)
        (void)fclose(file);
    free(line);
    return status;
}
