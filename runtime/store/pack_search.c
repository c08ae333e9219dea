/* Finding an entry in a pack, and making a program of it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/program/serial.h"
#include "runtime/store/pack.h"

mxjit_status mx_pack_key_of(const mxjit_problem *problem, const char *schedule, const char *target,
                            mx_binary_kind loads, mx_pack_key *key) {
    *key = (mx_pack_key){
        .code = loads == MX_LOADS_IR ? MXJIT_CODE_LLVM : MXJIT_CODE_BINARY,
        .min_m = problem->min_m,
        .max_m = problem->max_m,
        .shared_bytes = INT32_MAX,
    };
    (void)snprintf(key->target, sizeof key->target, "%s", target);
    if (schedule) {
        XXH128_hash_t digest = XXH3_128bits(schedule, strlen(schedule));
        key->schedule = (mx_key){.high = digest.high64, .low = digest.low64};
    }
    return mx_problem_identity(problem, key->problem);
}

/* ---- Searching ------------------------------------------------------------------------------ */

/* How well an entry serves, from worst to best. */
enum { OTHER_PROBLEM, OTHER_TARGET, OTHER_CODE, OTHER_SCHEDULE, OTHER_RANGE, TOO_LARGE, SERVES };

static int merit(const mx_pack_key *offered, const mx_pack_key *wanted) {
    bool same_schedule = memcmp(&offered->schedule, &wanted->schedule, sizeof(mx_key)) == 0;
    if (strcmp(offered->problem, wanted->problem) != 0)
        return OTHER_PROBLEM;
    if (strcmp(offered->target, wanted->target) != 0)
        return OTHER_TARGET;
    if ((offered->code == MXJIT_CODE_LLVM) != (wanted->code == MXJIT_CODE_LLVM))
        return OTHER_CODE;
    /* A caller without a schedule leaves the choice to whoever built the pack. */
    if (!same_schedule && (wanted->schedule.high || wanted->schedule.low))
        return OTHER_SCHEDULE;
    if (offered->min_m > wanted->min_m || offered->max_m < wanted->max_m)
        return OTHER_RANGE;
    /* Nothing else about the device matters: its count of compute units is an input of launches. */
    if (offered->shared_bytes > wanted->shared_bytes)
        return TOO_LARGE;
    return SERVES + 2 * same_schedule + (offered->code == wanted->code);
}

static mxjit_status miss(const mxjit_pack *pack, const mx_pack_key *wanted,
                         const mx_pack_key *nearest) {
    char hint[96] = "";
    int reason = merit(nearest, wanted);
    if (reason == OTHER_TARGET)
        (void)snprintf(hint, sizeof hint, " (it has them for %s)", nearest->target);
    else if (reason == OTHER_CODE)
        (void)snprintf(hint, sizeof hint, " (the simulator needs a pack built --with-ir)");
    else if (reason == OTHER_SCHEDULE)
        (void)snprintf(hint, sizeof hint, " (it has them, but not from the given schedule)");
    else if (reason == OTHER_RANGE)
        (void)snprintf(hint, sizeof hint, " (it has them for M from %" PRId64 " to %" PRId64 ")",
                       nearest->min_m, nearest->max_m);
    else if (reason == TOO_LARGE)
        (void)snprintf(hint, sizeof hint,
                       " (its own need %d bytes of shared memory, and there are %d)",
                       nearest->shared_bytes, wanted->shared_bytes);
    return MX_FAIL(
        MXJIT_NO_KERNEL, "%s lacks the kernels of %s on %s for M from %" PRId64 " to %" PRId64 "%s",
        mx_pack_name(pack), wanted->problem, wanted->target, wanted->min_m, wanted->max_m, hint);
}

