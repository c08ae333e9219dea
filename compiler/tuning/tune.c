/* mxjit_tune: shares the buckets among shards, and the time among problems. */
#include <math.h>
#include <stdlib.h>

#include "compiler/tuning/search.h"
#include "mxjit_cache.h"
#include "runtime/base/clock.h"
#include "runtime/base/sized.h"
#include "runtime/problem/problem.h"

enum { USUAL_CANDIDATES = 12 };

static const double compiling_share = 0.4; /* of a problem's time; the rest is for its buckets */

/* ---- Arguments ------------------------------------------------------------------------------ */

static mxjit_status read_options(const mxjit_tune_options *given, mxjit_tune_options *options) {
    if (given)
        MX_TRY(MX_SIZED_READ(mxjit_tune_options, given, options));
    if (options->flags & ~(uint32_t)MXJIT_TUNE_AGAIN)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the tuning options have unknown flags 0x%x",
                       options->flags & ~(uint32_t)MXJIT_TUNE_AGAIN);
    if (!(options->seconds >= 0))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the budget is %g seconds", options->seconds);
    options->seconds = options->seconds > 0 ? options->seconds : INFINITY;
    options->candidates = options->candidates ? options->candidates : USUAL_CANDIDATES;
    options->shards = options->shards ? options->shards : 1;
    if (options->shard < 0 || options->shard >= options->shards)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "there is no shard %d among %d; they count from 0",
                       options->shard, options->shards);
    return mx_check_extent("the count of candidates", options->candidates, MX_MAX_CANDIDATES);
}

static mxjit_status check_device(const mxjit_device *device, void *stream) {
    MX_TRY(mx_check_given("the device", device));
    if (!mx_device_is_gpu(device))
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "tuning needs a GPU, since nothing else can time kernels");
    if (!device->may_compile)
        return MX_FAIL(MXJIT_NO_KERNEL, "tuning compiles, which MXJIT_DEVICE_NO_JIT forbids");
    if (device->driver->is_capturing && device->driver->is_capturing(device->self, stream))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "tuning would spoil the graph that is being captured; tune before");
    return MXJIT_OK;
}

/* The caller's problems lie as far apart as its release of the struct is long. */
static mxjit_status read_problem(const mxjit_device *device, const mxjit_problem *problems,
                                 size_t index, mxjit_problem *problem) {
    MX_TRY(mx_check_given("the list of problems", problems));
    MX_TRY(mx_problem_resolve((const void *)((const char *)problems + index * problems->size),
                              problem));
    MX_TRY(mx_workload_serves(problem));
    return mx_linked_jit->supported(&device->facts, problem);
}

/* ---- Sharing -------------------------------------------------------------------------------- */

/* Buckets are dealt out in turn, known or not, so that shards agree without talking. */
static int deal_buckets(const mx_tuner *tuner, const mxjit_problem *problem, int64_t *dealt,
                        mx_m_range buckets[MX_MAX_BUCKETS]) {
    int count = mx_schedule_buckets(problem, buckets), ours = 0;
    for (int i = 0; i < count; i++)
        if ((*dealt)++ % tuner->options.shards == tuner->options.shard)
            buckets[ours++] = buckets[i];
    return ours;
}

static mxjit_status run_search(mx_search *search, const mx_m_range *buckets, int count,
                               double deadline) {
    mx_tuner *tuner = search->tuner;
    search->problem.min_m = search->problem.max_m = 0;
    MX_TRY(mx_problem_resolve(&search->problem, &search->problem));
    for (int i = 0; i < count; i++)
        MX_TRY(mx_search_add_bucket(search, &buckets[i]));
    mx_tuner_report(tuner, MXJIT_TUNE_WORKING, NULL, "");
    double now = mx_seconds();
    if (search->bucket_count == 0 || now >= deadline || tuner->stopped)
        return MXJIT_OK;

    double share = search->bucket_count / (double)(tuner->progress.total - tuner->progress.done);
    MX_TRY(mx_search_prepare(search, now + compiling_share * share * (deadline - now)));
    for (int i = 0; i < search->bucket_count && mx_seconds() < deadline && !tuner->stopped; i++)
        MX_TRY(mx_search_decide(search, &search->buckets[i]));
    return MXJIT_OK;
}

static mxjit_status tune_problem(mx_tuner *tuner, const mxjit_problem *problem, int64_t *dealt,
                                 double deadline) {
    mx_m_range buckets[MX_MAX_BUCKETS];
    int count = deal_buckets(tuner, problem, dealt, buckets);
    char text[MX_PROBLEM_LINE_BYTES];
    MX_TRY(mx_record_name(problem, text));
    mx_search *search = calloc(1, sizeof *search);
    if (!search)
        return MX_OUT_OF_MEMORY();
    search->tuner = tuner;
    search->problem = *problem;
    tuner->progress.problem = text;
    mxjit_status status = run_search(search, buckets, count, deadline);
    tuner->progress.problem = NULL;
    if (status != MXJIT_OK)
        mx_set_error("%s (in tuning %s)", mxjit_last_error(), text);
    mx_search_free(search);
    if (status == MXJIT_OK && tuner->device->cache_dir)
        (void)mxjit_cache_trim(tuner->device->cache_dir, tuner->device->cache_limit);
    return status;
}

mxjit_status mxjit_tune(mxjit_device *device, const mxjit_problem *problems, size_t count,
                        const mxjit_tune_options *options) {
    mx_tuner tuner = {.device = device, .progress.size = sizeof tuner.progress};
    MX_TRY(read_options(options, &tuner.options));
    MX_TRY(check_device(device, tuner.options.stream));
    double deadline = mx_seconds() + tuner.options.seconds;
    mxjit_problem problem;
    int64_t dealt = 0;
    for (size_t i = 0; i < count; i++) {
        MX_TRY(read_problem(device, problems, i, &problem));
        tuner.progress.total +=
            deal_buckets(&tuner, &problem, &dealt, (mx_m_range[MX_MAX_BUCKETS]){0});
    }
    MX_TRY(mx_records_check_writable(&device->records));
    dealt = 0;
    for (size_t i = 0; i < count && !tuner.stopped; i++) {
        MX_TRY(read_problem(device, problems, i, &problem));
        MX_TRY(tune_problem(&tuner, &problem, &dealt, deadline));
    }
    return MXJIT_OK;
}
