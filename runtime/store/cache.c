/* An entry is one file, FOLDER/KEY.KIND: a header, and then a kernel or a program as serial.c
 * writes it. Nothing is flushed to the disk, since the checksum catches what a crash leaves. */
#include "runtime/store/cache.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "generator_identity.h"
#include "runtime/base/files.h"
#include "runtime/base/status.h"
#include "runtime/program/serial.h"

enum { ENTRY_VERSION = 1, LARGEST_ENTRY = 256 << 20, DEFAULT_LIMIT = 1 << 30 };

/* An entry's time tells eviction when it was last used, to within this. */
enum { STALE_SECONDS = 3600 };

enum { WORD_DIGITS = 16 };

typedef struct {
    char magic[8];
    const char *suffix;
} entry_kind;

static const entry_kind kernel_entry = {"mxjit-k", "kernel"};
static const entry_kind program_entry = {"mxjit-p", "program"};

/* Little-endian. It repeats the key, which exposes a file that took another's name. */
typedef struct {
    char magic[8];
    uint64_t version;
    uint64_t key_high;
    uint64_t key_low;
    uint64_t checksum;
} entry_header;

static entry_header header_for(const entry_kind *kind, mx_key key, mx_bytes body) {
    entry_header header = {
        .version = htole64(ENTRY_VERSION),
        .key_high = htole64(key.high),
        .key_low = htole64(key.low),
        .checksum = htole64(XXH3_64bits(body.data, body.size)),
    };
    memcpy(header.magic, kind->magic, sizeof header.magic);
    return header;
}

static bool entry_path(const char *folder, const entry_kind *kind, mx_key key,
                       char path[PATH_MAX]) {
    return folder && snprintf(path, PATH_MAX, "%s/%016" PRIx64 "%016" PRIx64 ".%s", folder,
                              key.high, key.low, kind->suffix) < PATH_MAX;
}

static bool read_body(int file, const entry_kind *kind, mx_key key, mx_bytes *body) {
    struct stat about;
    entry_header found;
    if (fstat(file, &about) != 0 || about.st_size <= (off_t)sizeof found ||
        about.st_size > LARGEST_ENTRY || !mx_read_all(file, &found, sizeof found))
        return false;
    body->size = (size_t)about.st_size - sizeof found;
    body->data = malloc(body->size);
    if (!body->data || !mx_read_all(file, body->data, body->size))
        return false;
    entry_header expected = header_for(kind, key, *body);
    return memcmp(&found, &expected, sizeof found) == 0;
}

static void mark_used(int file) {
    struct stat about;
    if (fstat(file, &about) == 0 && about.st_mtime < time(NULL) - STALE_SECONDS)
        (void)futimens(file, NULL);
}

/* The caller frees the body, even after a miss. */
static bool read_entry(const char *folder, const entry_kind *kind, mx_key key, bool is_use,
                       mx_bytes *body) {
    char path[PATH_MAX];
    if (!entry_path(folder, kind, key, path))
        return false;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe there must not stall us */
    if (file < 0)
        return false;
    bool found = read_body(file, kind, key, body);
    if (found && is_use)
        mark_used(file);
    close(file);
    return found;
}

typedef struct {
    entry_header header;
    mx_bytes body;
} whole_entry;

static bool write_whole(int file, const void *context) {
    const whole_entry *entry = context;
    return mx_write_all(file, &entry->header, sizeof entry->header) &&
           mx_write_all(file, entry->body.data, entry->body.size);
}

static void write_entry(const char *folder, const entry_kind *kind, mx_key key, mx_bytes body) {
    char path[PATH_MAX];
    if (!entry_path(folder, kind, key, path))
        return;
    mx_make_parents(path);
    (void)mx_file_publish(path, write_whole, &(whole_entry){header_for(kind, key, body), body});
}

static char *join(const char *head, const char *tail) {
    char *path;
    return asprintf(&path, "%s%s", head, tail) < 0 ? NULL : path;
}

char *mx_cache_default_folder(void) {
    const char *chosen = secure_getenv("MXJIT_CACHE_DIR");
    if (chosen && chosen[0] != '\0')
        return strdup(chosen);
    const char *caches = secure_getenv("XDG_CACHE_HOME");
    if (caches && caches[0] == '/')
        return join(caches, "/mxjit");
    const char *home = secure_getenv("HOME");
    return home && home[0] == '/' ? join(home, "/.cache/mxjit") : NULL;
}

