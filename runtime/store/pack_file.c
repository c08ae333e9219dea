/* Packs as files: a header, the parts, and then the index. A change to the encoding of any of them,
 * serial.c's included, needs a new version, and a reader for the old. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/files.h"
#include "runtime/base/lfs.h"
#include "runtime/base/status.h"
#include "runtime/program/wire.h"
#include "runtime/store/pack.h"

enum { VERSION = 1, LARGEST_BODY = INT32_MAX, SMALLEST_PART = 5 };

static const char magic[8] = "mxjit-pk";

/* Little-endian. */
typedef struct {
    char magic[8];
    uint64_t version;
    uint64_t body_bytes;
    uint64_t checksum;
} header;

/* The index is printed, so it holds nothing that a terminal would obey. */
static void transfer_label(mx_wire *s, char *text, int capacity) {
    mx_transfer_text(s, text, capacity);
    for (; *text; text++)
        s->failed |= *text < ' ' || *text > '~';
}

static void transfer_entry(mx_wire *s, mx_pack_entry *entry, int parts) {
    mx_pack_key *key = &entry->key;
    transfer_label(s, key->problem, MX_PROBLEM_LINE_BYTES);
    transfer_label(s, key->target, MX_TARGET_BYTES);
    INDEX(s, key->code, MXJIT_CODE_BINARY + 1);
    mx_transfer_key(s, &key->schedule);
    FIELD(s, key->min_m, 8, 1, INT64_MAX);
    FIELD(s, key->max_m, 8, key->min_m, INT64_MAX);
    FIELD(s, key->shared_bytes, 4, 0, INT32_MAX);
    INDEX(s, entry->chosen_by, MX_CHOOSER_COUNT);
    FIELD(s, entry->part_count, 2, 2, MX_MAX_ENTRY_PARTS);
    for (int i = 0; !s->failed && i < entry->part_count; i++)
        FIELD(s, entry->parts[i], 4, 0, parts - 1);
}

static void transfer_pack(mx_wire *s, void *object) {
    mxjit_pack *pack = object;
    int64_t most = mx_min(MX_MAX_PACK_ENTRIES * MX_MAX_ENTRY_PARTS, s->size / SMALLEST_PART);
    FIELD(s, pack->part_count, 4, 1, most);
    FIELD(s, pack->entry_count, 4, 1, MX_MAX_PACK_ENTRIES);
    if (s->decoding) {
        pack->parts = calloc((size_t)pack->part_count, sizeof *pack->parts);
        pack->entries = calloc((size_t)pack->entry_count, sizeof *pack->entries);
    }
    s->failed |= !pack->parts || !pack->entries;
    for (int i = 0; !s->failed && i < pack->part_count; i++)
        mx_transfer_bytes(s, &pack->parts[i]);
    for (int i = 0; !s->failed && i < pack->entry_count; i++)
        transfer_entry(s, &pack->entries[i], pack->part_count);
}

/* ---- Reading -------------------------------------------------------------------------------- */

static mxjit_status read_header(int file, const char *path, header *head) {
    char start[MX_LFS_OPENING_BYTES] = "";
    if (pread(file, start, sizeof start, 0) > 0 && mx_is_lfs_pointer(start, sizeof start))
        return MX_FAIL(MXJIT_BAD_FILE, MX_LFS_MESSAGE, path);
    struct stat about;
    if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode) ||
        !mx_read_all(file, head, sizeof *head) || memcmp(head->magic, magic, sizeof magic) != 0)
        return MX_FAIL(MXJIT_BAD_FILE, "%s is not a kernel pack", path);
    if (le64toh(head->version) != VERSION)
        return MX_FAIL(MXJIT_BAD_FILE,
                       "%s is a pack of format %" PRIu64 ", and mxjit %s reads format %d", path,
                       le64toh(head->version), mxjit_version(), VERSION);
    uint64_t found = (uint64_t)about.st_size - sizeof *head;
    if (found != le64toh(head->body_bytes) || found > LARGEST_BODY)
        return MX_FAIL(MXJIT_BAD_FILE,
                       "%s is damaged: its contents have %" PRIu64 " bytes, and not %" PRIu64, path,
                       found, le64toh(head->body_bytes));
    return MXJIT_OK;
}

static mxjit_status read_pack(int file, const char *path, mxjit_pack *pack) {
    header head;
    MX_TRY(read_header(file, path, &head));
    size_t size = le64toh(head.body_bytes);
    pack->path = strdup(path);
    void *body = pack->path ? malloc(size + 1) : NULL;
    if (!body)
        return MX_OUT_OF_MEMORY();
    const char *fault = NULL;
    if (!mx_read_all(file, body, size))
        fault = "it cannot be read to its end";
    else if (XXH3_64bits(body, size) != le64toh(head.checksum))
        fault = "its checksum is wrong";
    else if (!mx_wire_decode(transfer_pack, body, size, pack))
        fault = "its index makes no sense";
    free(body);
    return fault ? MX_FAIL(MXJIT_BAD_FILE, "%s is damaged: %s", path, fault) : MXJIT_OK;
}

mxjit_status mxjit_pack_open(const char *path, mxjit_pack **pack) {
    MX_TRY(mx_check_given("the place for the pack", pack));
    *pack = NULL;
    MX_TRY(mx_check_given("the path", path));
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not stall us */
    if (file < 0)
        return MX_FAIL(MXJIT_BAD_FILE, "cannot open the pack %s: %s", path, strerror(errno));
    mxjit_pack *opened = calloc(1, sizeof *opened);
    mxjit_status status = opened ? read_pack(file, path, opened) : MX_OUT_OF_MEMORY();
    close(file);
    if (status == MXJIT_OK)
        *pack = opened;
    else
        mxjit_pack_close(opened);
    return status;
}

void mxjit_pack_close(mxjit_pack *pack) {
    if (!pack)
        return;
    for (int i = 0; pack->parts && i < pack->part_count; i++)
        free(pack->parts[i].data);
    free(pack->parts);
    free(pack->entries);
    free(pack->path);
    free(pack);
}

/* ---- Writing -------------------------------------------------------------------------------- */

static bool write_contents(int file, const void *context) {
    const mx_bytes *body = context;
    header head = {
        .version = htole64(VERSION),
        .body_bytes = htole64(body->size),
        .checksum = htole64(XXH3_64bits(body->data, body->size)),
    };
    memcpy(head.magic, magic, sizeof magic);
    return mx_write_all(file, &head, sizeof head) && mx_write_all(file, body->data, body->size);
}

mxjit_status mxjit_pack_write(const mxjit_pack *pack, const char *path) {
    MX_TRY(mx_check_given("the pack", pack));
    MX_TRY(mx_check_given("the path", path));
    mx_bytes body;
    if (!mx_wire_encode(transfer_pack, pack, &body))
        return MX_OUT_OF_MEMORY();
    mxjit_status status = MXJIT_OK;
    if (body.size > LARGEST_BODY)
        status = MX_FAIL(MXJIT_UNSUPPORTED, "%s would pass the limit of 2 GiB", path);
    else if (!mx_file_replace(path, write_contents, &body))
        status = MX_FAIL(MXJIT_BAD_FILE, "cannot write %s: %s", path, strerror(errno));
    free(body.data);
    return status;
}
