/* Subjects: a caller's own launches, timed as a workload's are. */
#include <math.h>

#include "runtime/base/clock.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/problem/fields.h"
#include "runtime/workload/graph.h"

typedef struct {
    mxjit_subject subject;
    mx_graph graph;
    mx_copies copies;
    double seconds; /* on the host */
} session;

static void end_session(session *s) {
    mxjit_free(s->graph.device, s->copies.data);
    if (s->graph.stream)
        MX_DRIVER(s->graph.device, destroy_stream, s->graph.stream);
}

#define SESSION(name) __attribute__((cleanup(end_session))) session name = {0}

static mxjit_status start_session(session *s, mxjit_device *device, const mxjit_subject *subject) {
    MX_TRY(mx_device_check_online(device));
    MX_TRY(MX_SIZED_READ(mxjit_subject, subject, &s->subject));
    if (!s->subject.launch)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the subject has no launch");
    s->graph = (mx_graph){.device = device, .context = s};
    return MX_DRIVER(device, create_stream, &s->graph.stream);
}

static mxjit_status launch(void *context, int call) {
    const session *s = context;
    return s->subject.launch(s->subject.context, s->graph.stream, mx_copy_for(&s->copies, call));
}

static mxjit_status poison(void *context) {
    const session *s = context;
    const mxjit_subject *subject = &s->subject;
    MX_TRY(mxjit_copy(s->graph.device, s->graph.stream, mx_copy_for(&s->copies, s->graph.calls - 1),
                      subject->operands, subject->bytes));
    if (subject->output_bytes == 0)
        return MXJIT_OK;
    return MX_DRIVER(s->graph.device, fill, s->graph.stream, subject->output, MX_POISON,
                     subject->output_bytes);
}

static mxjit_status check(void *context) {
    const session *s = context;
    return s->subject.check(s->subject.context, mx_copy_for(&s->copies, s->graph.calls - 1));
}

mxjit_status mxjit_subject_time(mxjit_device *device, const mxjit_subject *subject,
                                const mxjit_workload_method *method, double *microseconds) {
    SESSION(s);
    mxjit_workload_method how;
    MX_TRY(mx_method_read(method, &how));
    MX_TRY(start_session(&s, device, subject));
    if (!s.subject.check || !s.subject.operands || s.subject.bytes == 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the subject needs its operands and a check");
    int copies = mx_cold_copies(s.subject.touched_bytes ?: s.subject.bytes, microseconds);
    MX_TRY(mx_copies_make(device, s.graph.stream, s.subject.operands, s.subject.bytes, copies,
                          &s.copies));
    /* A library may load or allocate in its first call, which a capture would forbid. */
    MX_TRY(launch(&s, 0));
    MX_TRY(mxjit_synchronize(device, s.graph.stream));
    s.graph.calls = mx_graph_calls(s.subject.flops, copies, microseconds);
    s.graph.launch = launch;
    s.graph.poison = poison;
    s.graph.check = check;
    return mx_graph_run(&s.graph, &how, microseconds);
}

/* ---- The host's time ------------------------------------------------------------------------ */

static mxjit_status launch_all(void *context) {
    session *s = context;
    double start = mx_seconds();
    for (int i = 0; i < s->graph.calls; i++)
        MX_TRY(s->subject.launch(s->subject.context, s->graph.stream, s->subject.operands));
    s->seconds = mx_seconds() - start;
    return mxjit_synchronize(s->graph.device, s->graph.stream);
}

mxjit_status mxjit_subject_host_time(mxjit_device *device, const mxjit_subject *subject,
                                     int32_t calls, double *microseconds,
                                     double *driver_microseconds) {
    MX_TRY(mx_check_given("the place for the time", microseconds));
    MX_TRY(mx_check_given("the place for the driver's time", driver_microseconds));
    MX_TRY(mx_check_extent("the count of calls", calls, INT32_MAX));
    SESSION(s);
    MX_TRY(start_session(&s, device, subject));
    bool can_watch = device->driver->watch != NULL;
    double bare = NAN;
    /* The stream is new, so a whole batch warms up the driver's queue. */
    s.graph.calls = calls;
    MX_TRY(launch_all(&s));
    s.graph.calls = 1;
    if (can_watch)
        MX_TRY(MX_DRIVER(device, watch, launch_all, &s, calls, &bare));
    s.graph.calls = calls;
    MX_TRY(can_watch ? MX_DRIVER(device, watch, launch_all, &s, 0, &(double){0}) : launch_all(&s));
    *microseconds = 1e6 * s.seconds / calls;
    *driver_microseconds = 1e6 * bare / calls;
    return MXJIT_OK;
}
