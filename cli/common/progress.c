/* A progress bar, and stopping in good order. */
#include "cli/common/progress.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

static volatile sig_atomic_t interrupted;

void cli_hide_progress(void) {
    if (isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);
}

void cli_show_progress(int64_t done, int64_t total, const char *note) {
    static const char full[] = "========================";
    struct winsize window;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0)
        return;
    int width = sizeof full - 1;
    char line[256];
    snprintf(line, sizeof line, "[%-*.*s] %" PRId64 "/%" PRId64 "  %s", width,
             (int)(total > 0 ? width * done / total : 0), full, done, total, note);
    fprintf(stderr, "\r%.*s\033[K", window.ws_col ? window.ws_col - 1 : 79, line);
}

static void note_interrupt(int number) {
    (void)number;
    interrupted = true;
}

void cli_catch_interrupts(void) {
    struct sigaction once = {.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);
}

bool cli_interrupted(void) {
    return interrupted;
}
