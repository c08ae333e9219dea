/* Compiled kernels, and programs: the kernels of one problem and which M each serves. */
#ifndef MX_RUNTIME_PROGRAM_H
#define MX_RUNTIME_PROGRAM_H

#include <stddef.h>

#include "mxjit.h"
#include "runtime/program/recipe.h"

/* A 128-bit xxHash of everything that shapes a kernel or a program. */
typedef struct {
    uint64_t high;
    uint64_t low;
} mx_key;

/* Memory from malloc. */
typedef struct {
    void *data;
    size_t size;
} mx_bytes;

/* Puts a zero after the copy, which its size does not count. */
mxjit_status mx_bytes_copy(const void *data, size_t size, mx_bytes *copy);

enum {
    MX_NAME_BYTES = 128,
    MX_SCHEDULE_BYTES = 320,
    MX_MAX_KERNELS = 176,
    MX_MAX_BUCKETS = 24,
    MX_MAX_STEPS = 8,
};

/* Where a kernel came from, in the order in which planning looks. */
typedef enum { MX_FROM_PACK, MX_FROM_CACHE, MX_FROM_COMPILER } mx_origin;

extern const char *const mx_origin_names[MX_FROM_COMPILER + 1];

typedef struct {
    mx_key key;
    mx_origin origin;                 /* not stored */
    char name[MX_NAME_BYTES];         /* the entry point's symbol */
    char schedule[MX_SCHEDULE_BYTES]; /* for people to read */
    bool is_unproven;                 /* its target has never run on hardware */
    mx_recipe recipe;
    mx_bytes binary; /* what the driver loads */
} mx_kernel;

/* Kernels that run one after another, as indices into the program's list. */
typedef struct {
    int count;
    int kernels[MX_MAX_STEPS];
    int main; /* the step that does most of the work */
} mx_steps;

/* What picked a bucket's configuration. These numbers are stored. */
typedef enum { MX_BY_DEFAULT, MX_BY_RECORD, MX_BY_SCHEDULE, MX_CHOOSER_COUNT } mx_chooser;

extern const char *const mx_chooser_names[MX_CHOOSER_COUNT];

typedef struct {
    int64_t min_m;
    int64_t max_m;
    mx_steps steps;
    mx_chooser chosen_by;
} mx_bucket;

typedef struct {
    uint64_t layout; /* names the layout of the repacked weights; never 0 */
    int64_t packed_bytes;
    mx_steps repack;
    int bucket_count;
    mx_bucket buckets[MX_MAX_BUCKETS]; /* by rising M, without gaps */
    int kernel_count;
    mx_kernel kernels[MX_MAX_KERNELS];
} mx_program;

/* Drops the buckets outside a range that the program serves, and the kernels that only they use. */
void mx_program_narrow(mx_program *program, int64_t min_m, int64_t max_m);

/* Frees the binaries, and the program itself, which came from calloc. Accepts NULL. */
void mx_program_free(mx_program *program);

#endif
