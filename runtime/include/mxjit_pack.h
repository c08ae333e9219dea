/* mxjit: kernel packs.
 *
 * A pack is one file with every kernel that some problems need, on some targets. Building it takes
 * no GPU, and running from it (mxjit_device_options.pack) takes only libmxjit_rt, of this release
 * or any later one. docs/packs.md is the guide. Structs follow the rules of mxjit.h.
 */
#ifndef MXJIT_PACK_H
#define MXJIT_PACK_H

#include "mxjit.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Manifests: the problems to pack -------------------------------------------------------- */

typedef struct mxjit_manifest mxjit_manifest;

MXJIT_API mxjit_status mxjit_manifest_create(mxjit_manifest **manifest);
MXJIT_API void mxjit_manifest_destroy(mxjit_manifest *manifest);

/* Takes a copy of what mxjit_plan_create would be given. `options` may be NULL. */
MXJIT_API mxjit_status mxjit_manifest_add(mxjit_manifest *manifest, const mxjit_problem *problem,
                                          const mxjit_plan_options *options);

/* Adds the problems of a Lua script, which takes libmxjit. `name` is for messages, and `options`,
 * which may be NULL, is for those that name no schedule. After a failure, some have been added. */
MXJIT_API mxjit_status mxjit_manifest_add_script(mxjit_manifest *manifest, const char *source,
                                                 const char *name,
                                                 const mxjit_plan_options *options);

/* ---- Packs ---------------------------------------------------------------------------------- */

/* It never changes, so many threads may use it at once. */
typedef struct mxjit_pack mxjit_pack;

enum {
    MXJIT_PACK_WITH_IR = 1 << 0, /* also hold each kernel's IR, which the simulator runs */
};

typedef struct mxjit_pack_options {
    size_t size;
    const char *const *targets; /* ends with NULL */
    const char *records; /* tuning records, which must exist; default: $MXJIT_RECORDS, or none */
    uint64_t flags;      /* MXJIT_PACK_* */
    /* Counts kernels. It is called from any thread, but from one at a time. */
    void (*progress)(void *context, int64_t done, int64_t total);
    void *context;
} mxjit_pack_options;

/* Compiles on all cores, which takes libmxjit. The result depends on the set of problems, on the
 * options and on the releases of mxjit and the assembler, and not on the cache. */
MXJIT_API mxjit_status mxjit_pack_build(const mxjit_manifest *manifest,
                                        const mxjit_pack_options *options, mxjit_pack **pack);

/* Where two packs have the same entry, the earlier one's is kept. */
MXJIT_API mxjit_status mxjit_pack_merge(const mxjit_pack *const *packs, size_t count,
                                        mxjit_pack **merged);

/* Reads the whole file, and tests its checksum. */
MXJIT_API mxjit_status mxjit_pack_open(const char *path, mxjit_pack **pack);
MXJIT_API void mxjit_pack_close(mxjit_pack *pack);

/* The new file takes the place of `path` only once it is whole. */
MXJIT_API mxjit_status mxjit_pack_write(const mxjit_pack *pack, const char *path);

/* Whether this release can follow every entry. */
MXJIT_API mxjit_status mxjit_pack_verify(const mxjit_pack *pack);

/* MXJIT_NO_KERNEL, naming what is missing, unless the pack has all of the manifest for the targets
 * and flags of `options`. */
MXJIT_API mxjit_status mxjit_pack_covers(const mxjit_pack *pack, const mxjit_manifest *manifest,
                                         const mxjit_pack_options *options);

/* The kernels of one problem on one target. The strings live as long as the pack. */
typedef struct mxjit_pack_entry {
    size_t size;
    const char *problem; /* as a manifest spells it, without its range of M */
    const char *target;
    const char *chosen_by; /* "default", "record" or "schedule" */
    int64_t min_m;
    int64_t max_m;
    int64_t bytes;        /* entries share the kernels that they have in common */
    int64_t shared_bytes; /* the most that one of them needs */
    int32_t kernels;
    mxjit_code code; /* MXJIT_CODE_ASSEMBLY if any of them is left for the driver to assemble */
} mxjit_pack_entry;

MXJIT_API size_t mxjit_pack_count(const mxjit_pack *pack);
MXJIT_API mxjit_status mxjit_pack_describe(const mxjit_pack *pack, size_t index,
                                           mxjit_pack_entry *entry);

#ifdef __cplusplus
}
#endif
#endif
