/* The method: how any product is checked and timed. */
#include "cli/bench/measure.h"

#include <math.h>

#include "cli/common/console.h"

static int burst_calls(const bench_rig *rig, const bench_cell *cell) {
    double flops = 2.0 * (double)cell->m * (double)cell->n * (double)cell->k;
    return rig->settings->check_only ? rig->copies : mx_burst_calls(flops, rig->copies);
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
        cli_must(mx_burst_time(&(mx_burst){rig->device, rig->stream, graph, calls},
                               (int)rig->settings->replays, subject->hopeless, &microseconds));
    result.verdict = judge(rig, subject, result.note);
    BENCH_DRIVER(rig, destroy_graph, graph);
    if (result.verdict == BENCH_RIGHT)
        result.microseconds = microseconds;
    return result;
}
