#include "runtime/workload/graph.h"

#include <math.h>
#include <unistd.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/clock.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"

enum {
    COLD_BYTES = 300 * 1000 * 1000,
    MAX_COPIES = 1024,
    COPY_ALIGNMENT = 1024,
    LIGHT_CALLS = 24, /* so many that launching the graph hardly counts */
    HEAVY_CALLS = 4,  /* so few that the power limit does not bite */
    TIRING_MICROSECONDS = 1000,
    USUAL_REPLAYS = 9,
};

static const double heavy_flops = 1e11;

int mx_cold_copies(size_t bytes, bool is_timed) {
    int64_t cold = is_timed && bytes > 0 ? mx_ceil_div(COLD_BYTES, (int64_t)bytes) : 0;
    return (int)mx_min(mx_max(cold, 2), MAX_COPIES);
}

mxjit_status mx_copies_make(mxjit_device *device, void *stream, const void *original, size_t bytes,
                            int count, mx_copies *copies) {
    *copies =
        (mx_copies){.stride = (size_t)mx_round_up((int64_t)bytes, COPY_ALIGNMENT), .count = count};
    MX_TRY(mxjit_alloc(device, (size_t)count * copies->stride, (void **)&copies->data));
    for (int i = 0; i < count; i++)
        MX_TRY(mxjit_copy(device, stream, mx_copy_for(copies, i), original, bytes));
    return mxjit_synchronize(device, stream);
}

int mx_graph_calls(double flops, int copies, bool is_timed) {
    if (!is_timed)
        return 2; /* the second overlaps the first, and inherits its workspace */
    /* Whole rounds, so that a replay does not start on the weights that the last one ended on. */
    return flops > heavy_flops ? HEAVY_CALLS : (int)mx_round_up(LIGHT_CALLS, copies);
}

static mxjit_status capture(const mx_graph *graph, void **captured) {
    MX_TRY(MX_DRIVER(graph->device, begin_capture, graph->stream));
    mxjit_status status = MXJIT_OK;
    for (int i = 0; status == MXJIT_OK && i < graph->calls; i++)
        status = graph->launch(graph->context, i);
    mxjit_status ended = MX_DRIVER(graph->device, end_capture, graph->stream, captured);
    return status == MXJIT_OK ? ended : status;
}

/* Rests for as long as it worked, if that was long. */
static mxjit_status time_replay(const mx_graph *graph, void *captured, double *microseconds) {
    MX_TRY(MX_DRIVER(graph->device, replay, graph->stream, captured, microseconds));
    if (*microseconds > TIRING_MICROSECONDS)
        usleep((useconds_t)fmin(*microseconds, 1e5));
    *microseconds /= graph->calls;
    return MXJIT_OK;
}

static mxjit_status time_replays(const mx_graph *graph, void *captured,
                                 const mxjit_workload_method *method, double *microseconds) {
    int64_t replays = method->replays ? mx_min(method->replays, MXJIT_MAX_REPLAYS) : USUAL_REPLAYS;
    double cutoff = method->hopeless > 0 ? method->hopeless : INFINITY;
    double times[MXJIT_MAX_REPLAYS];
    MX_TRY(time_replay(graph, captured, times)); /* the first replay also uploads the graph */
    int count = 0;
    double fastest = INFINITY;
    do {
        MX_TRY(time_replay(graph, captured, &times[count]));
        fastest = fmin(fastest, times[count++]);
    } while (count < replays && fastest <= cutoff);
    *microseconds = mx_median(times, count);
    return MXJIT_OK;
}

/* Poisoning comes after the timed replays, so a graph that works only the first time fails. */
static mxjit_status check_replay(const mx_graph *graph, void *captured) {
    MX_TRY(graph->poison(graph->context));
    MX_TRY(MX_DRIVER(graph->device, replay, graph->stream, captured, NULL));
    MX_TRY(mxjit_synchronize(graph->device, graph->stream));
    return graph->check(graph->context);
}

mxjit_status mx_graph_run(const mx_graph *graph, const mxjit_workload_method *method,
                          double *microseconds) {
    void *captured = NULL;
    double time = NAN;
    mxjit_status status = capture(graph, &captured);
    if (status == MXJIT_OK && microseconds)
        status = time_replays(graph, captured, method, &time);
    if (status == MXJIT_OK && graph->check)
        status = check_replay(graph, captured);
    if (status == MXJIT_OK && microseconds)
        *microseconds = time;
    if (captured)
        MX_DRIVER(graph->device, destroy_graph, captured);
    return status;
}

mxjit_status mx_method_read(const mxjit_workload_method *given, mxjit_workload_method *method) {
    *method = (mxjit_workload_method){0};
    if (given)
        MX_TRY(MX_SIZED_READ(mxjit_workload_method, given, method));
    if (method->replays < 0 || method->budget < 0 || !(method->hopeless >= 0 && method->skew >= 0))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "no number of the method may be negative");
    return MXJIT_OK;
}