mxjit_status mx_cache_default_limit(int64_t *bytes) {
    const char *text = secure_getenv("MXJIT_CACHE_LIMIT");
    *bytes = DEFAULT_LIMIT;
    if (!text || text[0] == '\0')
        return MXJIT_OK;
    static const char units[] = "KMGT";
    char *end;
    int64_t count = strtoll(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    if (end[unit != NULL] != '\0' || count < 1 || count > INT64_MAX >> shift)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "MXJIT_CACHE_LIMIT is '%s', but must be a positive size such as 500M or 2G",
                       text);
    *bytes = count << shift;
    return MXJIT_OK;
}

mx_key mx_cache_key(const char *description) {
    XXH128_hash_t parts[] = {
        XXH3_128bits(MX_GENERATOR_IDENTITY, strlen(MX_GENERATOR_IDENTITY)),
        XXH3_128bits(description, strlen(description)),
    };
    XXH128_hash_t hash = XXH3_128bits(parts, sizeof parts);
    return (mx_key){.high = hash.high64, .low = hash.low64};
}

bool mx_cache_load_kernel(const char *folder, mx_key key, mx_kernel *kernel) {
    mx_bytes body = {0};
    bool found = read_entry(folder, &kernel_entry, key, true, &body) &&
                 mx_kernel_decode(body.data, body.size, kernel);
    if (found)
        kernel->origin = MX_FROM_CACHE;
    free(body.data);
    return found;
}

void mx_cache_store_kernel(const char *folder, const mx_kernel *kernel) {
    mx_bytes body = {0};
    if (folder && mx_kernel_encode(kernel, &body))
        write_entry(folder, &kernel_entry, kernel->key, body);
    free(body.data);
}

mx_program *mx_cache_load_program(const char *folder, mx_key key) {
    mx_bytes body = {0};
    bool found = read_entry(folder, &program_entry, key, true, &body);
    mx_program *program = found ? mx_program_decode(body.data, body.size) : NULL;
    free(body.data);
    for (int i = 0; program && i < program->kernel_count; i++) {
        if (!mx_cache_load_kernel(folder, program->kernels[i].key, &program->kernels[i])) {
            mx_program_free(program);
            return NULL;
        }
    }
    return program;
}

void mx_cache_store_program(const char *folder, mx_key key, const mx_program *program) {
    mx_bytes body = {0};
    if (folder && mx_program_encode(program, &body))
        write_entry(folder, &program_entry, key, body);
    free(body.data);
}

/* ---- For upkeep ----------------------------------------------------------------------------- */

/* NULL unless the name opens with KEY.KIND. */
static const entry_kind *kind_of(const char *name, const char **rest) {
    if (strspn(name, "0123456789abcdef") != (size_t)2 * WORD_DIGITS || name[2 * WORD_DIGITS] != '.')
        return NULL;
    const char *suffix = name + 2 * WORD_DIGITS + 1;
    const entry_kind *kind = suffix[0] == kernel_entry.suffix[0] ? &kernel_entry : &program_entry;
    if (strncmp(suffix, kind->suffix, strlen(kind->suffix)) != 0)
        return NULL;
    *rest = suffix + strlen(kind->suffix);
    return kind;
}

bool mx_cache_owns(const char *name, bool *is_draft) {
    const char *rest;
    if (!kind_of(name, &rest))
        return false;
    *is_draft = mx_is_draft_suffix(rest);
    return *is_draft || rest[0] == '\0';
}

static uint64_t read_word(const char *digits) {
    char word[WORD_DIGITS + 1] = "";
    return strtoull(memcpy(word, digits, WORD_DIGITS), NULL, 16);
}

bool mx_cache_examine(const char *folder, const char *name, char kernel_name[MX_NAME_BYTES]) {
    const char *rest;
    const entry_kind *kind = kind_of(name, &rest);
    mx_key key = {read_word(name), read_word(name + WORD_DIGITS)};
    mx_bytes body = {0};
    mx_kernel kernel = {0};
    bool sound = kind && read_entry(folder, kind, key, false, &body);
    if (sound && kind == &kernel_entry)
        (void)mx_kernel_decode(body.data, body.size, &kernel); /* another build's may not decode */
    memcpy(kernel_name, kernel.name, MX_NAME_BYTES);
    free(kernel.binary.data);
    free(body.data);
    return sound;
}
