/* A configuration: everything that a schedule chooses about one kernel. */
#ifndef MX_COMPILER_PLANNING_CONFIG_H
#define MX_COMPILER_PLANNING_CONFIG_H

#include <stddef.h>

#include "runtime/program/program.h"

/* X(name, default, lowest, highest, choices). A default of MX_REQUIRED has to be given. A field
 * with choices is a string in Lua, and here the index of that string. docs/schedules.md says what
 * each field does. */
#define MX_CONFIG_FIELDS(X)                                                                        \
    X(loop, MX_REQUIRED, 0, MX_LOOP_INTERLEAVED, mx_loop_names)                                    \
    X(tile_m, MX_REQUIRED, 8, MX_MAX_TILE_M, NULL)                                                 \
    X(min_tile_m, 0, 0, MX_MAX_TILE_M, NULL)                                                       \
    X(m_step, 16, 8, 128, NULL)                                                                    \
    X(tile_n, MX_REQUIRED, 16, 512, NULL)                                                          \
    X(tile_k, 64, 64, 512, NULL)                                                                   \
    X(warps, MX_REQUIRED, 1, 32, NULL)                                                             \
    X(stages, MX_REQUIRED, 1, 32, NULL)                                                            \
    X(lookahead, 0, 0, 32, NULL)                                                                   \
    X(swizzle, 128, 32, 128, NULL)                                                                 \
    X(loader, MX_LOADER_AUTO, 0, 2, mx_loader_names)                                               \
    X(store, MX_STORE_DIRECT, 0, 1, mx_store_names)                                                \
    X(sort, 1, 0, 1, NULL)                                                                         \
    X(split_k, 1, 1, 64, NULL)                                                                     \
    X(split_gain, 0, 0, 1 << 22, NULL)                                                             \
    X(cluster_k, 1, 1, 4, NULL)                                                                    \
    X(cluster_n, 1, 1, 2, NULL)                                                                    \
    X(group_m, 8, 1, 1024, NULL)                                                                   \
    X(blocks, 1, 0, 32, NULL)                                                                      \
    X(occupancy, 1, 1, 32, NULL)

enum { MX_REQUIRED = -1, MX_MAX_TILE_M = 256 };

enum {
    MX_LOOP_DIRECT,
    MX_LOOP_SPECIALIZED,
    MX_LOOP_PIPELINED,
    MX_LOOP_STREAMED,
    MX_LOOP_TENSOR,
    MX_LOOP_INTERLEAVED,
};
enum { MX_LOADER_AUTO, MX_LOADER_TMA, MX_LOADER_THREADS };
enum { MX_STORE_DIRECT, MX_STORE_STAGED };

typedef struct {
#define MX_MEMBER(name, ...) int name;
    MX_CONFIG_FIELDS(MX_MEMBER)
#undef MX_MEMBER
} mx_config;

/* What one block of a configuration takes. */
typedef struct {
    int threads;
    int shared_bytes;
    int registers; /* the most that a computing thread may use */
} mx_resources;

typedef struct {
    const char *name;
    size_t offset;
    int fallback;
    int lowest;
    int highest;
    const char *const *choices; /* indexed by value, or NULL for a number */
} mx_config_field;

extern const mx_config_field mx_config_fields[];
extern const int mx_config_field_count;

int mx_config_get(const mx_config *config, const mx_config_field *field);
void mx_config_set(mx_config *config, const mx_config_field *field, int value);

/* As a Lua table that names every field. */
void mx_config_describe(const mx_config *config, char text[MX_SCHEDULE_BYTES]);

#endif
