/* A kernel pack in memory: a sorted index, and the encoded programs and kernels that it points at.
 *
 * Nothing in the index depends on the build that wrote it, so every later runtime can search it. */
#ifndef MX_RUNTIME_STORE_PACK_H
#define MX_RUNTIME_STORE_PACK_H

#include "mxjit_pack.h"
#include "runtime/drivers/driver.h"
#include "runtime/problem/text.h"

enum { MX_MAX_PACK_ENTRIES = 8192, MX_MAX_ENTRY_PARTS = 1 + MX_MAX_KERNELS, MX_TARGET_BYTES = 16 };

/* What a plan wants, and what an entry offers. */
typedef struct {
    char problem[MX_PROBLEM_LINE_BYTES]; /* its identity */
    char target[MX_TARGET_BYTES];
    mxjit_code code;
    mx_key schedule; /* a digest of the caller's own, or else zero */
    int64_t min_m;
    int64_t max_m;
    int shared_bytes; /* what the device has, and the most that one of the entry's kernels needs */
} mx_pack_key;

typedef struct {
    mx_pack_key key;
    mx_chooser chosen_by;
    int part_count;
    int parts[MX_MAX_ENTRY_PARTS]; /* the program, and then its kernels */
} mx_pack_entry;

struct mxjit_pack {
    char *path; /* NULL unless it was read from a file */
    int entry_count;
    mx_pack_entry *entries;
    int part_count;
    mx_bytes *parts;
};

/* For messages. */
static inline const char *mx_pack_name(const mxjit_pack *pack) {
    return pack->path ? pack->path : "the pack";
}

/* For a resolved problem and the caller's schedule, which may be NULL. It sets no bound on shared
 * memory. */
mxjit_status mx_pack_key_of(const mxjit_problem *problem, const char *schedule, const char *target,
                            mx_binary_kind loads, mx_pack_key *key);

/* The entry that best serves all of the wanted range. MXJIT_NO_KERNEL says what comes nearest. */
mxjit_status mx_pack_find(const mxjit_pack *pack, const mx_pack_key *wanted,
                          const mx_pack_entry **entry);

/* That entry's program, narrowed to the wanted range. */
mxjit_status mx_pack_program(const mxjit_pack *pack, const mx_pack_key *wanted,
                             mx_program **program);

#endif
