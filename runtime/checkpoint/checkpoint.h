/* The checkpoint handle. But for its copies, it never changes once it is open. */
#ifndef MX_RUNTIME_CHECKPOINT_H
#define MX_RUNTIME_CHECKPOINT_H

#include "runtime/checkpoint/families.h"
#include "runtime/checkpoint/modules.h"
#include "runtime/checkpoint/schemes.h"
#include "runtime/checkpoint/shards.h"

/* Bytes that had to be rearranged for a caller. */
typedef struct mx_copy {
    struct mx_copy *next;
    unsigned char bytes[];
} mx_copy;

struct mxjit_checkpoint {
    char *folder;
    mxjit_checkpoint_options options; /* with the defaults filled in, and without its strings */
    char *activation;                 /* as the caller states it, or NULL */
    const char *config_name;
    json_object *config;
    json_object *side_config;    /* hf_quant_config.json, if it is needed */
    const json_object *language; /* the part of the config that describes the language model */
    const mx_family *family;     /* NULL if we have no row for it */
    mx_schemes schemes;
    mx_shards shards;
    mx_modules modules;
    json_object *unknown_tensors; /* from a matrix's name to that of one such tensor of it */
    mx_copy *_Atomic *copies;     /* a list, kept until it is closed */
};

#endif
