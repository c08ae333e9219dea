#include "runtime/store/record_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mxjit_tune.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/files.h"
#include "runtime/base/lfs.h"
#include "runtime/base/status.h"

enum { VERSION = 1, LARGEST_FILE = 64 << 20, LOCK_SECONDS = 20, LOCK_TRIES_PER_SECOND = 200 };

static const char format_name[] = "mxjit tuning records";

static mxjit_status cannot(const char *verb, const char *path) {
    return MX_FAIL(MXJIT_BAD_FILE, "cannot %s the tuning records %s: %s", verb, path,
                   strerror(errno));
}

/* ---- Reading -------------------------------------------------------------------------------- */

static mxjit_status check_document(const char *path, json_t *document) {
    const char *format = "";
    json_int_t version = 0;
    if (json_unpack(document, "{s:s, s:I}", "format", &format, "version", &version) != 0 ||
        strcmp(format, format_name) != 0 || version < 1)
        return MX_FAIL(MXJIT_BAD_FILE, "%s is not a file of %s", path, format_name);
    if (version > VERSION)
        return MX_FAIL(MXJIT_BAD_FILE,
                       "%s has tuning records of version %lld, and mxjit %s reads up to version %d",
                       path, (long long)version, mxjit_version(), VERSION);
    if (!json_is_array(mx_record_list(document)))
        return MX_FAIL(MXJIT_BAD_FILE, "%s lacks its list of \"records\"", path);
    return MXJIT_OK;
}

static mxjit_status start_document(json_t **document) {
    *document = json_pack("{s:s, s:i, s:[]}", "format", format_name, "version", VERSION, "records");
    return *document ? MXJIT_OK : MX_OUT_OF_MEMORY();
}

static size_t read_some(void *buffer, size_t bytes, void *descriptor) {
    return (size_t)TEMP_FAILURE_RETRY(read(*(int *)descriptor, buffer, bytes));
}

static mxjit_status parse(const char *path, int descriptor, json_t **document) {
    struct stat about;
    if (fstat(descriptor, &about) != 0)
        return cannot("read", path);
    if (!S_ISREG(about.st_mode) || about.st_size > LARGEST_FILE)
        return MX_FAIL(MXJIT_BAD_FILE, "the tuning records %s must be a file of at most %d MiB",
                       path, LARGEST_FILE >> 20);
    if (about.st_size == 0)
        return start_document(document);

    char start[MX_LFS_OPENING_BYTES] = "";
    if (pread(descriptor, start, sizeof start, 0) < 0)
        return cannot("read", path);
    if (mx_is_lfs_pointer(start, sizeof start))
        return MX_FAIL(MXJIT_BAD_FILE, MX_LFS_MESSAGE, path);
    if (memcmp(start, "\xEF\xBB\xBF", 3) == 0) /* some editors write a byte order mark */
        (void)lseek(descriptor, 3, SEEK_SET);
    json_error_t error;
    json_t *parsed = json_load_callback(read_some, &descriptor, JSON_REJECT_DUPLICATES, &error);
    if (!parsed)
        return MX_FAIL(MXJIT_BAD_FILE, "%s:%d: the tuning records are damaged: %s", path,
                       error.line, error.text);
    mxjit_status status = check_document(path, parsed);
    if (status == MXJIT_OK)
        *document = parsed;
    else
        json_decref(parsed);
    return status;
}

mxjit_status mx_record_file_read(const char *path, json_t **document) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return errno == ENOENT ? start_document(document) : cannot("read", path);
    mxjit_status status = parse(path, descriptor, document);
    close(descriptor);
    return status;
}

/* ---- Writing -------------------------------------------------------------------------------- */

/* Text for free(). What lacks a field of the key is known by all that it has. */
static char *key_of(const json_t *record) {
    static const char *const fields[] = {"device", "target", "compute_units", "problem",
                                         "min_m",  "max_m",  "product"};
    json_t *key = json_array();
    bool whole = true;
    for (int i = 0; i < MX_COUNT(fields); i++)
        whole &= json_array_append(key, json_object_get(record, fields[i])) == 0;
    char *text = json_dumps(whole ? key : record, JSON_ENCODE_ANY | JSON_SORT_KEYS);
    json_decref(key);
    return text;
}

/* `by_key` keeps its order. A newer record goes last, where it overrules any other, and takes over
 * the fields that only its predecessor had, such as a user's note. */
