#include "runtime/store/records.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "runtime/base/status.h"
#include "runtime/store/record_file.h"

static const char *named_path(const char *option) {
    const char *path = option && *option ? option : secure_getenv("MXJIT_RECORDS");
    return path && *path ? path : NULL;
}

mxjit_status mx_records_check_named(const char *path) {
    const char *named = named_path(path);
    if (named && access(named, R_OK) != 0)
        return MX_FAIL(MXJIT_BAD_FILE, "cannot read the tuning records %s%s: %s", named,
                       named == path ? "" : " (from MXJIT_RECORDS)", strerror(errno));
    return MXJIT_OK;
}

mxjit_status mx_records_open(mx_records *records, const char *path, const char *cache_dir) {
    path = named_path(path);
    bool named = path != NULL;
    if (named ? strcmp(path, "/dev/null") == 0 : !cache_dir)
        return MXJIT_OK;
    char *copy;
    if (asprintf(&copy, "%s%s", named ? path : cache_dir, named ? "" : "/tuning.json") < 0)
        return MX_OUT_OF_MEMORY();
    records->path = copy;
    pthread_mutex_init(&records->lock, NULL);
    mxjit_status status = mx_record_file_read(records->path, &records->document);
    return named ? status : MXJIT_OK;
}

void mx_records_close(mx_records *records) {
    free(records->path);
    json_decref(records->document);
}

/* With the quotes that JSON need not escape. */
mxjit_status mx_record_name(const mxjit_problem *problem, char text[MX_PROBLEM_LINE_BYTES]) {
    MX_TRY(mx_problem_identity(problem, text));
    for (char *quote = text; (quote = strchr(quote, '"'));)
        *quote = '\'';
    return MXJIT_OK;
}

/* ---- Finding -------------------------------------------------------------------------------- */

/* Who a record is for. The strings are borrowed. */
typedef struct {
    const char *device;
    const char *target;
    json_int_t compute_units;
} owner;

static bool read_record(json_t *entry, const char *problem, owner *by, mx_record *record) {
    const char *its_problem = json_string_value(json_object_get(entry, "problem"));
    json_int_t min_m, max_m, product;
    json_t *config;
    if (!its_problem || strcmp(its_problem, problem) != 0 ||
        json_unpack(entry, "{s:s, s:s, s:I, s:I, s:I, s:I, s:o}", "device", &by->device, "target",
                    &by->target, "compute_units", &by->compute_units, "min_m", &min_m, "max_m",
                    &max_m, "product", &product, "config", &config) != 0)
        return false;
    const char *search = json_string_value(json_object_get(entry, "search"));
    *record = (mx_record){min_m, max_m, product, .search = search ? strtoull(search, NULL, 16) : 0};
    size_t bytes = json_dumpb(config, record->config, sizeof record->config - 1, JSON_COMPACT);
    return bytes > 0 && bytes < sizeof record->config;
}

static void find_in(const mx_records *records, const char *problem, mx_tuned *tuned) {
    const json_t *list = mx_record_list(records->document);
    const mx_device_facts *facts = records->device;
    owner wanted = {records->is_gpu ? facts->name : NULL, facts->target, facts->compute_units};
    for (size_t i = json_array_size(list); i-- > 0 && tuned->count < MX_MAX_RECORDS;) {
        owner by;
        mx_record record;
        if (!read_record(json_array_get(list, i), problem, &by, &record) ||
            strcmp(by.target, wanted.target) != 0)
            continue;
        if (!wanted.device)
            wanted = by;
        if (strcmp(by.device, wanted.device) == 0 && by.compute_units == wanted.compute_units)
            tuned->records[tuned->count++] = record;
    }
}

void mx_records_find(const mx_records *records, const mxjit_problem *problem, mx_tuned *tuned) {
    memset(tuned, 0, sizeof *tuned);
    char text[MX_PROBLEM_LINE_BYTES];
    if (!records->path || mx_record_name(problem, text) != MXJIT_OK)
        return;
    pthread_mutex_t *lock = (pthread_mutex_t *)&records->lock;
    pthread_mutex_lock(lock);
    find_in(records, text, tuned);
    pthread_mutex_unlock(lock);
}

const mx_record *mx_tuned_at(const mx_tuned *tuned, int64_t m, int product) {
    for (int i = 0; i < tuned->count; i++)
        if (tuned->records[i].product == product && tuned->records[i].min_m <= m &&
            m <= tuned->records[i].max_m)
            return &tuned->records[i];
    return NULL;
}

uint64_t mx_tuned_digest(const mx_tuned *tuned) {
    uint64_t digest = 0;
    for (int i = 0; i < tuned->count; i++)
        digest = XXH3_64bits_withSeed(&tuned->records[i], offsetof(mx_record, search), digest);
    return digest;
}

/* ---- Adding --------------------------------------------------------------------------------- */

/* Takes over the reference to `list`, which is NULL if memory ran out. */
static mxjit_status add_list(mx_records *records, json_t *list) {
    if (!list)
        return MX_OUT_OF_MEMORY();
    json_t *document;
    mxjit_status status = mx_record_file_add(records->path, list, &document);
    json_decref(list);
    MX_TRY(status);
    pthread_mutex_lock(&records->lock);
    json_decref(records->document);
    records->document = document;
    pthread_mutex_unlock(&records->lock);
    return MXJIT_OK;
}

mxjit_status mx_records_check_writable(mx_records *records) {
    if (!records->path)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "tuning needs a cache folder, or else a file "
                                               "for its tuning records, such as $MXJIT_RECORDS");
    return add_list(records, json_array());
}

mxjit_status mx_records_add(mx_records *records, const mxjit_problem *problem,
                            const mx_record *record, double microseconds,
                            double default_microseconds) {
    const mx_device_facts *facts = records->device;
    char text[MX_PROBLEM_LINE_BYTES];
    char search[17];
    MX_TRY(mx_record_name(problem, text));
    (void)snprintf(search, sizeof search, "%016" PRIx64, record->search);
    return add_list(records,
                    json_pack("[{s:s, s:I, s:I, s:I, s:I, s:I, s:o, s:s, s:s, s:i, s:s, s:s}]", //
                              "problem", text,                                                  //
                              "min_m", (json_int_t)record->min_m,                               //
                              "max_m", (json_int_t)record->max_m,                               //
                              "product", (json_int_t)record->product,                           //
                              "ns", (json_int_t)llround(1000 * microseconds),                   //
                              "default_ns", (json_int_t)llround(1000 * default_microseconds),   //
                              "config", json_loads(record->config, 0, NULL),                    //
                              "device", facts->name,                                            //
                              "target", facts->target,                                          //
                              "compute_units", facts->compute_units,                            //
                              "mxjit", mxjit_version(),                                         //
                              "search", search));
}
