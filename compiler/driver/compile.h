/* Compiling one kernel, stage by stage. */
#ifndef MX_COMPILER_DRIVER_COMPILE_H
#define MX_COMPILER_DRIVER_COMPILE_H

#include "compiler/ir/bindings.h"
#include "runtime/device/device.h"
#include "templates/common/templates.h"

/* A kernel that an op asks for. */
typedef struct {
    const char *role; /* in the kernel's name and key, so no two templates share one */
    mx_template *emit;
    mxjit_problem problem;
    mx_placement placement;
    const mx_config *config; /* NULL for a kernel that no schedule shapes */
    bool is_repack;          /* which sees only the layout of the problem's weights */
    mx_bindings bindings;
} mx_kernel_spec;

/* A kernel that has been found legal, and is yet to be compiled. */
typedef struct {
    mx_template *emit;
    mx_blueprint blueprint;
    mx_bindings bindings;
    mx_kernel *kernel; /* has its key, name and schedule; compiling adds the rest */
} mx_job;

mxjit_status mx_job_open(const mxjit_device *device, const mx_kernel_spec *spec, mx_kernel *kernel,
                         mx_job *job);

/* Code for people, or for another machine. */
mxjit_status mx_job_emit(const mxjit_device *device, const mx_job *job, mxjit_code kind,
                         mx_bytes *code);

/* Gives the kernel what the device loads. */
mxjit_status mx_job_compile(const mxjit_device *device, const mx_job *job);

/* Refuses what mx_job_compile would, without running LLVM's passes or an assembler. */
mxjit_status mx_job_check(const mxjit_device *device, const mx_job *job);

#endif
