/* A device's tuning records: for a problem and a range of M, the configuration that won.
 *
 * The runtime only finds them, and makes them part of a program's key. The compiler reads a
 * configuration, and passes over one that is no longer legal. A record that makes no sense is an
 * error, unless a later release wrote it or it is in the cache folder's own file. */
#ifndef MX_RUNTIME_STORE_RECORDS_H
#define MX_RUNTIME_STORE_RECORDS_H

#include <pthread.h>

#include "runtime/drivers/driver.h"
#include "runtime/problem/groups.h"
#include "runtime/problem/text.h"
#include "runtime/program/program.h"

enum { MX_MAX_RECORDS = MX_MAX_BUCKETS * MX_MAX_PRODUCTS };

typedef struct {
    const mx_device_facts *device;
    bool is_gpu;
    char *path;    /* NULL if there is nowhere to keep records */
    bool is_named; /* by the user, rather than found in the cache folder */
    pthread_mutex_t lock;
    struct json_t *document; /* the file, as it was when last read or written; or NULL */
} mx_records;

typedef struct {
    int64_t min_m;
    int64_t max_m;
    int64_t product;                /* as mx_product_of counts them */
    char config[MX_SCHEDULE_BYTES]; /* a JSON object */
    uint64_t search;                /* a digest of the candidates that it beat, or 0 */
    const char *strict_file;        /* to name if it makes no sense; NULL to pass it over then */
} mx_record;

/* A copy of the records of one problem, the newest first. Unused bytes are zero. */
typedef struct {
    int count;
    mx_record records[MX_MAX_RECORDS];
} mx_tuned;

/* The caller has filled in the device. Takes `path`, or else $MXJIT_RECORDS, or else tuning.json in
 * the cache folder. Only that last one may be damaged, since the cache never causes a failure.
 * /dev/null is no file. */
mxjit_status mx_records_open(mx_records *records, const char *path, const char *cache_dir);
void mx_records_close(mx_records *records);

/* Refuses a `path`, or else a $MXJIT_RECORDS, that leads to no file. Where nothing will be tuned,
 * that can only be a mistake. */
mxjit_status mx_records_check_named(const char *path);

/* What records call a resolved problem. It never changes. */
mxjit_status mx_record_name(const mxjit_problem *problem, char text[MX_PROBLEM_LINE_BYTES]);

/* A GPU takes only its own records. A simulated or offline device stands for its target, and takes
 * those of the GPU of that target which tuned the problem last. The problem is resolved. */
mxjit_status mx_records_find(const mx_records *records, const mxjit_problem *problem,
                             mx_tuned *tuned);

/* Puts a file and the name of a problem in front of the last error. */
mxjit_status mx_record_blame(const char *file, const char *problem);

/* The record that holds for this M, or NULL. */
const mx_record *mx_tuned_at(const mx_tuned *tuned, int64_t m, int product);

/* Of all that decides which kernels the records choose. 0 if there are none. */
uint64_t mx_tuned_digest(const mx_tuned *tuned);

/* Fails unless records can be added. Also takes in those that other processes have added. */
mxjit_status mx_records_check_writable(mx_records *records);

/* Writes the record to the file. Its times are for people. */
mxjit_status mx_records_add(mx_records *records, const mxjit_problem *problem,
                            const mx_record *record, double microseconds,
                            double default_microseconds);

#endif
