#include "cli/common/output.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/common/console.h"
#include "runtime/base/arithmetic.h"

static _Noreturn void cannot_write(const char *name) {
    cli_fail("cannot write %s: %s", name, strerror(errno));
}

/* ---- Sparing inputs ---- */

static const char *text_of(const cli_group *group, const cli_option *option) {
    return *(const char **)((char *)group->settings + option->offset);
}

static bool is_same_node(const char *a, const char *b, mode_t kind) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && (first.st_mode & S_IFMT) == kind &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

bool cli_is_same_file(const char *a, const char *b) {
    if (access(a, F_OK) == 0)
        return is_same_node(a, b, S_IFREG);
    return strcmp(basename(strdupa(a)), basename(strdupa(b))) == 0 &&
           is_same_node(dirname(strdupa(a)), dirname(strdupa(b)), S_IFDIR);
}

static void spare(const char *output, const char *path, const char *name) {
    if (path && path != output && cli_is_same_file(path, output))
        cli_bad_usage("the output %s would overwrite the file given as %s", output, name);
}

/* The cache's folder holds tuning records, whether or not this command uses them. */
static void spare_cached_records(const cli_group *groups, const char *output) {
    mxjit_device_options options = {.size = sizeof options, .backend = MXJIT_BACKEND_OFFLINE};
    for (const cli_group *group = groups; group->title; group++)
        for (const cli_option *option = group->options; option->name; option++)
            if (strcmp(option->name, "--cache-dir") == 0)
                options.cache_dir = text_of(group, option);
    mxjit_device *device;
    mxjit_device_info info = {.size = sizeof info};
    if (mxjit_device_open(&options, &device) == MXJIT_OK &&
        mxjit_device_describe(device, &info) == MXJIT_OK)
        spare(output, info.records, "the tuning records");
    mxjit_device_close(device);
}

/* Hours of work should not end in finding that the folder is missing. Opening a pipe would end its
 * reader, so only files are tried. */
static void try_writing(const char *path) {
    struct stat about;
    if (stat(path, &about) == 0 && !S_ISREG(about.st_mode) && !S_ISDIR(about.st_mode))
        return;
    mx_draft draft;
    if (!mx_draft_open(&draft, path))
        cannot_write(path);
    mx_draft_discard(&draft);
}

void cli_claim_output(const cli_group *groups, const char *path) {
    static const char *const variables[] = {"MXJIT_RECORDS", "MXJIT_PACK", "MXJIT_MANIFEST"};
    if (!path)
        return;
    for (const cli_group *group = groups; group->title; group++)
        for (const cli_option *option = group->options; option->name; option++)
            if (strncmp(option->value ?: option->name, "FILE", strlen("FILE")) == 0)
                spare(path, text_of(group, option), option->name);
    for (int i = 0; i < MX_COUNT(variables); i++)
        spare(path, getenv(variables[i]), variables[i]);
    spare_cached_records(groups, path);
    try_writing(path);
}

/* ---- Writing ---- */

/* A sweep's workers share the open output, but only its opener may end it. */
static cli_output *pending;
static pid_t opener;

static void abandon_pending(void) {
    if (pending && getpid() == opener)
        cli_output_abandon(pending);
}

void cli_output_open(cli_output *output, const char *path) {
    *output = (cli_output){.file = stdout, .name = path ?: "standard output"};
    if (!path)
        return;
    if (!mx_draft_open(&output->draft, path))
        cannot_write(path);
    int descriptor = dup(output->draft.descriptor);
    output->file = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (!output->file) {
        mx_draft_discard(&output->draft);
        cannot_write(path);
    }
    pending = output;
    opener = getpid();
    cli_before_failing = abandon_pending;
}

void cli_output_flush(cli_output *output) {
    cli_flush(output->file, output->name);
}

void cli_output_commit(cli_output *output) {
    cli_output_flush(output);
    if (output->file == stdout)
        return;
    pending = NULL;
    fclose(output->file);
    if (!mx_draft_commit(&output->draft))
        cannot_write(output->name);
}

static bool has_rows(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file)
        return false;
    bool found = fscanf(file, "%*[^\n]\n%c", &(char){0}) == 1;
    fclose(file);
    return found;
}

void cli_output_abandon(cli_output *output) {
    if (output->file == stdout)
        return;
    pending = NULL;
    bool is_sound = !ferror(output->file);
    if (fclose(output->file) == 0 && is_sound && has_rows(output->draft.path))
        cli_note("%s is as it was; this run's rows are in %s", output->name, output->draft.path);
    else
        mx_draft_discard(&output->draft);
}

void cli_output_conclude(cli_output *output, bool useful) {
    if (useful || access(output->name, F_OK) != 0)
        cli_output_commit(output);
    else
        cli_output_abandon(output);
}
