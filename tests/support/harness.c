/* What a running test can ask of the harness. */
#include "tests/support/harness.h"

#include <libgen.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    const test_case *test;
    int turn;
    const char *root;
    const char *scratch; /* made when first asked for */
    const char *skip_reason;
    jmp_buf skip;
    char **strings;
    size_t string_count;
} running;

const char *test_run(const test_case *test, int turn, const char *root) {
    while (running.string_count)
        free(running.strings[--running.string_count]);
    running.test = test;
    running.turn = turn;
    running.root = root;
    running.scratch = running.skip_reason = NULL;
    if (!setjmp(running.skip))
        test->body(turn);
    return running.skip_reason;
}

void test_skip(const char *reason) {
    running.skip_reason = test_format("%s", reason);
    longjmp(running.skip, 1);
}

uint64_t test_seed(void) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325); /* FNV-1a */
    const char *text = test_format("%llu %d %s", (unsigned long long)test_options.seed,
                                   running.turn, running.test->name);
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    return hash;
}

static char *keep(char *string) {
    char **strings = (char **)reallocarray((void *)running.strings, running.string_count + 1,
                                           sizeof *running.strings);
    if (!strings || !string)
        abort();
    running.strings = strings;
    return strings[running.string_count++] = string;
}

__attribute__((format(printf, 1, 0))) static char *format_list(const char *format, va_list list) {
    char *string;
    return keep(vasprintf(&string, format, list) < 0 ? NULL : string);
}

char *test_format(const char *format, ...) {
    va_list list;
    va_start(list, format);
    char *string = format_list(format, list);
    va_end(list);
    return string;
}

static const char *join(const char *folder, const char *name) {
    return *name ? test_format("%s/%s", folder, name) : folder;
}

const char *test_vector_path(const char *name) {
    if (!test_options.vectors)
        test_skip("needs --vectors");
    return join(test_options.vectors, name);
}

const char *test_model_path(void) {
    if (!test_options.model)
        test_skip("needs --model");
    return test_options.model;
}

const char *test_scratch_path(const char *name) {
    if (!running.scratch)
        running.scratch = mkdtemp(test_format("%s/scratch-XXXXXX", running.root));
    ck_assert_msg(running.scratch, "cannot make a folder in %s", running.root);
    return join(running.scratch, name);
}

const char *test_program_path(const char *name) {
    return join(dirname(keep(realpath("/proc/self/exe", NULL))), name);
}

int test_shell(const char **output, const char *format, ...) {
    va_list list;
    va_start(list, format);
    const char *command = format_list(format, list);
    va_end(list);

    char *text;
    size_t size;
    FILE *copy = open_memstream(&text, &size);
    FILE *pipe = popen(command, "r");
    ck_assert_msg(copy && pipe, "cannot run %s", command);
    for (int byte; (byte = getc(pipe)) != EOF;)
        (void)putc(byte, copy);
    int status = pclose(pipe);
    ck_assert_int_eq(fclose(copy), 0);
    keep(text);
    if (output)
        *output = text;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void test_assert_contains(const char *text, const char *part, const char *file, int line) {
    if (!text || !strstr(text, part))
        _ck_assert_failed(file, line, "Text is missing", "no \"%s\" in \"%.2000s\"", part,
                          text ? text : "(null)");
}
