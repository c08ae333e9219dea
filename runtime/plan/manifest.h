/* Manifests: lists of the problems to pack. */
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

#endif