mxjit_status mx_pack_find(const mxjit_pack *pack, const mx_pack_key *wanted,
                          const mx_pack_entry **entry) {
    const mx_pack_entry *best = pack->entries;
    int best_merit = OTHER_PROBLEM;
    for (int i = 0; i < pack->entry_count; i++) {
        int found = merit(&pack->entries[i].key, wanted);
        if (found > best_merit) {
            best_merit = found;
            best = &pack->entries[i];
        }
    }
    if (best_merit < SERVES)
        return miss(pack, wanted, &best->key);
    *entry = best;
    return MXJIT_OK;
}

/* ---- Decoding ------------------------------------------------------------------------------- */

static bool fill_kernels(const mxjit_pack *pack, const mx_pack_entry *entry, mx_program *program) {
    if (program->kernel_count != entry->part_count - 1 ||
        program->buckets[0].min_m != entry->key.min_m ||
        program->buckets[program->bucket_count - 1].max_m != entry->key.max_m)
        return false;
    for (int i = 0; i < program->kernel_count; i++) {
        mx_kernel *kernel = &program->kernels[i];
        mx_key listed = kernel->key;
        mx_bytes part = pack->parts[entry->parts[1 + i]];
        if (!mx_kernel_decode(part.data, part.size, kernel) ||
            memcmp(&listed, &kernel->key, sizeof listed) != 0)
            return false;
        kernel->origin = MX_FROM_PACK;
    }
    return true;
}

static mxjit_status decode(const mxjit_pack *pack, const mx_pack_entry *entry,
                           mx_program **program) {
    mx_bytes part = pack->parts[entry->parts[0]];
    mx_program *decoded = mx_program_decode(part.data, part.size);
    if (decoded && fill_kernels(pack, entry, decoded)) {
        *program = decoded;
        return MXJIT_OK;
    }
    mx_program_free(decoded);
    return MX_FAIL(MXJIT_BAD_FILE,
                   "mxjit %s cannot follow the kernels of %s on %s in %s; did a later release "
                   "build it?",
                   mxjit_version(), entry->key.problem, entry->key.target, mx_pack_name(pack));
}

mxjit_status mx_pack_program(const mxjit_pack *pack, const mx_pack_key *wanted,
                             mx_program **program) {
    const mx_pack_entry *entry;
    MX_TRY(mx_pack_find(pack, wanted, &entry));
    MX_TRY(decode(pack, entry, program));
    mx_program_narrow(*program, wanted->min_m, wanted->max_m);
    return MXJIT_OK;
}

/* ---- Inspecting ----------------------------------------------------------------------------- */

mxjit_status mxjit_pack_verify(const mxjit_pack *pack) {
    MX_TRY(mx_check_given("the pack", pack));
    for (int i = 0; i < pack->entry_count; i++) {
        mx_program *program;
        MX_TRY(decode(pack, &pack->entries[i], &program));
        mx_program_free(program);
    }
    return MXJIT_OK;
}

size_t mxjit_pack_count(const mxjit_pack *pack) {
    return pack ? (size_t)pack->entry_count : 0;
}

mxjit_status mxjit_pack_describe(const mxjit_pack *pack, size_t index, mxjit_pack_entry *entry) {
    MX_TRY(mx_check_given("the pack", pack));
    if (index >= mxjit_pack_count(pack))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "there is no entry %zu: the pack has %d", index,
                       pack->entry_count);
    const mx_pack_entry *found = &pack->entries[index];
    mxjit_pack_entry ours = {
        .problem = found->key.problem,
        .target = found->key.target,
        .chosen_by = mx_chooser_names[found->chosen_by],
        .min_m = found->key.min_m,
        .max_m = found->key.max_m,
        .shared_bytes = found->key.shared_bytes,
        .kernels = found->part_count - 1,
        .code = found->key.code,
    };
    for (int i = 0; i < found->part_count; i++)
        ours.bytes += (int64_t)pack->parts[found->parts[i]].size;
    return MX_SIZED_WRITE(mxjit_pack_entry, entry, &ours);
}
