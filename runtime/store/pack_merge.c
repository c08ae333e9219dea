/* Merging packs. The result has its entries sorted, and each part once, in the order of first use;
 * so equal sets of entries give equal files. */
#include <stdlib.h>
#include <string.h>

#include "runtime/base/status.h"
#include "runtime/store/pack.h"

typedef struct {
    const mxjit_pack *pack;
    const mx_pack_entry *entry;
    size_t rank;
} candidate;

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_keys(const mx_pack_key *a, const mx_pack_key *b) {
    const int orders[] = {
        strcmp(a->target, b->target),
        ORDER(b->code, a->code),
        strverscmp(a->problem, b->problem),
        ORDER(a->schedule.high, b->schedule.high),
        ORDER(a->schedule.low, b->schedule.low),
        ORDER(a->min_m, b->min_m),
        ORDER(b->max_m, a->max_m),
        ORDER(b->shared_bytes, a->shared_bytes), /* a search takes the first that fits */
    };
    for (size_t i = 0; i < sizeof orders / sizeof *orders; i++)
        if (orders[i])
            return orders[i];
    return 0;
}

static int compare_candidates(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    int order = compare_keys(&a->entry->key, &b->entry->key);
    return order ? order : ORDER(a->rank, b->rank);
}

static mxjit_status place_part(mxjit_pack *pack, mx_bytes part, int *index) {
    for (*index = 0; *index < pack->part_count; ++*index) {
        mx_bytes known = pack->parts[*index];
        if (known.size == part.size && memcmp(known.data, part.data, part.size) == 0)
            return MXJIT_OK;
    }
    MX_TRY(mx_bytes_copy(part.data, part.size, &pack->parts[*index]));
    pack->part_count++;
    return MXJIT_OK;
}

static mxjit_status take_entries(const candidate all[], size_t count, mxjit_pack *merged) {
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && compare_keys(&all[i - 1].entry->key, &all[i].entry->key) == 0)
            continue;
        if (merged->entry_count == MX_MAX_PACK_ENTRIES)
            return MX_FAIL(MXJIT_UNSUPPORTED, "a pack holds at most %d entries",
                           MX_MAX_PACK_ENTRIES);
        mx_pack_entry *entry = &merged->entries[merged->entry_count++];
        *entry = *all[i].entry;
        for (int *part = entry->parts; part < entry->parts + entry->part_count; part++)
            MX_TRY(place_part(merged, all[i].pack->parts[*part], part));
    }
    return MXJIT_OK;
}

static mxjit_status merge(const mxjit_pack *const *packs, size_t count, mxjit_pack *merged) {
    size_t entries = 0;
    size_t parts = 0;
    for (size_t i = 0; i < count; i++) {
        MX_TRY(mx_check_given("a pack in the list", packs[i]));
        entries += (size_t)packs[i]->entry_count;
        parts += (size_t)packs[i]->part_count;
    }
    merged->entries = calloc(entries, sizeof *merged->entries);
    merged->parts = calloc(parts, sizeof *merged->parts);
    candidate *all = merged->entries && merged->parts ? calloc(entries, sizeof *all) : NULL;
    if (!all)
        return MX_OUT_OF_MEMORY();
    size_t rank = 0;
    for (size_t i = 0; i < count; i++)
        for (int j = 0; j < packs[i]->entry_count; j++, rank++)
            all[rank] = (candidate){packs[i], &packs[i]->entries[j], rank};
    qsort(all, entries, sizeof *all, compare_candidates);
    mxjit_status status = take_entries(all, entries, merged);
    free(all);
    return status;
}

mxjit_status mxjit_pack_merge(const mxjit_pack *const *packs, size_t count, mxjit_pack **merged) {
    MX_TRY(mx_check_given("the place for the pack", merged));
    *merged = NULL;
    if (!packs || count == 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "there are no packs to merge");
    mxjit_pack *made = calloc(1, sizeof *made);
    mxjit_status status = made ? merge(packs, count, made) : MX_OUT_OF_MEMORY();
    if (status == MXJIT_OK)
        *merged = made;
    else
        mxjit_pack_close(made);
    return status;
}
