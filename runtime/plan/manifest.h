/* Manifests: lists of the problems to pack, and the file in which a live process notes its own. */
#ifndef MX_RUNTIME_PLAN_MANIFEST_H
#define MX_RUNTIME_PLAN_MANIFEST_H

#include "runtime/store/pack.h"

typedef struct {
    mxjit_problem problem; /* resolved */
    char *schedule;        /* or NULL */
    char *schedule_name;
    mx_pack_key key; /* for no target */
} mx_manifest_item;

/* Items that differ only in their ranges of M are joined wherever those touch. */
struct mxjit_manifest {
    int count;
    mx_manifest_item *items;
};

/* Creates the file if need be, and fails unless it can be added to. `found` gets a path from malloc
 * that outlasts a change of the working folder. */
mxjit_status mx_manifest_start(const char *path, char **found);

/* Adds the request's line, unless it is there. Many processes may do so at once. */
mxjit_status mx_manifest_note(const char *path, const mx_request *request);

#endif
