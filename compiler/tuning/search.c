/* Gathering the candidates of a problem's buckets, and compiling them. */
#include "compiler/tuning/search.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/clock.h"
#include "runtime/base/parallel.h"

void mx_tuner_report(mx_tuner *tuner, mxjit_tune_event event, const mx_bucket_search *bucket,
                     const char *note) {
    mxjit_tune_progress *progress = &tuner->progress;
    progress->event = event;
    progress->done += event != MXJIT_TUNE_WORKING && event != MXJIT_TUNE_REJECTED;
    progress->min_m = bucket ? bucket->range.min_m : 0;
    progress->max_m = bucket ? bucket->max_m : 0;
    progress->note = note;
    if (tuner->options.observer && tuner->options.observer(tuner->options.context, progress) != 0)
        tuner->stopped = true;
    progress->note = NULL;
    progress->microseconds = progress->default_microseconds = 0;
}

/* ---- Gathering ------------------------------------------------------------------------------ */

static bool same_configs(const mx_choice *a, const mx_choice *b) {
    return memcmp(a->configs, b->configs, sizeof a->configs) == 0;
}

static mx_candidate *find(mx_candidate *const *candidates, int count, const mx_choice *choice) {
    for (int i = 0; i < count; i++)
        if (same_configs(&candidates[i]->choice, choice))
            return candidates[i];
    return NULL;
}

mxjit_status mx_search_add_candidate(mx_search *search, mx_bucket_search *bucket,
                                     const mx_choice *choice, int rank) {
    if (same_configs(choice, &bucket->baseline.choice) ||
        find(bucket->candidates, bucket->count, choice))
        return MXJIT_OK;
    mx_candidate *candidate = find(search->candidates, search->candidate_count, choice);
    if (!candidate) {
        candidate = malloc(sizeof *candidate);
        if (!candidate)
            return MX_OUT_OF_MEMORY();
        *candidate = (mx_candidate){.choice = *choice, .rank = rank};
        candidate->choice.min_m = search->buckets[0].range.min_m;
        candidate->choice.max_m = search->problem.max_m;
        search->candidates[search->candidate_count++] = candidate;
    }
    candidate->rank = (int)mx_min(candidate->rank, rank);
    bucket->candidates[bucket->count++] = candidate;
    return MXJIT_OK;
}

/* What the schedule proposes for each product of one bucket. */
typedef struct {
    mx_config configs[MX_MAX_PRODUCTS][MX_MAX_CANDIDATES];
    mx_ranking rankings[MX_MAX_PRODUCTS];
} proposals;

static mxjit_status propose(const mx_search *search, mx_bucket_search *bucket, int product,
                            proposals *proposed) {
    const mxjit_tune_options *options = &search->tuner->options;
    const mx_device_facts *facts = &search->tuner->device->facts;
    mx_request request = {.problem = &search->problem};
    mx_ranking best = {.configs = &bucket->baseline.choice.configs[product], .capacity = 1};
    MX_TRY(mx_schedule_rank(facts, &request, &bucket->range, product, &best));

    request.schedule = options->schedule;
    request.schedule_name = options->schedule_name;
    mx_ranking *ranking = &proposed->rankings[product];
    *ranking = (mx_ranking){.configs = proposed->configs[product], .capacity = options->candidates};
    MX_TRY(mx_schedule_rank(facts, &request, &bucket->range, product, ranking));
    bucket->digest = XXH3_64bits_withSeed(best.configs, sizeof(mx_config), bucket->digest);
    bucket->digest = XXH3_64bits_withSeed(
        ranking->configs, sizeof(mx_config) * (size_t)ranking->count, bucket->digest);
    return MXJIT_OK;
}

/* Sets `recorded` to what a plan would take now. True if that came out of this very search. */
static bool find_recorded(const mx_search *search, const mx_bucket_search *bucket,
                          mx_choice *recorded) {
    const mxjit_device *device = search->tuner->device;
    mx_request request = {.problem = &search->problem};
    /* Tuning is one way to replace a record that makes no sense. */
    (void)mx_records_find(&device->records, &search->problem, &request.tuned);
    *recorded = bucket->baseline.choice;
    bool known = true;
    for (int i = 0; i < mx_traits_of(search->problem.op)->products; i++) {
        mx_config config;
        bool is_recorded =
            mx_schedule_recorded(&device->facts, &request, &bucket->range, i, &config);
        if (is_recorded)
            recorded->configs[i] = config;
        known &= is_recorded &&
                 mx_tuned_at(&request.tuned, bucket->range.m, i)->search == bucket->digest;
    }
    return known;
}

