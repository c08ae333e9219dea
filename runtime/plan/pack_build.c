/* Building a pack from a manifest, and checking that a pack has all that such a build would
 * give. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/plan/manifest.h"
#include "runtime/plan/request.h"
#include "runtime/program/serial.h"

enum { MOST_TARGETS = 32, KNOWN_FLAGS = MXJIT_PACK_WITH_IR };

/* The entries that are asked for: every item of the manifest, for every target and kind of code. */
typedef struct {
    const mxjit_manifest *manifest;
    mxjit_pack_options options;
    int kinds;
    int device_count;
    int count;
} order;

static mxjit_status read_order(const mxjit_manifest *manifest, const mxjit_pack_options *options,
                               order *o) {
    MX_TRY(mx_check_given("the manifest", manifest));
    MX_TRY(MX_SIZED_READ(mxjit_pack_options, options, &o->options));
    if (o->options.flags & ~(uint64_t)KNOWN_FLAGS)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the pack's options have unknown flags");
    int targets = 0;
    while (o->options.targets && targets <= MOST_TARGETS && o->options.targets[targets])
        targets++;
    if (targets == 0 || targets > MOST_TARGETS)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "a pack takes from 1 to %d targets", MOST_TARGETS);
    if (manifest->count == 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the manifest has no problems");
    o->manifest = manifest;
    o->kinds = o->options.flags & MXJIT_PACK_WITH_IR ? 2 : 1;
    o->device_count = targets * o->kinds;
    o->count = o->device_count * manifest->count;
    return MXJIT_OK;
}

static const char *target_of(const order *o, int device) {
    return o->options.targets[device / o->kinds];
}

static mx_binary_kind kind_of(const order *o, int device) {
    return device % o->kinds ? MX_LOADS_IR : MX_LOADS_NATIVE;
}

/* ---- Checking ------------------------------------------------------------------------------- */

static mxjit_status find_item(const mxjit_pack *pack, const order *o, int index) {
    const mx_manifest_item *item = &o->manifest->items[index / o->device_count];
    int device = index % o->device_count;
    mx_request request = {.problem = &item->problem, .schedule = item->schedule};
    mx_pack_key wanted;
    const mx_pack_entry *entry;
    MX_TRY(mx_pack_key_of(request.problem, request.schedule, target_of(o, device),
                          kind_of(o, device), &wanted));
    return mx_pack_find(pack, &wanted, &entry);
}

mxjit_status mxjit_pack_covers(const mxjit_pack *pack, const mxjit_manifest *manifest,
                               const mxjit_pack_options *options) {
    MX_TRY(mx_check_given("the pack", pack));
    order o;
    MX_TRY(read_order(manifest, options, &o));
    char misses[MX_MESSAGE_BYTES - 64] = "";
    int missing = 0;
    for (int i = 0; i < o.count; i++) {
        if (find_item(pack, &o, i) == MXJIT_OK)
            continue;
        missing++;
        size_t used = strlen(misses);
        if (used + 1 + strlen(mxjit_last_error()) < sizeof misses)
            (void)snprintf(misses + used, sizeof misses - used, "\n%s", mxjit_last_error());
    }
    if (missing)
        return MX_FAIL(MXJIT_NO_KERNEL, "%d of %d entries are missing, among them:%s", missing,
                       o.count, misses);
    return MXJIT_OK;
}

/* ---- Building ------------------------------------------------------------------------------- */

typedef struct {
    mxjit_problem problem;
    mx_request request;
} wish;

typedef struct {
    int device_count;
    mxjit_device *devices[3 * MOST_TARGETS];
    int count;
    wish *wishes;
    mx_build *builds;
    mxjit_pack *loose; /* unsorted, and with parts that repeat */
} workshop;

/* Without the cache, which may hold what a driver or another toolkit assembled. */
static mxjit_status add_device(workshop *shop, const order *o, int index, int shared_bytes) {
    mxjit_device_options options = {
        .size = sizeof options,
        .backend = MXJIT_BACKEND_OFFLINE,
        .target = target_of(o, index),
        .flags = MXJIT_DEVICE_NO_CACHE,
        .records = o->options.records,
    };
    mxjit_device *device;
    MX_TRY(mx_records_check_named(options.records));
    MX_TRY(mxjit_device_open(&options, &device));
    shop->devices[shop->device_count++] = device;
    device->offline_kind = kind_of(o, index);
    if (shared_bytes)
        device->facts.shared_bytes = shared_bytes;
    return MXJIT_OK;
}

/* A target's smallest part gets entries of its own, which merge away where it needs none. */
static mxjit_status open_devices(workshop *shop, const order *o) {
    for (int i = 0; i < o->device_count; i++) {
        MX_TRY(add_device(shop, o, i, 0));
        int least = mx_linked_jit->least_shared_bytes(target_of(o, i));
        if (least && kind_of(o, i) == MX_LOADS_NATIVE)
            MX_TRY(add_device(shop, o, i, least));
    }
    return MXJIT_OK;
}

