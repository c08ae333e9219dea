/* cuBLAS in bf16, the reference of the benchmark. */
#include "cli/bench/cublas.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/console.h"
#include "runtime/base/arithmetic.h"

/* From cublas_api.h and library_types.h. Enums and statuses are ints, and 0 is success. */
enum { OP_N = 0, OP_T = 1, R_16BF = 14, COMPUTE_32F = 68, GEMM_DEFAULT = -1 };

#define ENTRIES(X)                                                                                 \
    X(cublasCreate_v2, void **handle)                                                              \
    X(cublasDestroy_v2, void *handle)                                                              \
    X(cublasSetStream_v2, void *handle, void *stream)                                              \
    X(cublasSetWorkspace_v2, void *handle, void *workspace, size_t bytes)                          \
    X(cublasGemmEx, void *handle, int transa, int transb, int m, int n, int k, const void *alpha,  \
      const void *a, int a_type, int lda, const void *b, int b_type, int ldb, const void *beta,    \
      void *c, int c_type, int ldc, int compute_type, int algorithm)

enum { WORKSPACE_BYTES = 32 << 20 /* what NVIDIA recommends for Hopper */, SAMPLES = 128 };

struct bench_cublas {
#define MEMBER(name, ...) int (*(name))(__VA_ARGS__);
    ENTRIES(MEMBER)
#undef MEMBER
    bench_rig *rig;
    void *handle;
    void *workspace;
    const bench_cell *cell;
};

static bool load(bench_cublas *cublas) {
    static const char *const names[] = {"libcublas.so.13", "/usr/local/cuda/lib64/libcublas.so.13",
                                        "libcublas.so.12", "/usr/local/cuda/lib64/libcublas.so.12"};
    void *library = NULL;
    for (int i = 0; !library && i < MX_COUNT(names); i++)
        library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
    bool whole = library != NULL;
#define RESOLVE(name, ...) whole = whole && (cublas->name = dlsym(library, #name));
    ENTRIES(RESOLVE)
#undef RESOLVE
    return whole;
}

/* cuBLAS takes the first GPU's primary context, as the rig's device does. */
static int start(bench_cublas *cublas) {
    cli_must(mxjit_alloc(cublas->rig->device, WORKSPACE_BYTES, &cublas->workspace));
    int status = cublas->cublasCreate_v2(&cublas->handle);
    if (status != 0) {
        cublas->handle = NULL;
        return status;
    }
    /* In this order, since setting the stream forgets the workspace. */
    status = cublas->cublasSetStream_v2(cublas->handle, cublas->rig->stream);
    if (status != 0)
        return status;
    return cublas->cublasSetWorkspace_v2(cublas->handle, cublas->workspace, WORKSPACE_BYTES);
}

bench_cublas *bench_open_cublas(bench_rig *rig) {
    bench_cublas *cublas = cli_allocate(1, sizeof *cublas);
    cublas->rig = rig;
    if (cli_describe_device(rig->device).backend != MXJIT_BACKEND_CUDA) {
        cli_note("going on without cuBLAS, which needs an NVIDIA GPU");
    } else if (!load(cublas)) {
        cli_note("going on without cuBLAS, since neither version 13 nor 12 loads: %s", dlerror());
    } else {
        int status = start(cublas);
        if (status == 0)
            return cublas;
        cli_note("going on without cuBLAS, which fails to start with status %d", status);
    }
    bench_close_cublas(cublas);
    return NULL;
}

void bench_close_cublas(bench_cublas *cublas) {
    if (cublas->handle)
        cublas->cublasDestroy_v2(cublas->handle);
    mxjit_free(cublas->rig->device, cublas->workspace);
    free(cublas);
}

/* cuBLAS is column-major, so it is asked for y^T[N,M] = (w^T[K,N])^T . x^T[K,M]. */
static bool launch(void *self, int call, char note[BENCH_NOTE_BYTES]) {
    const bench_cublas *cublas = self;
    const bench_rig *rig = cublas->rig;
    int m = (int)cublas->cell->m, n = (int)cublas->cell->n, k = (int)cublas->cell->k;
    const float one = 1, zero = 0;
    int status = cublas->cublasGemmEx(cublas->handle, OP_T, OP_N, n, m, k, &one,
                                      bench_weights(rig, call), R_16BF, k, rig->x, R_16BF, k, &zero,
                                      rig->y.data, R_16BF, n, COMPUTE_32F, GEMM_DEFAULT);
    if (status != 0)
        snprintf(note, BENCH_NOTE_BYTES, "cublasGemmEx gave status %d", status);
    return status == 0;
}

static double from_bf16(uint16_t bits) {
    uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

/* Samples the diagonal from corner to corner. Our numeric contract does not bind cuBLAS, which may
 * round partial sums to bf16, so the bound is a few such roundings of a typical sum, sqrt(K). */
static bool verify(void *self, char note[BENCH_NOTE_BYTES]) {
    const bench_rig *rig = ((const bench_cublas *)self)->rig;
    const bench_cell *cell = ((const bench_cublas *)self)->cell;
    const uint16_t *y = (const void *)rig->y.data;
    for (int sample = 0; sample < SAMPLES; sample++) {
        int64_t i = sample * (cell->m - 1) / (SAMPLES - 1);
        int64_t j = sample * (cell->n - 1) / (SAMPLES - 1);
        double expected = 0;
        for (int64_t k = 0; k < cell->k; k++)
            expected +=
                from_bf16(rig->x_pool[i * cell->k + k]) * from_bf16(rig->w_pool[j * cell->k + k]);
        uint16_t got;
        cli_must(mxjit_download(rig->device, &got, y + i * cell->n + j, sizeof got));
        if (!(fabs(from_bf16(got) - expected) <= (fabs(expected) + sqrt((double)cell->k)) / 32)) {
            snprintf(note, BENCH_NOTE_BYTES, "y[%" PRId64 "][%" PRId64 "] is %g and should be %g",
                     i, j, from_bf16(got), expected);
            return false;
        }
    }
    return true;
}

bench_result bench_measure_cublas(bench_cublas *cublas, const bench_cell *cell) {
    cublas->cell = cell;
    bench_prepare(cublas->rig, cell, NULL);
    return bench_measure(cublas->rig, &(bench_subject){cell, cublas, launch, verify, 0});
}
