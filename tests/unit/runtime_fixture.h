/* A program written by hand and a mock GPU, to test the runtime without the compiler. */
#ifndef MX_RUNTIME_FIXTURE_H
#define MX_RUNTIME_FIXTURE_H

#include "runtime/program/program.h"
#include "tests/mock_cuda/mock_cuda.h"
#include "tests/support/harness.h"

enum {
    SAMPLE_N = 64,
    SAMPLE_K = 128,
    SAMPLE_MAX_M = 1000,
    SAMPLE_PACKED_BYTES = 4352,
    SAMPLE_LAYOUT = 0x5eed,
};

/* Every kernel's parameters are the first inputs, and it has one block for each row.
 *
 *     repack          one block
 *     small           M from 1 to 16; 1024 bytes of workspace for each row
 *     large, reduce   M from 17; large has a tensor map of x, and 16 bytes of workspace for each
 *                     row; reduce does not overlap, and has no blocks from M = 100 */
mx_program *sample_program(void);

/* MXFP4 with bf16, and neither bias nor global scale. */
mxjit_problem sample_problem(void);

/* Puts an H100 in the place of libcuda.so.1. Skips the test in a run that uses the real one. */
mock_cuda *mock_start(void);

/* Asserts that nothing has leaked. */
void mock_stop(mock_cuda *mock);

/* A mock GPU that may not compile, with the test's scratch folder as its cache. */
mxjit_device_options mock_options(void);

/* Stores the sample program in the device's cache, as if it had been compiled for the problem. */
void sample_store(const mxjit_device *device, const mxjit_problem *problem);

typedef struct {
    mock_cuda *mock;
    mxjit_device *device;
    mxjit_plan *plan;
} sample_plan;

sample_plan sample_open(mxjit_problem problem);
void sample_close(sample_plan sample);

/* Sound arguments. Their pointers are far apart, and lead nowhere. */
mxjit_gemm_args sample_gemm_args(int64_t m);

static inline void *sample_address(uint64_t region, int64_t offset) {
    return (void *)(uintptr_t)((region << 44) + (uint64_t)offset);
}

#endif
