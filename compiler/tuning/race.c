/* One race. Quick heats rank the challengers. Then the best of them, one by one, meet the standard
 * in a careful final, which also undoes the luck that picking the least of many times selects for.
 * Only a finalist that would win is checked against the reference. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/tuning/contest.h"

/* A winner serves its whole bucket, so it is timed at the top, the middle and the bottom. */
enum { PROBES = 3, HEAT_REPLAYS = 2, FINAL_REPLAYS = 5, FINALISTS = 3 };

static const double heat_slack = 1.02;  /* slower than the standard by this at any probe is out */
static const double least_gain = 0.985; /* of a winner's mean time; less would be noise */

typedef struct {
    const mx_candidate *candidate;
    double microseconds[PROBES];
    double score; /* the geometric mean of its times over the standard's; infinite if it is out */
} result;

typedef struct {
    mx_contest *contest;
    mx_race *race;
    result standard;
    int count;
    result results[MX_MAX_CHALLENGERS];
    bool hurried;
} running;

static int64_t probe_m(const mx_race *race, int probe) {
    return race->max_m - probe * (race->max_m - race->bucket.min_m) / (PROBES - 1);
}

static mxjit_status blame(const running *run, const mx_candidate *candidate, mxjit_status status) {
    char text[MX_CANDIDATE_TEXT_BYTES];
    mx_candidate_describe(&run->contest->problem, candidate, text);
    return MX_FAIL(status, "%s: %s", text, mxjit_last_error());
}

static mxjit_status time_probes(running *run, result *of, int replays, double slack) {
    of->score = 1;
    for (int i = 0; i < PROBES && isfinite(of->score); i++) {
        double hopeless = of == &run->standard ? 0 : slack * run->standard.microseconds[i];
        mxjit_status status =
            mx_workload_time(run->contest->workload, of->candidate->plan, probe_m(run->race, i),
                             replays, 1.1 * hopeless, &of->microseconds[i]);
        if (status != MXJIT_OK)
            return blame(run, of->candidate, status);
        double ratio = of->microseconds[i] / run->standard.microseconds[i];
        of->score *= ratio > slack ? INFINITY : pow(ratio, 1.0 / PROBES);
    }
    return MXJIT_OK;
}

static mxjit_status check(const running *run, const mx_candidate *candidate) {
    for (int i = 0; i < PROBES; i += PROBES - 1) {
        mxjit_status status = mxjit_workload_check(run->contest->workload, candidate->plan,
                                                   probe_m(run->race, i), NULL);
        if (status != MXJIT_OK)
            return blame(run, candidate, status);
    }
    return MXJIT_OK;
}

static void reject(const running *run) {
    char reason[MX_MESSAGE_BYTES]; /* the observer may call into the library */
    (void)snprintf(reason, sizeof reason, "%s", mxjit_last_error());
    mx_tuner_report(run->contest->tuner, MXJIT_TUNE_REJECTED, run->race, reason);
}

/* ---- Heats ---------------------------------------------------------------------------------- */

static mxjit_status run_heat(running *run, const mx_candidate *candidate) {
    if (candidate->plan) {
        run->results[run->count] = (result){.candidate = candidate};
        return time_probes(run, &run->results[run->count++], HEAT_REPLAYS, heat_slack);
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

/* For each product, the configuration of the best challenger that changed it. */
static mx_choice combine_best(running *run) {
    const mx_choice *standard = &run->race->standard.choice;
    mx_choice best = *standard;
    qsort(run->results, (size_t)run->count, sizeof(result), by_score);
    for (const result *r = run->results + run->count; r-- != run->results;)
        for (int i = 0; r->score < 1 && i < MX_MAX_PRODUCTS; i++)
            if (memcmp(&r->candidate->choice.configs[i], &standard->configs[i],
                       sizeof(mx_config)) != 0)
                best.configs[i] = r->candidate->choice.configs[i];
    return best;
}

static mxjit_status run_heats(running *run) {
    mx_contest *contest = run->contest;
    mx_race *race = run->race;
    MX_TRY(time_probes(run, &run->standard, FINAL_REPLAYS, 1));
    int entered = race->count;
    for (int i = 0; i < entered && !contest->tuner->stopped; i++) {
        mx_tuner_report(contest->tuner, MXJIT_TUNE_WORKING, race, "timing");
        MX_TRY(run_heat(run, race->challengers[i]));
    }
    mx_choice combined = combine_best(run);
    MX_TRY(mx_race_admit(contest, race, &combined, 0));
    if (race->count > entered) {
        mx_candidate *added = race->challengers[entered];
        if (!added->plan)
            mx_candidate_compile(contest->tuner->device, &contest->problem, added);
        MX_TRY(run_heat(run, added));
    }
    qsort(run->results, (size_t)run->count, sizeof(result), by_score);
    return MXJIT_OK;
}

/* ---- The final ------------------------------------------------------------------------------ */

static mxjit_status run_final(running *run, const result **winner) {
    int chances = FINALISTS;
    for (result *r = run->results; r < run->results + run->count; r++) {
        if (r->score > least_gain || chances == 0)
            break;
        /* Side by side, since a GPU's clock drifts. */
        MX_TRY(time_probes(run, &run->standard, FINAL_REPLAYS, 1));
        MX_TRY(time_probes(run, r, FINAL_REPLAYS, 1));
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
    *winner = &run->standard;
    return check(run, run->standard.candidate);
}

static mxjit_status crown(const running *run, const result *winner) {
    mx_tuner *tuner = run->contest->tuner;
    const mxjit_problem *problem = &run->contest->problem;
    double microseconds = winner->microseconds[0], standard = run->standard.microseconds[0];
    mx_choice choice = winner->candidate->choice;
    choice.min_m = run->race->bucket.min_m;
    choice.max_m = run->race->bucket.max_m;
    for (int i = 0; i < mx_traits_of(problem->op)->products; i++) {
        mx_record record;
        MX_TRY(mx_record_of(&choice, i, &record));
        record.search = run->hurried ? 0 : run->race->search;
        MX_TRY(mx_records_add(&tuner->device->records, problem, &record, microseconds, standard));
    }
    char text[MX_CANDIDATE_TEXT_BYTES];
    mx_candidate_describe(problem, winner->candidate, text);
    tuner->progress.microseconds = microseconds;
    tuner->progress.default_microseconds = standard;
    mx_tuner_report(tuner, run->hurried ? MXJIT_TUNE_HURRIED : MXJIT_TUNE_DECIDED, run->race, text);
    return MXJIT_OK;
}

mxjit_status mx_race_run(mx_contest *contest, mx_race *race) {
    running run = {contest, race, .standard.candidate = &race->standard};
    MX_TRY(run_heats(&run));
    if (contest->tuner->stopped)
        return MXJIT_OK;
    const result *winner;
    MX_TRY(run_final(&run, &winner));
    return crown(&run, winner);
}