mxjit_status mx_search_add_bucket(mx_search *search, const mx_m_range *range) {
    mx_tuner *tuner = search->tuner;
    int products = mx_traits_of(search->problem.op)->products;
    mx_bucket_search *bucket = &search->buckets[search->bucket_count];
    *bucket = (mx_bucket_search){.range = *range, .max_m = mx_min(range->m, search->problem.max_m)};
    proposals proposed;
    for (int i = 0; i < products; i++)
        MX_TRY(propose(search, bucket, i, &proposed));

    mx_choice recorded;
    if (find_recorded(search, bucket, &recorded) && !(tuner->options.flags & MXJIT_TUNE_AGAIN)) {
        mx_tuner_report(tuner, MXJIT_TUNE_KNOWN, bucket, "");
        return MXJIT_OK;
    }
    search->bucket_count++;
    MX_TRY(mx_search_add_candidate(search, bucket, &recorded, 0));
    /* One product changes at a time, so that its time can be told from the other's. */
    for (int i = 0; i < products; i++)
        for (int rank = 0; rank < proposed.rankings[i].count; rank++) {
            mx_choice choice = bucket->baseline.choice;
            choice.configs[i] = proposed.configs[i][rank];
            MX_TRY(mx_search_add_candidate(search, bucket, &choice, rank + 1));
        }
    return MXJIT_OK;
}

/* ---- Compiling ------------------------------------------------------------------------------ */

typedef struct {
    mx_search *search;
    double deadline;
    pthread_t caller;
} compilation;

static int by_rank(const void *a, const void *b) {
    return (*(mx_candidate *const *)a)->rank - (*(mx_candidate *const *)b)->rank;
}

static void compile_candidate(void *context, int64_t index) {
    const compilation *work = context;
    mx_search *search = work->search;
    if (pthread_equal(pthread_self(), work->caller)) {
        char note[64];
        (void)snprintf(note, sizeof note, "compiling %d of %d", (int)index + 1,
                       search->candidate_count);
        mx_tuner_report(search->tuner, MXJIT_TUNE_WORKING, NULL, note);
    }
    /* What a record chose always takes part. */
    mx_candidate *candidate = search->candidates[index];
    if (!search->tuner->stopped && (candidate->rank == 0 || mx_seconds() < work->deadline))
        mx_candidate_compile(search->tuner->device, &search->problem, candidate);
}

mxjit_status mx_search_prepare(mx_search *search, double deadline) {
    mx_tuner *tuner = search->tuner;
    mxjit_problem problem = search->problem;
    problem.min_m = search->buckets[0].range.min_m;
    problem.max_m = search->buckets[search->bucket_count - 1].max_m;
    mx_tuner_report(tuner, MXJIT_TUNE_WORKING, NULL, "compiling the default");
    /* First, so that the kernels which all candidates share are in the cache by then. */
    MX_TRY(mx_plan_afresh(tuner->device, &(mx_request){.problem = &problem}, &search->baseline));
    MX_TRY(mxjit_workload_create(search->baseline, problem.max_m, &search->workload));
    for (int i = 0; i < search->bucket_count; i++)
        search->buckets[i].baseline.plan = search->baseline;

    qsort((void *)search->candidates, (size_t)search->candidate_count, sizeof(mx_candidate *),
          by_rank);
    mx_parallel_for(search->candidate_count, MX_COMPILE_NANOSECONDS, compile_candidate,
                    &(compilation){search, deadline, pthread_self()});
    return MXJIT_OK;
}

void mx_search_free(mx_search *search) {
    mxjit_workload_destroy(search->workload);
    mxjit_plan_destroy(search->baseline);
    for (int i = 0; i < search->candidate_count; i++) {
        mxjit_plan_destroy(search->candidates[i]->plan);
        free(search->candidates[i]);
    }
    free(search);
}
