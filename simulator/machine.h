/* A simulated target: a few facts, and a model for each instruction that LLVM cannot run for us. */
#ifndef MX_SIM_MACHINE_H
#define MX_SIM_MACHINE_H

#include <llvm-c/Types.h>

#include "runtime/drivers/driver.h"

typedef struct mx_sim_thread mx_sim_thread;
typedef struct mx_sim_block mx_sim_block;
typedef struct mx_sim_site mx_sim_site;

enum { MX_SIM_MAX_OPERANDS = 272 };

/* An operand or a result. Integers, pointers and short vectors are zero-extended into `bits`.
 * A vector of more than 64 bits takes one of these for each element. */
typedef union {
    uint64_t bits;
    float real;
    uint32_t real_bits;
} mx_sim_value;

typedef enum {
    MX_SIM_THREAD,    /* runs for each thread that gets there */
    MX_SIM_WARP,      /* runs once for a warp, when all its lanes have arrived or exited */
    MX_SIM_FULL_WARP, /* the same, but no lane may be missing */
} mx_sim_scope;

/* A table of models ends with a row of zeros. */
typedef struct {
    /* An intrinsic's name or the text of inline assembly. Spaces do not count, and a final `*`
     * matches anything. */
    const char *pattern;
    mx_sim_scope scope;
    /* Reads thread->in and writes thread->out: those of every lane, if the scope is a warp. */
    void (*run)(mx_sim_thread *thread);
    int variant; /* tells `run` which of its rows this is */
    /* Optional: whether the part that `*` matched is understood. */
    bool (*accepts)(const char *text, const mx_sim_site *site);
} mx_sim_model;

/* One place in a kernel that calls a model. */
struct mx_sim_site {
    mx_sim_site *next;
    const mx_sim_model *model;
    int operand_count;
    int result_count;
    bool is_real[MX_SIM_MAX_OPERANDS]; /* for each operand */
};

/* What a kernel declares about its launches. Zero means that it says nothing. */
typedef struct {
    int max_threads;
    int registers; /* for each thread, at entry */
    int cluster_blocks;
} mx_sim_bounds;

typedef struct {
    const char *target;       /* a pattern for the names of its targets */
    const char *architecture; /* and one for the triples of its modules */
    int warp_lanes;
    int shared_base;                   /* the address at which a block's own shared memory begins */
    const mx_sim_model *const *tables; /* ends with NULL */

    mx_sim_bounds (*read_bounds)(LLVMValueRef kernel);
    mxjit_status (*check_launch)(const mx_launch *launch);

    /* The models' own state is block->state. It starts zeroed, and `clean_up` always follows.
     * That and `check_exit` may be NULL. */
    size_t state_bytes;
    void (*clean_up)(mx_sim_block *block);
    /* Called when no thread can run. Completes one thing that is waited for, if there is any. */
    bool (*advance)(mx_sim_block *block);
    /* Called when every thread has exited. Returns what was left amiss, or NULL. */
    const char *(*check_exit)(mx_sim_block *block);
} mx_sim_machine;

extern const mx_sim_machine mx_sim_hopper;
extern const mx_sim_machine mx_sim_blackwell_10, mx_sim_blackwell_12;
extern const mx_sim_machine mx_sim_nvidia; /* the others, which have only mma.sync */
extern const mx_sim_machine mx_sim_cdna3, mx_sim_cdna4;

/* The model of every vendor's fast functions of an f32, which flush subnormals. */
enum { MX_SIM_POWER_OF_TWO, MX_SIM_RECIPROCAL, MX_SIM_SQUARE_ROOT };
void mx_sim_approximate(mx_sim_thread *thread);

/* And those of its registers that say which thread this is. */
void mx_sim_read_thread_index(mx_sim_thread *thread);
void mx_sim_read_block_index(mx_sim_thread *thread);

/* "" if the kernel has no such attribute. */
const char *mx_sim_attribute(LLVMValueRef kernel, const char *name);

/* Whether `text` fits a model's pattern. */
bool mx_sim_matches(const char *pattern, const char *text);

/* NULL if neither the machine nor the core has a model for it. */
const mx_sim_model *mx_sim_find_model(const mx_sim_machine *machine, const char *text,
                                      const mx_sim_site *site);

#endif
