/* Runs a few lines of hand-written IR on the simulator. */
#ifndef MX_SIMULATOR_RIG_H
#define MX_SIMULATOR_RIG_H

#include "simulator/simulator.h"
#include "tests/support/harness.h"

enum { RIG_BYTES = 4096 };

/* `launch` starts as one block of one warp, with RIG_BYTES of shared memory, and a tensor map of
 * `in` as 32 rows of 128 bytes whose box is 8 rows. Byte i of `in` holds i % 251. */
typedef struct {
    void *device;
    const char *module;
    const char *attributes; /* further ones, of an NVIDIA kernel */
    uint8_t *in;
    uint8_t *out;
    mx_launch launch;
} rig;

static const mx_driver *const sim = &mx_simulator_driver;

rig rig_open(void); /* on Hopper */
rig rig_open_on(const char *target);
rig rig_open_cdna4(void); /* whose kernels have only %in, %out and @shared */
void rig_close(rig *r);

/* Makes `body` the kernel of r->launch. It may use %map, %in, %out, %tid, %warp and %first, which
 * is true in thread 0; @shared; and %mbarrier, which is the last 8 bytes of it.
 * GLOBAL and SHARED stand for the pointer types, and NV for "@llvm.nvvm". */
mxjit_status rig_load(rig *r, const char *body);

/* Lines for a body. */
#define SYNC "call void NV.barrier.cta.sync.aligned.all(i32 0)\n"
#define WHEN(condition, label, body)                                                               \
    "br i1 " condition ", label %" label ", label %" label ".end\n" label ":\n" body               \
    "br label %" label ".end\n" label ".end:\n"

/* Loads, which must succeed, and launches. */
mxjit_status rig_run(rig *r, const char *body);

/* Word `index` of `out`. */
uint32_t rig_word(const rig *r, int index);

#endif
