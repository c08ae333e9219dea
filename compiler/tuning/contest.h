/* The tuning of one problem: a race for each bucket of M, among candidates that they share. */
#ifndef MX_COMPILER_TUNING_CONTEST_H
#define MX_COMPILER_TUNING_CONTEST_H

#include "compiler/tuning/candidate.h"
#include "mxjit_tune.h"
#include "runtime/workload/workload.h"

enum {
    /* Each product's candidates, the record's, and one that combines the products' best. */
    MX_MAX_CHALLENGERS = MX_MAX_PRODUCTS * MX_MAX_CANDIDATES + 2,
};

typedef struct {
    mx_m_range bucket;
    int64_t max_m;         /* the largest M that is timed */
    mx_candidate standard; /* what the built-in schedule chooses; it borrows the contest's plan */
    int count;
    mx_candidate *challengers[MX_MAX_CHALLENGERS];
    uint64_t search; /* as in mx_record */
} mx_race;

/* What one call of mxjit_tune shares among its problems. */
typedef struct {
    mxjit_device *device;
    mxjit_tune_options options;
    mxjit_tune_progress progress;
    _Atomic bool stopped;
} mx_tuner;

typedef struct {
    mx_tuner *tuner;
    mxjit_problem problem; /* resolved, for every M */
    int race_count;
    mx_race races[MX_MAX_BUCKETS];
    int candidate_count;
    mx_candidate *candidates[MX_MAX_BUCKETS * MX_MAX_CHALLENGERS];
    mxjit_plan *standard;
    mxjit_workload *workload;
} mx_contest;

/* Tells the observer. `race` may be NULL. */
void mx_tuner_report(mx_tuner *tuner, mxjit_tune_event event, const mx_race *race,
                     const char *note);

/* Adds the bucket's race, unless the records have it. */
mxjit_status mx_contest_enter(mx_contest *contest, const mx_m_range *bucket);

/* Makes these configurations a challenger of the race, unless they are one or are its standard. */
mxjit_status mx_race_admit(mx_contest *contest, mx_race *race, const mx_choice *choice, int rank);

/* Compiles on every core, by rank, until the deadline, and draws the workload. */
mxjit_status mx_contest_prepare(mx_contest *contest, double deadline);

/* Times the candidates, checks the winner, and records it. */
mxjit_status mx_race_run(mx_contest *contest, mx_race *race);

/* Also frees the contest itself. */
void mx_contest_free(mx_contest *contest);

#endif
