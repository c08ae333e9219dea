/* A blueprint: a legal configuration, with everything that follows from it. Templates read it, and
 * decide nothing that could fail. */
#ifndef MX_COMPILER_PLANNING_BLUEPRINT_H
#define MX_COMPILER_PLANNING_BLUEPRINT_H

#include "compiler/planning/config.h"
#include "compiler/planning/packing.h"
#include "runtime/drivers/driver.h"

enum {
    MX_WARPGROUP_WARPS = 4,
    MX_MAX_WARP_STRIPS = 8,
    MX_MAX_STEP_CHUNKS = 8,
    MX_MAX_DIRECT_TOKENS = 64,
    MX_MAX_THREAD_PIECES = 24, /* what one thread copies of a stage of the pipelined loop */
    MX_MAX_ACCS = 256,         /* accumulators in one thread */
    MX_MAX_DIRECT_STAGES = 8   /* they live in registers */
};

/* Where a product finds the rows of x and y that belong to each matrix of weights. */
typedef enum {
    MX_PLACE_AS_OP,     /* as the problem's op defines it, which is one of the next five */
    MX_PLACE_DENSE,     /* M rows */
    MX_PLACE_BATCHED,   /* M rows for each group */
    MX_PLACE_GROUPED,   /* the groups' rows one after another, in listed tiles */
    MX_PLACE_MASKED,    /* the first rows of each group's matrix, in listed tiles */
    MX_PLACE_GATHERED,  /* y as if grouped, and x by token, through the sorted pairs */
    MX_PLACE_UNSORTED,  /* a tile and a row of y for each pair, and x by token */
    MX_PLACE_BY_PAIR,   /* a tile for each pair, and its own rows */
    MX_PLACE_SEGMENTED, /* M rows of x, which give M rows of y for each segment of K */
} mx_placement;

typedef struct mx_blueprint {
    const mx_target *target;
    mxjit_problem problem;
    mx_placement placement; /* never MX_PLACE_AS_OP */
    mx_packing packing;     /* as the main loop sees the weights */
    mx_packing stored;      /* as they are repacked, which differs only on the FP8 path */
    mx_packing x_packing;   /* only with MX_DECODE_NOTHING */
    bool has_ptx_92;        /* the assembler at hand does; this changes no result and no layout */

    mx_config config; /* its loader is never MX_LOADER_AUTO */
    mx_resources resources;
    int tile_strips;
    int warp_strips;           /* strips that one warp multiplies */
    int token_groups;          /* matrix instructions side by side in a tile */
    int strip_accs;            /* accumulators that a thread has for each of its strips */
    int thread_accs;           /* and in all */
    int accumulator_registers; /* 0 if they lie in ordinary registers */
    int step_chunks;           /* chunks in one step along K */
    int steps;
    int x_chunk_bytes;
    int cluster_blocks;

    struct {
        int warp_bytes; /* shared memory: first the warp's x, and then its accumulators */
    } direct;

    /* The specialized, the streamed and the tensor loop have producers, which fill a ring. */
    struct {
        int x_warps;     /* after the consumers comes one warp for the weights, and then these */
        int registers;   /* 0 if the roles keep equal shares */
        int rows_offset; /* where threads that load x keep the address of each of a tile's rows */
    } producers;

    struct {
        int x_stage_bytes;
        int weight_stage_bytes;
        int weights_offset;
        int barriers_offset;
    } ring;

    struct {
        int k_slices; /* of consumers; each has all the strips, and takes its turn at the chunks */
        int slice_warps;
        int turns;           /* that a warp has in a step, each one chunk of one strip, */
        int turn_units;      /* and into which it cuts the wgmmas of each */
        int table_offset;    /* with mx_narrows_fp4 */
        int partials_offset; /* where the other k-slices hand their accumulators to the first */
        int dsmem_offset;    /* and where the other blocks of the cluster send theirs */
        int dsmem_bytes;
    } specialized;

    /* With MX_STORE_STAGED each warpgroup has two buffers, of a few rows of its part of y. */
    struct {
        int offset;
        int tokens;
        int row_bytes;
        int pitch;
    } staged;

    struct {
        int accumulators; /* tensor memory has these, then each stage's scales or decoded weights */
        int accumulator_columns;
        int stage_columns;
        int columns;
        int barriers_offset; /* two for each accumulator, and with decoders one for each stage */
        int address_offset;  /* of the word that says where the block's columns are */
        int decoders;        /* the block's last warps; 0 if the products take codes */
        int decoder_registers;
    } tensor;

    /* For the interleaved loop too. */
    struct {
        int stage_bytes;  /* first x, and then the weights */
        bool lds_loads_x; /* by warp copies (templates/gemm/lds_loads.h) */
    } pipelined;
} mx_blueprint;

/* Fills in the target, the problem and the packing, which are all that a repack needs. */
mxjit_status mx_blueprint_start(const mx_device_facts *device, const mxjit_problem *problem,
                                mx_blueprint *blueprint);

/* Leaves only what a repack may depend on, so that problems with one layout share its kernel. */
void mx_blueprint_keep_layout(mx_blueprint *blueprint);

#endif
