#include "runtime/store/records.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "runtime/base/arithmetic.h"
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
    records->is_named = named;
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

static const char *text_of(const json_t *entry, const char *field) {
    const char *text = json_string_value(json_object_get(entry, field));
    return text ? text : "";
}

static mxjit_status read_record(json_t *entry, owner *by, mx_record *record) {
    static const char *const texts[] = {"device", "target"};
    static const char *const numbers[] = {"compute_units", "min_m", "max_m", "product"};
    json_int_t read[MX_COUNT(numbers)];
    for (int i = 0; i < MX_COUNT(texts); i++)
        if (!json_is_string(json_object_get(entry, texts[i])))
            return MX_FAIL(MXJIT_BAD_FILE, "\"%s\" must be a string", texts[i]);
    for (int i = 0; i < MX_COUNT(numbers); i++)
        if (json_unpack(entry, "{s:I}", numbers[i], &read[i]) != 0)
            return MX_FAIL(MXJIT_BAD_FILE, "\"%s\" must be a whole number", numbers[i]);
    *by = (owner){text_of(entry, "device"), text_of(entry, "target"), read[0]};
    *record = (mx_record){read[1], read[2], read[3],
                          .search = strtoull(text_of(entry, "search"), NULL, 16)};
    const json_t *config = json_object_get(entry, "config");
    size_t bytes = json_dumpb(config, record->config, sizeof record->config - 1, JSON_COMPACT);
    if (!json_is_object(config) || bytes == 0 || bytes >= sizeof record->config)
        return MX_FAIL(MXJIT_BAD_FILE, "\"config\" must be an object of under %zu bytes",
                       sizeof record->config);
    return MXJIT_OK;
}

mxjit_status mx_record_blame(const char *file, const char *problem) {
    return MX_FAIL(MXJIT_BAD_FILE, "%s: in a tuning record of %s, %s", file, problem,
                   mxjit_last_error());
}

static mxjit_status find_in(const mx_records *records, const char *problem, mx_tuned *tuned) {
    const json_t *list = mx_record_list(records->document);
    const mx_device_facts *facts = records->device;
    owner wanted = {records->is_gpu ? facts->name : NULL, facts->target, facts->compute_units};
    for (size_t i = json_array_size(list); i-- > 0 && tuned->count < MX_MAX_RECORDS;) {
        json_t *entry = json_array_get(list, i);
        if (strcmp(text_of(entry, "problem"), problem) != 0)
            continue;
        bool is_strict =
            records->is_named && strverscmp(text_of(entry, "mxjit"), mxjit_version()) <= 0;
        owner by;
        mx_record record;
        mxjit_status status = read_record(entry, &by, &record);
        if (status != MXJIT_OK && is_strict)
            return mx_record_blame(records->path, problem);
        if (status != MXJIT_OK || strcmp(by.target, wanted.target) != 0)
            continue;
        record.strict_file = is_strict ? records->path : NULL;
        if (!wanted.device)
            wanted = by;
        if (strcmp(by.device, wanted.device) == 0 && by.compute_units == wanted.compute_units)
            tuned->records[tuned->count++] = record;
    }
    return MXJIT_OK;
}

mxjit_status mx_records_find(const mx_records *records, const mxjit_problem *problem,
                             mx_tuned *tuned) {
    memset(tuned, 0, sizeof *tuned);
    char text[MX_PROBLEM_LINE_BYTES];
    if (!records->path || mx_record_name(problem, text) != MXJIT_OK)
        return MXJIT_OK;
    pthread_mutex_t *lock = (pthread_mutex_t *)&records->lock;
    pthread_mutex_lock(lock);
    mxjit_status status = find_in(records, text, tuned);
    pthread_mutex_unlock(lock);
    return status;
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
