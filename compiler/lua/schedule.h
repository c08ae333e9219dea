/* The Lua host: runs a schedule, which picks a configuration for each range of M. */
#ifndef MX_COMPILER_LUA_SCHEDULE_H
#define MX_COMPILER_LUA_SCHEDULE_H

#include "compiler/planning/config.h"
#include "runtime/device/jit.h"
#include "runtime/problem/groups.h"

typedef struct {
    int64_t min_m;
    int64_t max_m;
    mx_config configs[MX_MAX_PRODUCTS]; /* for each of mx_product_of; the rest are zero */
    bool is_recorded;                   /* some of it comes from a tuning record */
} mx_choice;

typedef struct {
    int count;
    mx_choice choices[MX_MAX_BUCKETS];
} mx_choices;

/* Configurations that differ, the best first, in the caller's array. */
typedef struct {
    mx_config *configs;
    int capacity;
    int count;
    uint64_t without_loops; /* a bit for each loop to leave out */
} mx_ranking;

/* Values of M that share one answer. */
typedef struct {
    int64_t min_m;
    int64_t max_m;
    int64_t m; /* what a schedule is asked about: max_m, but for the last bucket */
} mx_m_range;

/* The whole buckets that overlap the problem's range, rising. Returns how many. */
int mx_schedule_buckets(const mxjit_problem *problem, mx_m_range buckets[MX_MAX_BUCKETS]);

/* Fills an empty ranking with the legal configurations that the schedule proposes: at least one. */
mxjit_status mx_schedule_rank(const mx_device_facts *device, const mx_request *request,
                              const mx_m_range *bucket, int product, mx_ranking *ranking);

/* Whether a tuning record of the request has a legal configuration for the bucket. */
bool mx_schedule_recorded(const mx_device_facts *device, const mx_request *request,
                          const mx_m_range *bucket, int product, mx_config *config);

/* The choices are legal, rise in M, and cover exactly the problem's range. Neighbours differ. */
mxjit_status mx_schedule_select(const mx_device_facts *device, const mx_request *request,
                                mx_choices *chosen);

#endif