static bool put_all(json_t *by_key, const json_t *records) {
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(records); i++) {
        json_t *record = json_copy(json_array_get(records, i));
        char *key = key_of(record);
        (void)json_object_update_missing(record, json_object_get(by_key, key));
        (void)json_object_del(by_key, key);
        ok = json_object_set_new(by_key, key, record) == 0;
        free(key);
    }
    return ok;
}

static bool add_records(json_t *list, const json_t *records) {
    json_t *by_key = json_object(), *record;
    const char *key;
    bool ok = put_all(by_key, list) && put_all(by_key, records) && json_array_clear(list) == 0;
    json_object_foreach(by_key, key, record) {
        ok = ok && json_array_append(list, record) == 0;
    }
    json_decref(by_key);
    return ok;
}

static bool print_text(FILE *file, const char *text) {
    return fputs(text, file) >= 0;
}

static bool print_value(FILE *file, const json_t *value) {
    return json_dumpf(value, file, JSON_ENCODE_ANY) == 0;
}

/* One line for each record, which suits grep and diff. */
static bool print_document(FILE *file, json_t *document) {
    bool ok = print_text(file, "{");
    const char *name;
    json_t *value;
    json_object_foreach(document, name, value) {
        json_t *quoted = json_string(name);
        if (value != mx_record_list(document))
            ok = ok && print_value(file, quoted) && print_text(file, ": ") &&
                 print_value(file, value) && print_text(file, ", ");
        json_decref(quoted);
    }
    ok = ok && print_text(file, "\"records\": [");
    size_t i;
    json_array_foreach(mx_record_list(document), i, value) {
        ok = ok && print_text(file, i ? ",\n" : "\n") && print_value(file, value);
    }
    return ok && print_text(file, "\n]}\n");
}

static bool write_document(int descriptor, const void *document) {
    char *text = NULL;
    size_t bytes = 0;
    FILE *memory = open_memstream(&text, &bytes);
    if (!memory)
        return false;
    bool ok = print_document(memory, (json_t *)document);
    ok = fclose(memory) == 0 && ok;
    if (bytes > LARGEST_FILE)
        errno = EFBIG;
    ok = ok && bytes <= LARGEST_FILE && mx_write_all(descriptor, text, bytes);
    free(text);
    return ok;
}

/* A lock dies with its process, so none is ever stale. But the writer before us may have replaced
 * the file that we locked. */
static bool try_lock(const char *path, int descriptor) {
    struct stat locked, named;
    return flock(descriptor, LOCK_EX | LOCK_NB) == 0 && fstat(descriptor, &locked) == 0 &&
           stat(path, &named) == 0 && locked.st_ino == named.st_ino;
}

static mxjit_status open_locked(const char *path, int *descriptor) {
    mx_make_parents(path);
    for (int tries = 0; tries < LOCK_SECONDS * LOCK_TRIES_PER_SECOND; tries++) {
        *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, MX_FILE_MODE);
        if (*descriptor < 0)
            return cannot("write", path);
        if (try_lock(path, *descriptor))
            return MXJIT_OK;
        close(*descriptor);
        usleep(1000000 / LOCK_TRIES_PER_SECOND);
    }
    return MX_FAIL(MXJIT_BAD_FILE,
                   "cannot lock the tuning records %s within %d s: another process holds them, or "
                   "the file system has no locks",
                   path, LOCK_SECONDS);
}

static mxjit_status rewrite(const char *path, const json_t *records, json_t *document) {
    if (!add_records(mx_record_list(document), records))
        return MX_OUT_OF_MEMORY();
    return mx_file_replace(path, write_document, document) ? MXJIT_OK : cannot("write", path);
}

mxjit_status mx_record_file_add(const char *path, const json_t *records, json_t **document) {
    int descriptor;
    MX_TRY(open_locked(path, &descriptor));
    json_t *current = NULL;
    mxjit_status status = parse(path, descriptor, &current);
    if (status == MXJIT_OK)
        status = rewrite(path, records, current);
    (void)flock(descriptor, LOCK_UN); /* a child that was forked meanwhile shares the lock */
    close(descriptor);
    if (status == MXJIT_OK)
        *document = current;
    else
        json_decref(current);
    return status;
}

mxjit_status mxjit_records_merge(const char *into, const char *from) {
    MX_TRY(mx_check_given("the file to merge into", into));
    MX_TRY(mx_check_given("the file to merge from", from));
    if (access(from, R_OK) != 0)
        return cannot("read", from);
    json_t *given, *merged = NULL;
    MX_TRY(mx_record_file_read(from, &given));
    mxjit_status status = mx_record_file_add(into, mx_record_list(given), &merged);
    json_decref(given);
    json_decref(merged);
    return status;
}
