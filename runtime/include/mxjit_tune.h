/* Autotuning and experiments. These need the compiler, so libmxjit_rt refuses them, though it uses
 * and merges records. docs/tuning.md is the manual. */
#ifndef MXJIT_TUNE_H
#define MXJIT_TUNE_H

#include "mxjit.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The unit of tuning is one bucket of M of one problem. */
typedef enum mxjit_tune_event {
    MXJIT_TUNE_WORKING = 0,  /* nothing new, but a chance to stop */
    MXJIT_TUNE_KNOWN = 1,    /* the records have this bucket already */
    MXJIT_TUNE_DECIDED = 2,  /* its winner is now in the records */
    MXJIT_TUNE_HURRIED = 3,  /* likewise, but time ran out for some candidates */
    MXJIT_TUNE_REJECTED = 4, /* a candidate did not compile, or gave a wrong result */
} mxjit_tune_event;

/* The strings live until the observer returns. */
typedef struct mxjit_tune_progress {
    size_t size;
    mxjit_tune_event event;
    int64_t done; /* buckets of this shard */
    int64_t total;
    const char *problem; /* as records name it */
    int64_t min_m;
    int64_t max_m;
    const char *note;    /* the work in hand, the winner, or why a candidate was rejected */
    double microseconds; /* of a winner and of the default, at max_m */
    double default_microseconds;
} mxjit_tune_progress;

/* Runs on the thread that called mxjit_tune. Anything but 0 stops the tuning. */
typedef int mxjit_tune_observer(void *context, const mxjit_tune_progress *progress);

enum {
    MXJIT_TUNE_AGAIN = 1 << 0, /* also tune the buckets that the records have */
};

typedef struct mxjit_tune_options {
    size_t size;
    const char *schedule; /* Lua source that ranks the candidates; default: the built-in schedule */
    const char *schedule_name;
    double seconds;     /* the budget; default: none */
    int32_t candidates; /* the most for each product of a bucket; default: 12 */
    int32_t shard;      /* run only share `shard`, counted from 0, of `shards` */
    int32_t shards;
    uint32_t flags; /* MXJIT_TUNE_* */
    mxjit_tune_observer *observer;
    void *context;
    void *stream; /* the caller's; it gets no work, but tuning is refused during its capture */
} mxjit_tune_options;

/* Times candidates for each bucket of M that meets a problem's range, on buffers of its own, and
 * adds each winner to the device's records at once. Plans that are made from then on use them.
 * Stopping early is no failure, and another call takes up the rest. `options` may be NULL. */
MXJIT_API mxjit_status mxjit_tune(mxjit_device *device, const mxjit_problem *problems, size_t count,
                                  const mxjit_tune_options *options);

/* Adds the records of the file `from` to the file `into`, which need not exist. Where both have
 * one bucket, that of `from` holds. */
MXJIT_API mxjit_status mxjit_records_merge(const char *into, const char *from);

typedef struct mxjit_experiment_args {
    size_t size;
    const char *source;            /* Lua; docs/schedules.md says what it can do */
    const char *name;              /* what error messages call it */
    const char *const *settings;   /* "NAME=VALUE" for its options, and then NULL; or NULL */
    mxjit_tune_observer *observer; /* hears MXJIT_TUNE_WORKING, and counts trials */
    void *context;
} mxjit_experiment_args;

/* Runs an experiment on any device: an offline one compiles its trials, the simulator also checks
 * them, and a GPU also times them. `report` gets JSON text, which the caller passes to free(). */
MXJIT_API mxjit_status mxjit_experiment(mxjit_device *device, const mxjit_experiment_args *args,
                                        char **report);

#ifdef __cplusplus
}
#endif
#endif
