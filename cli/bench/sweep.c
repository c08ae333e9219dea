/* Sweeps: checking and timing many configurations, for tuning.
 *
 * A kernel that faults or hangs ruins its process's GPU context. So a worker process does the work,
 * and if it dies the line that it was on is blamed, and a new worker takes up the rest. */
#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/bench/measure.h"
#include "cli/bench/sweep_lines.h"
#include "cli/common/console.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/clock.h"
#include "runtime/base/parallel.h"

/* A line that is this much slower than the best of its point so far gets only one timed replay. */
static const double cutoff_factor = 1.5;

typedef struct {
    const bench_lines *sweep;
    bench_session session;
    mxjit_plan **plans; /* for each line */
    bench_point point;
    double fastest[BENCH_NO_PDL + 1]; /* in that point, or 0 */
} worker;

static void plan_line(void *context, int64_t index) {
    worker *self = context;
    bench_line *line = &self->sweep->lines[index];
    if (line->state >= BENCH_LINE_OK || self->plans[index])
        return;
    line->state = BENCH_LINE_PLANNING;
    const char *table = strcmp(line->table, "default") == 0 ? NULL : line->table;
    mxjit_status status =
        bench_plan(self->session.device, &line->point, table, &self->plans[index]);
    bool illegal = status == MXJIT_BAD_SCHEDULE || status == MXJIT_UNSUPPORTED ||
                   status == MXJIT_INVALID_ARGUMENT;
    if (status == MXJIT_OK)
        line->state = BENCH_LINE_WAITING;
    else
        bench_settle(self->sweep, line, illegal ? BENCH_LINE_ILLEGAL : BENCH_LINE_FAILED,
                     mxjit_last_error());
}

static void plan_lines(worker *self) {
    const bench_lines *sweep = self->sweep;
    double start = mx_seconds();
    for (int i = 0; i < sweep->count; i++)
        if (sweep->lines[i].state == BENCH_LINE_SUSPECT)
            plan_line(self, i); /* alone, so that another crash has one culprit */
    mx_parallel_for(sweep->count, MX_COMPILE_NANOSECONDS, plan_line, self);
    int planned = 0;
    for (int i = 0; i < sweep->count; i++)
        planned += self->plans[i] != NULL;
    mxjit_device_info device = cli_describe_device(self->session.device);
    cli_note("planned %d lines for %s in %.1f s, compiling %" PRId64 " kernels", planned,
             device.name, mx_seconds() - start, device.compiled);
}

/* Among the planned lines from this one on that share its weights. They are sorted by M. */
static int64_t largest_m(const worker *self, int first) {
    const bench_line *lines = self->sweep->lines;
    int64_t m = 0;
    for (int i = first;
         i < self->sweep->count && bench_same_weights(&lines[i].point, &lines[first].point); i++)
        m = self->plans[i] ? lines[i].point.m : m;
    return m;
}

static void run_line(worker *self, int index) {
    bench_line *line = &self->sweep->lines[index];
    const mxjit_plan *plan = self->plans[index];
    const bench_settings *settings = self->session.settings;
    if (bench_compare_points(&self->point, &line->point) != 0)
        memset(self->fastest, 0, sizeof self->fastest);
    self->point = line->point;
    line->state = BENCH_LINE_RUNNING;
    if (!bench_same_weights(&self->session.loaded, &line->point))
        bench_load(&self->session, &line->point, largest_m(self, index), plan);
    alarm((unsigned)mx_min(settings->timeout, INT32_MAX));
    bench_result result = {.verdict = BENCH_RIGHT};
    for (bench_variant variant = BENCH_MXJIT; variant <= BENCH_NO_PDL; variant++) {
        if (!settings->variants[variant] || result.verdict != BENCH_RIGHT)
            continue;
        double *fastest = &self->fastest[variant];
        result =
            bench_measure(&self->session, &line->point, plan, variant, cutoff_factor * *fastest);
        line->microseconds[variant] = result.microseconds;
        if (result.microseconds > 0 && (*fastest == 0 || result.microseconds < *fastest))
            *fastest = result.microseconds;
    }
    alarm(0);
    static const bench_line_state states[] = {[BENCH_RIGHT] = BENCH_LINE_OK,
                                              [BENCH_WRONG] = BENCH_LINE_WRONG,
                                              [BENCH_REFUSED] = BENCH_LINE_FAILED};
    bench_settle(self->sweep, line, states[result.verdict], result.note);
}

