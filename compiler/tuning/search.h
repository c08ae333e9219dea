/* The tuning of one problem: a search in each bucket of M, among candidates that they share. */
#ifndef MX_COMPILER_TUNING_SEARCH_H
#define MX_COMPILER_TUNING_SEARCH_H

#include "compiler/tuning/candidate.h"
#include "mxjit_tune.h"
#include "runtime/workload/workload.h"

enum {
    /* Each product's candidates, the record's, and one that combines the products' best. */
    MX_MAX_BUCKET_CANDIDATES = MX_MAX_PRODUCTS * MX_MAX_CANDIDATES + 2,
};

typedef struct {
    mx_m_range range;
    int64_t max_m;         /* the largest M that is timed */
    mx_candidate baseline; /* what the built-in schedule chooses; it borrows the search's plan */
    int count;
    mx_candidate *candidates[MX_MAX_BUCKET_CANDIDATES];
    uint64_t digest; /* of the candidates; the `search` of an mx_record */
} mx_bucket_search;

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
    int bucket_count;
    mx_bucket_search buckets[MX_MAX_BUCKETS];
    int candidate_count;
    mx_candidate *candidates[MX_MAX_BUCKETS * MX_MAX_BUCKET_CANDIDATES];
    mxjit_plan *baseline;
    mxjit_workload *workload;
} mx_search;

/* Tells the observer. `bucket` may be NULL. */
void mx_tuner_report(mx_tuner *tuner, mxjit_tune_event event, const mx_bucket_search *bucket,
                     const char *note);

/* Adds the bucket, unless the records have its winner. */
mxjit_status mx_search_add_bucket(mx_search *search, const mx_m_range *range);

/* Makes these configurations a candidate of the bucket, unless they are one or are its baseline. */
mxjit_status mx_search_add_candidate(mx_search *search, mx_bucket_search *bucket,
                                     const mx_choice *choice, int rank);

/* Compiles on every core, by rank, until the deadline, and draws the workload. */
mxjit_status mx_search_prepare(mx_search *search, double deadline);

/* Times the candidates, checks the winner, and records it. */
mxjit_status mx_search_decide(mx_search *search, mx_bucket_search *bucket);

/* Also frees the search itself. */
void mx_search_free(mx_search *search);

#endif
