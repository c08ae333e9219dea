/* Finding one bucket's winner. A coarse pass ranks the candidates. A fine pass then times the best
 * of them again, each beside the baseline, which also undoes the luck that picking the least of
 * many times selects for. Only a candidate that would win is checked against the reference. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/tuning/search.h"

/* A winner serves its whole bucket, so it is timed at the top, the middle and the bottom. */
enum { PROBES = 3, COARSE_REPLAYS = 2, FINE_REPLAYS = 5, FINE_TRIES = 3 };

static const double coarse_slack = 1.02; /* slower than the baseline by this at any probe is out */
static const double least_gain = 0.985;  /* of a winner's mean time; less would be noise */

typedef struct {
    const mx_candidate *candidate;
    double microseconds[PROBES];
    double score; /* the geometric mean of its times over the baseline's; infinite if it is out */
} result;

typedef struct {
    mx_search *search;
    mx_bucket_search *bucket;
    result baseline;
    int count;
    result results[MX_MAX_BUCKET_CANDIDATES];
    bool hurried;
} running;

static int64_t probe_m(const mx_bucket_search *bucket, int probe) {
    return bucket->max_m - probe * (bucket->max_m - bucket->range.min_m) / (PROBES - 1);
}

static mxjit_status blame(const running *run, const mx_candidate *candidate, mxjit_status status) {
    char text[MX_CANDIDATE_TEXT_BYTES];
    mx_candidate_describe(&run->search->problem, candidate, text);
    return MX_FAIL(status, "%s: %s", text, mxjit_last_error());
}

static mxjit_status time_probes(running *run, result *of, int replays, double slack) {
    of->score = 1;
    for (int i = 0; i < PROBES && isfinite(of->score); i++) {
        double cutoff = of == &run->baseline ? 0 : slack * run->baseline.microseconds[i];
        mxjit_status status =
            mx_workload_time(run->search->workload, of->candidate->plan, probe_m(run->bucket, i),
                             replays, 1.1 * cutoff, &of->microseconds[i]);
        if (status != MXJIT_OK)
            return blame(run, of->candidate, status);
        double ratio = of->microseconds[i] / run->baseline.microseconds[i];
        of->score *= ratio > slack ? INFINITY : pow(ratio, 1.0 / PROBES);
    }
    return MXJIT_OK;
}

/* A lone call meets a poisoned workspace, and a graph has calls that overlap, as they were timed.
 */
static mxjit_status check(const running *run, const mx_candidate *candidate) {
    mxjit_workload *workload = run->search->workload;
    for (int i = 0; i < PROBES; i += PROBES - 1) {
        int64_t m = probe_m(run->bucket, i);
        mxjit_status status = mxjit_workload_check(workload, candidate->plan, m, NULL);
        if (status == MXJIT_OK)
            status = mxjit_workload_time(workload, candidate->plan, m, NULL);
        if (status != MXJIT_OK)
            return blame(run, candidate, status);
    }
    return MXJIT_OK;
}

static void reject(const running *run) {
    char reason[MX_MESSAGE_BYTES]; /* the observer may call into the library */
    (void)snprintf(reason, sizeof reason, "%s", mxjit_last_error());
    mx_tuner_report(run->search->tuner, MXJIT_TUNE_REJECTED, run->bucket, reason);
}

/* ---- The coarse pass ------------------------------------------------------------------------ */

static mxjit_status time_coarsely(running *run, const mx_candidate *candidate) {
    if (candidate->plan) {
        run->results[run->count] = (result){.candidate = candidate};
        return time_probes(run, &run->results[run->count++], COARSE_REPLAYS, coarse_slack);
    }
    if (candidate->failure[0]) {
        (void)blame(run, candidate, MX_FAIL(MXJIT_COMPILE_FAILED, "%s", candidate->failure));
        reject(run);
    } else {
        run->hurried = true;
    }
    return MXJIT_OK;
}

static int by_score(const void *a, const void *b) {
    double left = ((const result *)a)->score, right = ((const result *)b)->score;
    return (left > right) - (left < right);
}