static _Noreturn void work(const bench_settings *settings, const bench_lines *sweep) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGALRM, SIG_DFL);
    setenv("CUDA_CACHE_DISABLE", "1", 0); /* ours is enough, and a sweep would flood the driver's */
    worker self = {.sweep = sweep,
                   .session = bench_open(settings),
                   .plans = cli_allocate((size_t)sweep->count, sizeof(mxjit_plan *))};
    plan_lines(&self);
    double start = mx_seconds();
    for (int i = 0; i < sweep->count; i++)
        if (self.plans[i])
            run_line(&self, i);
    cli_note("ran them in %.1f s", mx_seconds() - start);
    _exit(CLI_DONE); /* far quicker than unloading every kernel */
}

/* Returns the worker's wait status. */
static int run_worker(const bench_settings *settings, const bench_lines *sweep) {
    fflush(NULL);
    pid_t child = fork();
    if (child == 0)
        work(settings, sweep);
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0)
        cli_fail("cannot run the sweep's worker: %s", strerror(errno));
    return status;
}

/* False if no line was in hand, so that another worker would do no better. */
static bool blame(const bench_lines *sweep, int status) {
    bench_line *culprit = NULL;
    int suspects = 0;
    for (int i = 0; i < sweep->count; i++) {
        bench_line *line = &sweep->lines[i];
        if (line->state == BENCH_LINE_PLANNING || line->state == BENCH_LINE_RUNNING) {
            line->state = BENCH_LINE_SUSPECT;
            culprit = line;
            suspects++;
        }
    }
    const char *cause = "the device failed; see standard error";
    if (WIFSIGNALED(status))
        cause = WTERMSIG(status) == SIGALRM ? "it outran --timeout" : strsignal(WTERMSIG(status));
    if (suspects == 1)
        bench_settle(sweep, culprit, BENCH_LINE_CRASHED, cause);
    else if (WIFSIGNALED(status))
        cli_note("the sweep's worker died: %s", cause);
    return suspects > 0;
}

int bench_sweep(const bench_settings *settings) {
    bench_table peers = bench_read_peers(settings->peers_path);
    cli_output csv;
    cli_output_open(&csv, settings->output_path);
    bench_lines sweep = bench_read_lines(settings->sweep_path, settings->kind, &csv);
    bool ran = false;
    for (int64_t crashes = 1;; crashes++) {
        int status = run_worker(settings, &sweep);
        bool blamed = status != 0 && blame(&sweep, status);
        ran |= status == 0 || blamed;
        if (!blamed)
            break;
        if (crashes == settings->max_crashes) {
            cli_note("giving up after %" PRId64 " crashes (--max-crashes)", crashes);
            break;
        }
    }

    bool sound = true, any = false;
    for (int i = 0; i < sweep.count; i++) {
        bench_line_state state = sweep.lines[i].state;
        any |= state == BENCH_LINE_OK;
        sound &= state == BENCH_LINE_OK || state == BENCH_LINE_ILLEGAL;
    }
    if (ran)
        cli_output_conclude(&csv, any);
    else
        cli_output_abandon(&csv);
    bench_summarize(settings->output_path ? stdout : stderr, &sweep, &peers);
    bench_free_lines(&sweep);
    free(peers.rows);
    return sound && any ? CLI_DONE : CLI_FAILED;
}
