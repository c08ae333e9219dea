#include "runtime/plan/manifest.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/plan/request.h"

mxjit_status mxjit_manifest_create(mxjit_manifest **manifest) {
    MX_TRY(mx_check_given("the place for the manifest", manifest));
    *manifest = calloc(1, sizeof **manifest);
    return *manifest ? MXJIT_OK : MX_OUT_OF_MEMORY();
}

static void free_item(mx_manifest_item *item) {
    free(item->schedule);
    free(item->schedule_name);
}

void mxjit_manifest_destroy(mxjit_manifest *manifest) {
    if (!manifest)
        return;
    for (int i = 0; i < manifest->count; i++)
        free_item(&manifest->items[i]);
    free(manifest->items);
    free(manifest);
}

static bool touches(const mx_manifest_item *a, const mx_manifest_item *b) {
    return a->problem.min_m <= b->problem.max_m + 1 && b->problem.min_m <= a->problem.max_m + 1 &&
           memcmp(&a->key.schedule, &b->key.schedule, sizeof(mx_key)) == 0 &&
           strcmp(a->key.problem, b->key.problem) == 0;
}

/* There is room for the item. */
static void join(mxjit_manifest *manifest, mx_manifest_item item) {
    int kept = 0;
    for (int i = 0; i < manifest->count; i++) {
        mx_manifest_item *old = &manifest->items[i];
        if (touches(old, &item)) {
            item.problem.min_m = mx_min(item.problem.min_m, old->problem.min_m);
            item.problem.max_m = mx_max(item.problem.max_m, old->problem.max_m);
            free_item(old);
        } else {
            manifest->items[kept++] = *old;
        }
    }
    manifest->items[kept] = item;
    manifest->count = kept + 1;
}

mxjit_status mxjit_manifest_add(mxjit_manifest *manifest, const mxjit_problem *problem,
                                const mxjit_plan_options *options) {
    MX_TRY(mx_check_given("the manifest", manifest));
    mx_manifest_item item = {0};
    mx_request request;
    MX_TRY(mx_request_read(NULL, problem, options, &item.problem, &request));
    MX_TRY(mx_pack_key_of(request.problem, request.schedule, "", MX_LOADS_NATIVE, &item.key));
    if (manifest->count == MX_MAX_PACK_ENTRIES)
        return MX_FAIL(MXJIT_UNSUPPORTED, "a manifest holds at most %d problems", manifest->count);
    mx_manifest_item *items =
        reallocarray(manifest->items, (size_t)manifest->count + 1, sizeof *items);
    if (items)
        manifest->items = items;
    item.schedule = request.schedule ? strdup(request.schedule) : NULL;
    item.schedule_name = strdup(request.schedule_name);
    if (!items || !item.schedule_name || (request.schedule && !item.schedule)) {
        free_item(&item);
        return MX_OUT_OF_MEMORY();
    }
    join(manifest, item);
    return MXJIT_OK;
}

mxjit_status mxjit_manifest_add_script(mxjit_manifest *manifest, const char *source,
                                       const char *name, const mxjit_plan_options *options) {
    MX_TRY(mx_check_given("the manifest", manifest));
    MX_TRY(mx_check_given("the script", source));
    if (!mx_linked_jit)
        return MX_FAIL(MXJIT_UNSUPPORTED, "Lua is in libmxjit, and not in libmxjit_rt");
    return mx_linked_jit->read_manifest(source, name ? name : "manifest", options, manifest);
}