/* For each product, the configuration of the best candidate that changed it. */
static mx_choice combine_best(running *run) {
    const mx_choice *baseline = &run->bucket->baseline.choice;
    mx_choice best = *baseline;
    qsort(run->results, (size_t)run->count, sizeof(result), by_score);
    for (const result *r = run->results + run->count; r-- != run->results;)
        for (int i = 0; r->score < 1 && i < MX_MAX_PRODUCTS; i++)
            if (memcmp(&r->candidate->choice.configs[i], &baseline->configs[i],
                       sizeof(mx_config)) != 0)
                best.configs[i] = r->candidate->choice.configs[i];
    return best;
}

static mxjit_status run_coarse_pass(running *run) {
    mx_search *search = run->search;
    mx_bucket_search *bucket = run->bucket;
    MX_TRY(time_probes(run, &run->baseline, FINE_REPLAYS, 1));
    int entered = bucket->count;
    for (int i = 0; i < entered && !search->tuner->stopped; i++) {
        mx_tuner_report(search->tuner, MXJIT_TUNE_WORKING, bucket, "timing");
        MX_TRY(time_coarsely(run, bucket->candidates[i]));
    }
    mx_choice combined = combine_best(run);
    MX_TRY(mx_search_add_candidate(search, bucket, &combined, 0));
    if (bucket->count > entered) {
        mx_candidate *added = bucket->candidates[entered];
        if (!added->plan)
            mx_candidate_compile(search->tuner->device, &search->problem, added);
        MX_TRY(time_coarsely(run, added));
    }
    qsort(run->results, (size_t)run->count, sizeof(result), by_score);
    return MXJIT_OK;
}

/* ---- The fine pass -------------------------------------------------------------------------- */

static mxjit_status run_fine_pass(running *run, const result **winner) {
    int chances = FINE_TRIES;
    for (result *r = run->results; r < run->results + run->count; r++) {
        if (r->score > least_gain || chances == 0)
            break;
        /* Side by side, since a GPU's clock drifts. */
        MX_TRY(time_probes(run, &run->baseline, FINE_REPLAYS, 1));
        MX_TRY(time_probes(run, r, FINE_REPLAYS, 1));
        if (r->score > least_gain) {
            chances--;
            continue;
        }
        *winner = r;
        mxjit_status status = check(run, r->candidate);
        if (status != MXJIT_WRONG_RESULT)
            return status;
        reject(run);
    }
    *winner = &run->baseline;
    return check(run, run->baseline.candidate);
}

static mxjit_status record_winner(const running *run, const result *winner) {
    mx_tuner *tuner = run->search->tuner;
    const mxjit_problem *problem = &run->search->problem;
    double microseconds = winner->microseconds[0], baseline = run->baseline.microseconds[0];
    mx_choice choice = winner->candidate->choice;
    choice.min_m = run->bucket->range.min_m;
    choice.max_m = run->bucket->range.max_m;
    for (int i = 0; i < mx_traits_of(problem->op)->products; i++) {
        mx_record record;
        MX_TRY(mx_record_of(&choice, i, &record));
        record.search = run->hurried ? 0 : run->bucket->digest;
        MX_TRY(mx_records_add(&tuner->device->records, problem, &record, microseconds, baseline));
    }
    char text[MX_CANDIDATE_TEXT_BYTES];
    mx_candidate_describe(problem, winner->candidate, text);
    tuner->progress.microseconds = microseconds;
    tuner->progress.default_microseconds = baseline;
    mx_tuner_report(tuner, run->hurried ? MXJIT_TUNE_HURRIED : MXJIT_TUNE_DECIDED, run->bucket,
                    text);
    return MXJIT_OK;
}

mxjit_status mx_search_decide(mx_search *search, mx_bucket_search *bucket) {
    running run = {search, bucket, .baseline.candidate = &bucket->baseline};
    MX_TRY(run_coarse_pass(&run));
    if (search->tuner->stopped)
        return MXJIT_OK;
    const result *winner;
    MX_TRY(run_fine_pass(&run, &winner));
    return record_winner(&run, winner);
}
