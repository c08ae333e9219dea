#include "runtime/checkpoint/shards.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/status.h"
#include "runtime/checkpoint/pattern.h"

#define LONE_FILE "model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"

/* Makes each safetensors file of the folder a key of `names`, with no index yet. */
static mxjit_status list_folder(const char *folder, json_object *names) {
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, versionsort);
    if (count < 0) /* a folder that is not there is reported as its config is sought */
        return errno == ENOENT
                   ? MXJIT_OK
                   : MX_FAIL(MXJIT_BAD_FILE, "cannot list %s: %s", folder, strerror(errno));
    int failed = 0;
    for (int i = 0; i < count; i++) {
        if (fnmatch("*.safetensors", entries[i]->d_name, FNM_PERIOD) == 0)
            failed |= json_object_object_add(names, entries[i]->d_name, NULL);
        free(entries[i]);
    }
    free(entries);
    return failed ? MX_OUT_OF_MEMORY() : MXJIT_OK;
}

static mxjit_status open_file(mx_shards *shards, const char *name) {
    char path[PATH_MAX + NAME_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", shards->folder, name);
    MX_TRY(mxjit_safetensors_open(path, &shards->files[shards->count]));
    shards->count++;
    return MXJIT_OK;
}

static mxjit_status add_whole_file(mx_shards *shards, const char *name) {
    MX_TRY(open_file(shards, name));
    const mxjit_safetensors *file = shards->files[shards->count - 1];
    for (size_t i = 0; i < mxjit_safetensors_count(file); i++) {
        const char *tensor = mxjit_safetensors_name(file, i);
        if (mx_json_get(shards->homes, tensor))
            return MX_FAIL(MXJIT_BAD_FILE, "%s: tensor '%s' is in %s and in another file too",
                           shards->folder, tensor, name);
        MX_TRY(mx_json_put(shards->homes, tensor, shards->count - 1));
    }
    return MXJIT_OK;
}

static mxjit_status add_indexed(mx_shards *shards, const json_object *index, json_object *names) {
    const json_object *map = mx_json_get(index, "weight_map");
    if (!json_object_is_type(map, json_type_object))
        return MX_FAIL(MXJIT_BAD_FILE, "%s/" INDEX_FILE " has no 'weight_map'", shards->folder);
    MX_JSON_EACH(entry, map) {
        const char *tensor = entry->k, *name = mx_json_string(lh_entry_v(entry));
        if (!json_object_object_get_ex(names, name, NULL))
            return MX_FAIL(MXJIT_BAD_FILE, "%s lacks the file '%s', where the index puts '%s'",
                           shards->folder, name, tensor);
        if (!mx_json_get(names, name)) {
            MX_TRY(open_file(shards, name));
            MX_TRY(mx_json_put(names, name, shards->count - 1));
        }
        size_t home = (size_t)json_object_get_int64(mx_json_get(names, name));
        if (!mxjit_safetensors_contains(shards->files[home], tensor))
            return MX_FAIL(MXJIT_BAD_FILE, "%s/%s has no tensor '%s', though the index says so",
                           shards->folder, name, tensor);
        MX_TRY(mx_json_put(shards->homes, tensor, home));
    }
    /* An index may be older than its files, and a bias that it omits must not be lost. */
    for (size_t home = 0; home < shards->count; home++) {
        const char *tensor;
        for (size_t i = 0; (tensor = mxjit_safetensors_name(shards->files[home], i)); i++)
            if (!mx_json_get(shards->homes, tensor))
                MX_TRY(mx_json_put(shards->homes, tensor, home));
    }
    return MXJIT_OK;
}

/* As in transformers, the lone file prevails over an index, which may be left from older shards. */
static mxjit_status add_files(mx_shards *shards, json_object *names) {
    MX_TRY(list_folder(shards->folder, names));
    if (!mx_json_first(names))
        return MXJIT_OK;
    shards->files = calloc((size_t)json_object_object_length(names), sizeof(mxjit_safetensors *));
    if (!shards->files)
        return MX_OUT_OF_MEMORY();
    if (json_object_object_get_ex(names, LONE_FILE, NULL))
        return add_whole_file(shards, LONE_FILE);
    json_object *index;
    MX_TRY(mx_json_read(shards->folder, INDEX_FILE, &index));
    if (index) {
        mxjit_status status = add_indexed(shards, index, names);
        json_object_put(index);
        return status;
    }
    MX_JSON_EACH(file, names) {
        MX_TRY(add_whole_file(shards, file->k));
    }
    return MXJIT_OK;
}

mxjit_status mx_shards_open(const char *folder, mx_shards *shards) {
    *shards = (mx_shards){.folder = folder, .homes = json_object_new_object()};
    json_object *names = json_object_new_object();
    mxjit_status status = names && shards->homes ? add_files(shards, names) : MX_OUT_OF_MEMORY();
    json_object_put(names);
    return status;
}

void mx_shards_close(mx_shards *shards) {
    for (size_t i = 0; i < shards->count; i++)
        mxjit_safetensors_close(shards->files[i]);
    free(shards->files);
    json_object_put(shards->homes);
}

static const json_object *home_of(const mx_shards *shards, const char *stem, const char *suffix,
                                  char name[MX_LAYER_NAME_BYTES]) {
    bool fits = snprintf(name, MX_LAYER_NAME_BYTES, "%s%s", stem, suffix) < MX_LAYER_NAME_BYTES;
    return fits ? mx_json_get(shards->homes, name) : NULL;
}

bool mx_shards_contain(const mx_shards *shards, const char *stem, const char *suffix) {
    char name[MX_LAYER_NAME_BYTES];
    return home_of(shards, stem, suffix, name) != NULL;
}

mxjit_status mx_shards_find(const mx_shards *shards, const char *stem, const char *suffix,
                            mxjit_tensor *tensor) {
    char name[MX_LAYER_NAME_BYTES];
    const json_object *home = home_of(shards, stem, suffix, name);
    if (!home)
        return MX_FAIL(MXJIT_BAD_FILE, "%s has no tensor '%s'%s", shards->folder, name,
                       shards->count ? "" : ", nor any safetensors file");
    return mxjit_safetensors_find(shards->files[json_object_get_int64(home)], name, tensor);
}
