/* Targets as rows of facts and hooks. Shared code asks what a target can do, not its name. */
#ifndef MX_COMPILER_TARGETS_H
#define MX_COMPILER_TARGETS_H

#include "compiler/ir/back_end.h"
#include "compiler/targets/mma.h"
#include "runtime/drivers/driver.h"

/* What one thread of an assembled kernel takes. */
typedef struct {
    int registers;
    int spill_bytes;
} mx_footprint;

/* What all the targets of one vendor share. */
typedef struct {
    ir_back_end back_end;
    int lanes;
    bool loads_assembly; /* its driver takes assembly text in the place of a binary */

    /* One of these makes a binary, with no GPU: from an object file, or from assembly text. */
    mxjit_status (*link)(mx_bytes object, mx_bytes *binary);
    mxjit_status (*assemble)(const char *target, const char *assembly, mx_bytes *binary);
    /* False if the binary does not tell. May be NULL. */
    bool (*inspect)(mx_bytes binary, mx_footprint *footprint);

    value (*thread_index)(mx_ir *ir);
    value (*block_index)(mx_ir *ir);
    void (*sync_block)(mx_ir *ir);
    void (*sync_warp)(mx_ir *ir);
    /* Lane 0's 32-bit value, in every lane. */
    value (*broadcast)(value v);
    /* Of an f32, to a few units in the last place. Subnormals may count as zero. */
    value (*exp2)(value v);
    value (*reciprocal)(value v);
    value (*square_root)(value v);
    /* Four f32 values as E4M3 bytes, to nearest even. Only where there is an FP8 path. */
    value (*four_to_e4m3)(const value values[4]);
    /* 1, 2 or 4 words that nobody will read again. */
    void (*load_once)(value address, int count, value words[]);
    /* Adds 1 to 64 bits and returns what was there, releasing and acquiring across the device. */
    value (*count_in)(value counter);
    /* Makes the values pass through here: what computes them stays above, and their uses below. */
    void (*pin)(int count, value values[]);

    /* The rest are NULL where the hardware has no such thing. */

    /* A thread's copy of 16 bytes to shared memory, which are zeros unless `valid`. It belongs to
     * the group that the next commit closes. */
    void (*async_copy)(value to, value from, value valid);
    void (*async_commit)(mx_ir *ir);
    void (*async_wait)(mx_ir *ir, int pending);
    /* For targets with warp copies: 16 bytes for each lane, which arrive side by side from `to` on.
     * The warp agrees on `to` and on `base`, and `offset` has 32 bits. */
    void (*warp_copy)(value to, value from);
    void (*warp_copy_near)(value to, value base, value offset);
    /* A barrier for the block, once all but each warp's latest `pending` copies have arrived. It
     * orders shared memory alone. */
    void (*sync_after_warp_copies)(mx_ir *ir, int pending);
    /* As `pin`, for a vector of sums, which then lies in the accumulators' own registers. */
    value (*pin_sums)(value sums);
    /* The compiler moves no instruction across this point. */
    void (*keep_order)(mx_ir *ir);
    /* Four 8 x 8 matrices of 16-bit elements from shared memory; each lane names one row. */
    void (*load_matrices)(value row, value words[4]);
    /* For the FP8 path: four of two words' bytes, chosen by the low nibbles of `indices`. */
    value (*look_up_bytes)(value low, value high, value indices);
    /* For targets that convert codes: a word's index-th pair, as a `pair`, times `scale`: a power
     * of two in f32. */
    value (*convert_codes)(const mx_encoding *element, ir_type pair, value word, int index,
                           value scale);
    /* For targets that widen codes: 32 of them, as words with two f16 or else as pairs of f32. */
    void (*widen_codes)(const mx_encoding *element, const value words[], bool to_f16,
                        value pairs[]);
    /* With PTX 9.2: a word's index-th pair of E2M1 codes in bf16, times one of four E8M0 bytes. */
    value (*convert_to_bf16)(value word, int index, value scales, int scale_index);
    /* For targets with PDL. */
    void (*pdl_wait)(mx_ir *ir);
    void (*pdl_launch_dependents)(mx_ir *ir);
} mx_isa;

typedef struct mx_target {
    const char *name;
    const char *features; /* for LLVM */
    bool ran_on_hardware; /* of its own kind; if not, its kernels are checked before use */
    const mx_isa *isa;
    const mx_mma *mma;        /* for 16-bit operands */
    const mx_mma *mma_deeper; /* faster ones that not every format can use, or NULL */
    const mx_mma *mma_8_bit;  /* NULL if there is no FP8 path */
    const mx_mma *mma_scaled; /* those for codes and scales as they are, or NULL */

    bool has_tma;           /* bulk and tensor copies that complete on mbarriers */
    bool has_local_copies;  /* which can name the block's own shared memory, not the cluster's */
    bool has_warp_copies;   /* straight to shared memory, where threads have no such copies */
    bool has_warpgroup_mma; /* asynchronous products with x in shared memory */
    bool has_bf16_multiply; /* of pairs */
    bool converts_codes;    /* of 4 or 8 bits, to 16, and scales them meanwhile */
    bool widens_codes;      /* of 4 or 8 bits, to f16, as they are */
    bool widens_6_bits;     /* likewise, to f16 or f32 */
    bool has_pdl;           /* a kernel may start before the previous one ends */

    /* One compute unit: its registers are split evenly among its schedulers. */
    int schedulers;
    int registers_per_scheduler_lane;
    int registers_per_thread;
    int warps_per_unit;
    int tensor_columns;        /* of its tensor memory, if it has any */
    int shared_bytes_reserved; /* for each resident block, beyond what it asks for */

    mx_device_facts usual_device;
    int least_shared_bytes; /* of the smallest part that runs its binaries; 0 if all are alike */
} mx_target;

/* MXJIT_UNSUPPORTED, with the known names, for any other name. */
mxjit_status mx_target_find(const char *name, const mx_target **target);
const char *mx_target_name(int index); /* NULL past the last */

#endif
