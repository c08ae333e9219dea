#include "runtime/device/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "runtime/problem/text.h"

void mx_log(const mxjit_device *device, const char *format, ...) {
    if (!device->logs)
        return;
    va_list arguments;
    va_start(arguments, format);
    flockfile(stderr);
    (void)fputs("mxjit: ", stderr);
    (void)vfprintf(stderr, format, arguments);
    (void)fputc('\n', stderr);
    funlockfile(stderr);
    va_end(arguments);
}

static void log_steps(const mxjit_device *device, const mx_program *program,
                      const mx_steps *steps) {
    for (int i = 0; i < steps->count; i++) {
        const mx_kernel *kernel = &program->kernels[steps->kernels[i]];
        mx_log(device, "    from the %s: %s%s%s", mx_origin_names[kernel->origin], kernel->name,
               kernel->schedule[0] ? " " : "", kernel->schedule);
    }
}

void mx_log_program(const mxjit_device *device, const mxjit_problem *problem,
                    const mx_program *program) {
    static const char *const choosers[] = {
        [MX_BY_DEFAULT] = "the built-in schedule",
        [MX_BY_RECORD] = "a tuning record",
        [MX_BY_SCHEDULE] = "a user's schedule",
    };
    char line[MX_PROBLEM_LINE_BYTES];
    if (!device->logs || mx_problem_line(problem, line) != MXJIT_OK)
        return;
    flockfile(stderr);
    mx_log(device, "planned %s on %s", line, device->facts.target);
    if (program->repack.count > 0)
        mx_log(device, "  to repack the weights");
    log_steps(device, program, &program->repack);
    for (int i = 0; i < program->bucket_count; i++) {
        const mx_bucket *bucket = &program->buckets[i];
        mx_log(device, "  for M from %" PRId64 " to %" PRId64 ", as %s chose", bucket->min_m,
               bucket->max_m, choosers[bucket->chosen_by]);
        log_steps(device, program, &bucket->steps);
    }
    funlockfile(stderr);
}
