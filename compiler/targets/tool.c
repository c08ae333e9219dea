#include "compiler/targets/tool.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/status.h"

/* Files in memory, by the descriptor that the tool gets them as. */
enum { INPUT, OUTPUT, LOG, FILES };
enum { INPUT_DESCRIPTOR = 0, OUTPUT_DESCRIPTOR = 3 };

static bool is_in(const char *folder, size_t length, const char *below, const char *name,
                  char path[MX_PATH_BYTES]) {
    int needed = snprintf(path, MX_PATH_BYTES, "%.*s%s/%s", (int)length, folder, below, name);
    return length > 0 && needed < MX_PATH_BYTES && access(path, X_OK) == 0;
}

bool mx_tool_find(const char *name, const char *variable, const char *usual_toolkit,
                  char path[MX_PATH_BYTES]) {
    const char *toolkit = getenv(variable);
    toolkit = toolkit ? toolkit : usual_toolkit;
    if (is_in(toolkit, strlen(toolkit), "/bin", name, path))
        return true;
    for (const char *folder = getenv("PATH"); folder;) {
        if (is_in(folder, strcspn(folder, ":"), "", name, path))
            return true;
        const char *colon = strchr(folder, ':');
        folder = colon ? colon + 1 : NULL;
    }
    return false;
}

/* Above the tool's own descriptors, or handing one file over could overwrite the next. */
static int create_file(void) {
    int lowest = memfd_create("mxjit", MFD_CLOEXEC);
    if (lowest < 0)
        return lowest;
    int file = fcntl(lowest, F_DUPFD_CLOEXEC, OUTPUT_DESCRIPTOR + 1);
    close(lowest);
    return file;
}

static int spawn(const char *tool, const char *option, const int files[FILES], pid_t *child) {
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    const int moves[][2] = {{files[INPUT], INPUT_DESCRIPTOR},
                            {files[LOG], STDOUT_FILENO},
                            {files[LOG], STDERR_FILENO},
                            {files[OUTPUT], OUTPUT_DESCRIPTOR}};
    for (size_t i = 0; i < sizeof moves / sizeof moves[0] && !error; i++)
        error = posix_spawn_file_actions_adddup2(&actions, moves[i][0], moves[i][1]);
    const char *arguments[] = {tool, option, "/proc/self/fd/0", "-o", "/proc/self/fd/3", NULL};
    if (!error)
        error = posix_spawn(child, tool, &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static mxjit_status read_back(const char *tool, int file, mx_bytes *output) {
    off_t size = lseek(file, 0, SEEK_END);
    void *data = size > 0 ? malloc((size_t)size) : NULL;
    if (!data || pread(file, data, (size_t)size, 0) != size) {
        free(data);
        return MX_FAIL(MXJIT_COMPILE_FAILED, "the output of %s cannot be read", tool);
    }
    *output = (mx_bytes){data, (size_t)size};
    return MXJIT_OK;
}

static mxjit_status run_on(const char *tool, const char *option, const int files[FILES],
                           mx_bytes *output) {
    pid_t child = 0;
    int error = spawn(tool, option, files, &child);
    if (error)
        return MX_FAIL(MXJIT_COMPILE_FAILED, "%s cannot be run: %s", tool, strerror(error));
    /* A host that ignores SIGCHLD hides the exit status, and then the output has to tell. */
    int exit_status = 0;
    while (waitpid(child, &exit_status, 0) < 0 && errno == EINTR) {
    }
    if (exit_status == 0 && lseek(files[OUTPUT], 0, SEEK_END) > 0)
        return read_back(tool, files[OUTPUT], output);
    char log[MX_MESSAGE_BYTES / 2] = "";
    if (pread(files[LOG], log, sizeof log - 1, 0) < 0)
        log[0] = '\0';
    return MX_FAIL(MXJIT_COMPILE_FAILED, "%s failed: %s", tool, log);
}

mxjit_status mx_tool_run(const char *tool, const char *option, const void *input, size_t size,
                         mx_bytes *output) {
    int files[FILES];
    bool ready = true;
    for (int i = 0; i < FILES; i++) {
        files[i] = create_file();
        ready = ready && files[i] >= 0;
    }
    ready = ready && pwrite(files[INPUT], input, size, 0) == (ssize_t)size;
    mxjit_status status = ready ? run_on(tool, option, files, output)
                                : MX_FAIL(MXJIT_COMPILE_FAILED, "%s cannot be given its input: %s",
                                          tool, strerror(errno));
    for (int i = 0; i < FILES; i++)
        if (files[i] >= 0)
            close(files[i]);
    return status;
}
