/* Gathering the candidates of a problem's races, and compiling them. */
#include "compiler/tuning/contest.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/clock.h"
#include "runtime/base/parallel.h"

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

mxjit_status mx_race_admit(mx_contest *contest, mx_race *race, const mx_choice *choice, int rank) {
    if (same_configs(choice, &race->standard.choice) ||
        find(race->challengers, race->count, choice))
        return MXJIT_OK;
    mx_candidate *candidate = find(contest->candidates, contest->candidate_count, choice);
    if (!candidate) {
        candidate = malloc(sizeof *candidate);
        if (!candidate)
            return MX_OUT_OF_MEMORY();
        *candidate = (mx_candidate){.choice = *choice, .rank = rank};
        candidate->choice.min_m = contest->races[0].bucket.min_m;
        candidate->choice.max_m = contest->problem.max_m;
        contest->candidates[contest->candidate_count++] = candidate;
    }
    candidate->rank = (int)mx_min(candidate->rank, rank);
    race->challengers[race->count++] = candidate;
    return MXJIT_OK;
}

/* What the schedule proposes for each product of one race. */
typedef struct {
    mx_config configs[MX_MAX_PRODUCTS][MX_MAX_CANDIDATES];
    mx_ranking rankings[MX_MAX_PRODUCTS];
} proposals;

static mxjit_status propose(const mx_contest *contest, mx_race *race, int product,
                            proposals *proposed) {
    const mxjit_tune_options *options = &contest->tuner->options;
    const mx_device_facts *facts = &contest->tuner->device->facts;
    mx_request request = {.problem = &contest->problem};
    mx_ranking best = {.configs = &race->standard.choice.configs[product], .capacity = 1};
    MX_TRY(mx_schedule_rank(facts, &request, &race->bucket, product, &best));

    request.schedule = options->schedule;
    request.schedule_name = options->schedule_name;
    mx_ranking *ranking = &proposed->rankings[product];
    *ranking = (mx_ranking){.configs = proposed->configs[product], .capacity = options->candidates};
    MX_TRY(mx_schedule_rank(facts, &request, &race->bucket, product, ranking));
    race->search = XXH3_64bits_withSeed(best.configs, sizeof(mx_config), race->search);
    race->search = XXH3_64bits_withSeed(ranking->configs,
                                        sizeof(mx_config) * (size_t)ranking->count, race->search);
    return MXJIT_OK;
}

/* Sets `holder` to what a plan would take now. True if that came out of this very search. */
static bool find_holder(const mx_contest *contest, const mx_race *race, mx_choice *holder) {
    const mxjit_device *device = contest->tuner->device;
    mx_request request = {.problem = &contest->problem};
    mx_records_find(&device->records, &contest->problem, &request.tuned);
    *holder = race->standard.choice;
    bool known = true;
    for (int i = 0; i < mx_traits_of(contest->problem.op)->products; i++) {
        mx_config config;
        bool recorded = mx_schedule_recorded(&device->facts, &request, &race->bucket, i, &config);
        if (recorded)
            holder->configs[i] = config;
        known &= recorded && mx_tuned_at(&request.tuned, race->bucket.m, i)->search == race->search;
    }
    return known;
}

mxjit_status mx_contest_enter(mx_contest *contest, const mx_m_range *bucket) {
    mx_tuner *tuner = contest->tuner;
    int products = mx_traits_of(contest->problem.op)->products;
    mx_race *race = &contest->races[contest->race_count];
    *race = (mx_race){.bucket = *bucket, .max_m = mx_min(bucket->m, contest->problem.max_m)};
    proposals proposed;
    for (int i = 0; i < products; i++)
        MX_TRY(propose(contest, race, i, &proposed));

    mx_choice holder;
    if (find_holder(contest, race, &holder) && !(tuner->options.flags & MXJIT_TUNE_AGAIN)) {
        mx_tuner_report(tuner, MXJIT_TUNE_KNOWN, race, "");
        return MXJIT_OK;
    }
    contest->race_count++;
    MX_TRY(mx_race_admit(contest, race, &holder, 0));
    /* One product changes at a time, so that its time can be told from the other's. */
    for (int i = 0; i < products; i++)
        for (int rank = 0; rank < proposed.rankings[i].count; rank++) {
            mx_choice choice = race->standard.choice;
            choice.configs[i] = proposed.configs[i][rank];
            MX_TRY(mx_race_admit(contest, race, &choice, rank + 1));
        }
    return MXJIT_OK;
}

/* ---- Compiling ------------------------------------------------------------------------------ */

typedef struct {
    mx_contest *contest;
    double deadline;
    pthread_t caller;
} compilation;

static int by_rank(const void *a, const void *b) {
    return (*(mx_candidate *const *)a)->rank - (*(mx_candidate *const *)b)->rank;
}

static void compile_candidate(void *context, int64_t index) {
    const compilation *work = context;
    mx_contest *contest = work->contest;
    if (pthread_equal(pthread_self(), work->caller)) {
        char note[64];
        (void)snprintf(note, sizeof note, "compiling %d of %d", (int)index + 1,
                       contest->candidate_count);
        mx_tuner_report(contest->tuner, MXJIT_TUNE_WORKING, NULL, note);
    }
    /* The holder of a record always defends it. */
    mx_candidate *candidate = contest->candidates[index];
    if (!contest->tuner->stopped && (candidate->rank == 0 || mx_seconds() < work->deadline))
        mx_candidate_compile(contest->tuner->device, &contest->problem, candidate);
}

mxjit_status mx_contest_prepare(mx_contest *contest, double deadline) {
    mx_tuner *tuner = contest->tuner;
    mxjit_problem problem = contest->problem;
    problem.min_m = contest->races[0].bucket.min_m;
    problem.max_m = contest->races[contest->race_count - 1].max_m;
    mx_tuner_report(tuner, MXJIT_TUNE_WORKING, NULL, "compiling the default");
    /* First, so that the kernels which all candidates share are in the cache by then. */
    MX_TRY(mx_plan_afresh(tuner->device, &(mx_request){.problem = &problem}, &contest->standard));
    MX_TRY(mxjit_workload_create(contest->standard, problem.max_m, &contest->workload));
    for (int i = 0; i < contest->race_count; i++)
        contest->races[i].standard.plan = contest->standard;

    qsort((void *)contest->candidates, (size_t)contest->candidate_count, sizeof(mx_candidate *),
          by_rank);
    mx_parallel_for(contest->candidate_count, MX_COMPILE_NANOSECONDS, compile_candidate,
                    &(compilation){contest, deadline, pthread_self()});
    return MXJIT_OK;
}

void mx_contest_free(mx_contest *contest) {
    mxjit_workload_destroy(contest->workload);
    mxjit_plan_destroy(contest->standard);
    for (int i = 0; i < contest->candidate_count; i++) {
        mxjit_plan_destroy(contest->candidates[i]->plan);
        free(contest->candidates[i]);
    }
    free(contest);
}
