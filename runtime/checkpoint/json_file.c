#include "runtime/checkpoint/json_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/files.h"
#include "runtime/base/status.h"

enum { MAX_BYTES = 256 << 20, MAX_COUNT = (1 << 30) - 1 };

/* A zero byte follows the data. */
typedef struct {
    char *data;
    size_t bytes;
} text;

static mxjit_status read_all(const char *path, int descriptor, text *file) {
    struct stat facts;
    if (fstat(descriptor, &facts) != 0 || !S_ISREG(facts.st_mode))
        return MX_FAIL(MXJIT_BAD_FILE, "%s is not a regular file", path);
    if (facts.st_size > MAX_BYTES)
        return MX_FAIL(MXJIT_BAD_FILE, "%s is over the limit of %d bytes", path, MAX_BYTES);
    file->bytes = (size_t)facts.st_size;
    file->data = calloc(file->bytes + 1, 1);
    if (!file->data)
        return MX_OUT_OF_MEMORY();
    if (!mx_read_all(descriptor, file->data, file->bytes))
        return MX_FAIL(MXJIT_BAD_FILE, "cannot read all of %s", path);
    return MXJIT_OK;
}

/* Makes UTF-16 single bytes. Only ASCII means anything to us, so the rest becomes '?'. */
static void narrow(text *file) {
    const unsigned char *bytes = (const unsigned char *)file->data;
    if (file->bytes < 2 || (bytes[0] && bytes[1] && bytes[0] < 0xfe))
        return;
    int low = bytes[0] == 0 || bytes[0] == 0xfe;
    size_t length = 0;
    for (size_t i = bytes[0] >= 0xfe ? 2 : 0; i + 1 < file->bytes; i += 2)
        file->data[length++] = bytes[i + !low] || bytes[i + low] > 127 ? '?' : file->data[i + low];
    file->data[file->bytes = length] = 0;
}

/* Overwrites what JSON lacks, in place, so that errors keep their columns: a byte order mark, and
 * the words that Python writes for floats that are not finite. */
static void blank_extras(text *file) {
    static const char *const words[] = {"NaN", "Infinity"};
    if (strncmp(file->data, "\xef\xbb\xbf", 3) == 0)
        memset(file->data, ' ', 3);
    bool quoted = false;
    for (size_t place = 0; place < file->bytes; place++) {
        char *at = file->data + place;
        quoted ^= *at == '"';
        place += quoted && *at == '\\';
        for (int i = 0; !quoted && i < MX_COUNT(words); i++)
            if (*at == words[i][0] && strncmp(at, words[i], strlen(words[i])) == 0) {
                memset(at, ' ', strlen(words[i]));
                memcpy(at, "0.5", 3); /* no size, should anybody take it for one */
            }
    }
}

static mxjit_status parse(const char *path, text *file, json_t **object) {
    narrow(file);
    blank_extras(file);
    json_error_t error;
    *object = json_loadb(file->data, file->bytes, JSON_DECODE_INT_AS_REAL, &error);
    if (!*object && json_error_code(&error) == json_error_invalid_utf8) { /* some code page */
        for (size_t i = 0; i < file->bytes; i++)
            file->data[i] = (unsigned char)file->data[i] > 127 ? '?' : file->data[i];
        *object = json_loadb(file->data, file->bytes, JSON_DECODE_INT_AS_REAL, &error);
    }
    if (!*object)
        return MX_FAIL(MXJIT_BAD_FILE, "%s is not JSON: line %d, column %d: %s", path, error.line,
                       error.column, error.text);
    if (json_is_object(*object))
        return MXJIT_OK;
    json_decref(*object);
    *object = NULL;
    return MX_FAIL(MXJIT_BAD_FILE, "%s holds an array, not an object", path);
}

mxjit_status mx_json_read(const char *folder, const char *name, json_t **object) {
    *object = NULL;
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX)
        return MX_FAIL(MXJIT_BAD_FILE, "the path of %s is too long", name);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return errno == ENOENT
                   ? MXJIT_OK
                   : MX_FAIL(MXJIT_BAD_FILE, "cannot open %s: %s", path, strerror(errno));
    text file = {0};
    mxjit_status status = read_all(path, descriptor, &file);
    close(descriptor);
    if (status == MXJIT_OK)
        status = parse(path, &file, object);
    free(file.data);
    return status;
}

const char *mx_json_text(const json_t *object, const char *key) {
    const char *value = json_string_value(json_object_get(object, key));
    return value ? value : "";
}

bool mx_json_is(const json_t *object, const char *key, const char *expected) {
    return strcmp(mx_json_text(object, key), expected) == 0;
}

int mx_json_word(const json_t *object, const char *key, const mx_word *words) {
    while (words->name && !mx_json_is(object, key, words->name))
        words++;
    return words->name ? words->value : -1;
}

mxjit_status mx_json_count(const json_t *object, const char *key, int64_t *count) {
    const json_t *member = mx_json_get(object, key);
    if (!member)
        return MXJIT_OK;
    double value = json_is_number(member) ? json_number_value(member) : -1;
    if (value < 0 || value > MAX_COUNT || value != (double)(int64_t)value)
        return MX_FAIL(MXJIT_BAD_FILE, "'%s' must be a whole number from 0 to %d", key, MAX_COUNT);
    *count = (int64_t)value;
    return MXJIT_OK;
}