static mxjit_status prepare(mxjit_device *device, const mx_manifest_item *item, wish *w,
                            mx_build *build) {
    mxjit_plan_options options = {
        .size = sizeof options, .schedule = item->schedule, .schedule_name = item->schedule_name};
    MX_TRY(mx_request_read(device, &item->problem, &options, &w->problem, &w->request));
    *build = (mx_build){.device = device, .request = &w->request};
    mxjit_status status = mx_linked_jit->supported(&device->facts, &w->problem);
    if (status != MXJIT_OK)
        mx_set_error("%s on %s: %s", item->key.problem, device->facts.target, mxjit_last_error());
    return status;
}

/* Cubins and code objects are both ELF files. */
static bool is_binary(const mx_kernel *kernel) {
    return strncmp(kernel->binary.data, "\177ELF", 4) == 0;
}

static mxjit_status add_entry(mxjit_pack *pack, const mx_build *build) {
    const mx_program *program = build->program;
    mx_pack_entry *entry = &pack->entries[pack->entry_count++];
    MX_TRY(mx_pack_key_of(build->request->problem, build->request->schedule,
                          build->device->facts.target, mx_device_loads(build->device),
                          &entry->key));
    for (int i = 0; i < program->bucket_count; i++)
        entry->chosen_by = (mx_chooser)mx_max(entry->chosen_by, program->buckets[i].chosen_by);
    mx_bytes *parts = &pack->parts[pack->part_count];
    for (entry->part_count = 0; entry->part_count <= program->kernel_count; entry->part_count++)
        entry->parts[entry->part_count] = pack->part_count++;
    bool encoded = mx_program_encode(program, &parts[0]);
    entry->key.shared_bytes = 0;
    for (int i = 0; encoded && i < program->kernel_count; i++) {
        const mx_kernel *kernel = &program->kernels[i];
        encoded = mx_kernel_encode(kernel, &parts[1 + i]);
        entry->key.shared_bytes = (int)mx_max(entry->key.shared_bytes, kernel->recipe.shared_bytes);
        if (entry->key.code == MXJIT_CODE_BINARY && !is_binary(kernel))
            entry->key.code = MXJIT_CODE_ASSEMBLY;
    }
    return encoded ? MXJIT_OK : MX_OUT_OF_MEMORY();
}

static mxjit_status make_room(workshop *shop) {
    if (shop->count < 1 || shop->count > MX_MAX_PACK_ENTRIES)
        return MX_FAIL(MXJIT_UNSUPPORTED, "the pack would have %d entries, and the limit is %d",
                       shop->count, MX_MAX_PACK_ENTRIES);
    size_t count = (size_t)shop->count;
    shop->wishes = calloc(count, sizeof *shop->wishes);
    shop->builds = calloc(count, sizeof *shop->builds);
    shop->loose = calloc(1, sizeof *shop->loose);
    if (!shop->wishes || !shop->builds || !shop->loose)
        return MX_OUT_OF_MEMORY();
    shop->loose->entries = calloc(count, sizeof(mx_pack_entry));
    shop->loose->parts = calloc(count * MX_MAX_ENTRY_PARTS, sizeof(mx_bytes));
    return shop->loose->entries && shop->loose->parts ? MXJIT_OK : MX_OUT_OF_MEMORY();
}

static mxjit_status build_in(workshop *shop, const order *o, mxjit_pack **pack) {
    MX_TRY(open_devices(shop, o));
    int devices = shop->device_count;
    shop->count = devices * o->manifest->count;
    MX_TRY(make_room(shop));
    for (int i = 0; i < shop->count; i++)
        MX_TRY(prepare(shop->devices[i % devices], &o->manifest->items[i / devices],
                       &shop->wishes[i], &shop->builds[i]));
    mx_progress progress = {o->options.progress, o->options.context};
    MX_TRY(mx_linked_jit->build(shop->builds, shop->count, &progress));
    for (int i = 0; i < shop->count; i++)
        MX_TRY(add_entry(shop->loose, &shop->builds[i]));
    return mxjit_pack_merge((const mxjit_pack *[]){shop->loose}, 1, pack);
}

mxjit_status mxjit_pack_build(const mxjit_manifest *manifest, const mxjit_pack_options *options,
                              mxjit_pack **pack) {
    MX_TRY(mx_check_given("the place for the pack", pack));
    *pack = NULL;
    if (!mx_linked_jit)
        return MX_FAIL(MXJIT_UNSUPPORTED, "building a pack needs the compiler, which is in "
                                          "libmxjit and not in libmxjit_rt");
    order o;
    MX_TRY(read_order(manifest, options, &o));
    workshop shop = {0};
    mxjit_status status = build_in(&shop, &o, pack);
    for (int i = 0; shop.builds && i < shop.count; i++)
        mx_program_free(shop.builds[i].program);
    for (int i = 0; i < shop.device_count; i++)
        mxjit_device_close(shop.devices[i]);
    mxjit_pack_close(shop.loose);
    free(shop.builds);
    free(shop.wishes);
    return status;
}
