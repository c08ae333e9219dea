/* The method: how any product is checked and timed. */
#include "bench/measure.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "cli/console.h"
#include "runtime/arithmetic.h"

enum {
    LONG_BURST = 24, /* calls, so that launching the graph hardly counts */
    SHORT_BURST = 4, /* heavy calls, so that the power limit does not bite */
    TIRING_MICROSECONDS = 1000,
};

static const double heavy_flops = 1e11;

static int rising(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double bench_median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, rising);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

double bench_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int burst_calls(const bench_rig *rig, const bench_cell *cell) {
    if (rig->settings->check_only)
        return rig->copies;
    if (2.0 * (double)cell->m * (double)cell->n * (double)cell->k > heavy_flops)
        return SHORT_BURST;
    /* Whole rounds, so that a replay does not start on the weights that the last one ended on. */
    return (int)mx_round_up(LONG_BURST, rig->copies);
}

/* All ones is a NaN. */
static void poison(bench_rig *rig, const bench_cell *cell) {
    size_t y_bytes = cli_bytes(MXJIT_BF16, cell->m * cell->n);
    cli_must(BENCH_DRIVER(rig, fill, rig->stream, rig->y.data, 0xFF, y_bytes));
    if (rig->workspace.bytes > 0)
        cli_must(
            BENCH_DRIVER(rig, fill, rig->stream, rig->workspace.data, 0xFF, rig->workspace.bytes));
}

static bench_verdict judge(bench_rig *rig, const bench_subject *subject, char *note) {
    cli_must(mxjit_synchronize(rig->device, rig->stream));
    return subject->verify(subject->self, note) ? BENCH_RIGHT : BENCH_WRONG;
}

static bool capture(bench_rig *rig, const bench_subject *subject, int calls, void **graph,
                    char *note) {
    cli_must(BENCH_DRIVER(rig, begin_capture, rig->stream));
    bool launched = true;
    for (int call = 0; launched && call < calls; call++)
        launched = subject->launch(subject->self, call, note);
    mxjit_status status = BENCH_DRIVER(rig, end_capture, rig->stream, graph);
    if (launched && status != MXJIT_OK)
        snprintf(note, BENCH_NOTE_BYTES, "%s", mxjit_last_error());
    if (!launched && status == MXJIT_OK)
        BENCH_DRIVER(rig, destroy_graph, *graph);
    return launched && status == MXJIT_OK;
}

/* Rests for as long as it worked, if that was long. */
static double time_burst(bench_rig *rig, void *graph) {
    double microseconds;
    cli_must(BENCH_DRIVER(rig, replay, rig->stream, graph, &microseconds));
    if (microseconds > TIRING_MICROSECONDS)
        usleep((useconds_t)fmin(microseconds, 1e5));
    return microseconds;
}

static double time_call(bench_rig *rig, void *graph, int calls, double hopeless) {
    time_burst(rig, graph); /* the first replay also uploads the graph */
    double *times = cli_allocate((size_t)rig->settings->replays, sizeof *times);
    int count = 0;
    double fastest = INFINITY;
    do {
        times[count] = time_burst(rig, graph) / calls;
        fastest = fmin(fastest, times[count++]);
    } while (count < rig->settings->replays && !(hopeless > 0 && fastest > hopeless));
    double median = bench_median(times, count);
    free(times);
    return median;
}

bench_result bench_measure(bench_rig *rig, const bench_subject *subject) {
    bench_result result = {.verdict = BENCH_REFUSED, .microseconds = NAN};
    poison(rig, subject->cell);
    if (!subject->launch(subject->self, 0, result.note))
        return result;
    result.verdict = judge(rig, subject, result.note);
    if (result.verdict != BENCH_RIGHT)
        return result;

    int calls = burst_calls(rig, subject->cell);
    void *graph;
    if (!capture(rig, subject, calls, &graph, result.note)) {
        result.verdict = BENCH_REFUSED;
        return result;
    }
    poison(rig, subject->cell);
    double microseconds = NAN;
    if (rig->settings->check_only)
        cli_must(BENCH_DRIVER(rig, replay, rig->stream, graph, NULL));
    else
        microseconds = time_call(rig, graph, calls, subject->hopeless);
    result.verdict = judge(rig, subject, result.note);
    BENCH_DRIVER(rig, destroy_graph, graph);
    if (result.verdict == BENCH_RIGHT)
        result.microseconds = microseconds;
    return result;
}
