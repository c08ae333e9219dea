/* cuBLAS in bf16, the reference of the benchmark. */
#include "cli/bench/cublas.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/console.h"
#include "cli/common/problem.h"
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
    const bench_session *session;
    void *handle;
    void *workspace;
    /* Values are independent, so the start of these is a dense x or w of any shape. */
    uint16_t *host_x, *host_w;
    uint16_t *x, *w, *y;

    const bench_point *point;
    void *stream; /* the one that the handle has */
    char note[BENCH_NOTE_BYTES];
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

static void make_operands(bench_cublas *cublas) {
    const bench_settings *settings = cublas->session->settings;
    mxjit_device *device = cublas->session->device;
    int64_t x = 0, w = 0, y = 0;
    for (const bench_point *p = settings->points; p < settings->points + settings->point_count;
         p++) {
        mxjit_problem problem = bench_problem(p);
        if (mxjit_supported(device, &problem) != MXJIT_OK)
            continue;
        x = mx_max(x, p->m * p->k);
        w = mx_max(w, p->n * p->k);
        y = mx_max(y, p->m * p->n);
    }
    cublas->host_x = bench_gaussian(x, 1);
    cublas->host_w = bench_gaussian(w, 2);
    cublas->x = cli_upload(device, cublas->host_x, cli_bytes(MXJIT_BF16, x));
    cublas->w = cli_upload(device, cublas->host_w, cli_bytes(MXJIT_BF16, w));
    cli_must(mxjit_alloc(device, cli_bytes(MXJIT_BF16, y), (void **)&cublas->y));
    cli_must(mxjit_alloc(device, WORKSPACE_BYTES, &cublas->workspace));
}

/* cuBLAS takes the first GPU's primary context, as our device does. */
bench_cublas *bench_open_cublas(const bench_session *session) {
    bench_cublas *cublas = cli_allocate(1, sizeof *cublas);
    cublas->session = session;
    if (cli_describe_device(session->device).backend != MXJIT_BACKEND_CUDA) {
        cli_note("going on without cuBLAS, which needs an NVIDIA GPU");
    } else if (!load(cublas)) {
        cli_note("going on without cuBLAS, since neither version 13 nor 12 loads: %s", dlerror());
    } else {
        int status = cublas->cublasCreate_v2(&cublas->handle);
        if (status == 0) {
            make_operands(cublas);
            return cublas;
        }
        cli_note("going on without cuBLAS, which fails to start with status %d", status);
    }
    free(cublas);
    return NULL;
}

void bench_close_cublas(bench_cublas *cublas) {
    cublas->cublasDestroy_v2(cublas->handle);
    void *memory[] = {cublas->workspace, cublas->x, cublas->w, cublas->y};
    for (int i = 0; i < MX_COUNT(memory); i++)
        mxjit_free(cublas->session->device, memory[i]);
    free(cublas->host_x);
    free(cublas->host_w);
    free(cublas);
}

/* In this order, since setting the stream forgets the workspace. */
static int use_stream(bench_cublas *cublas, void *stream) {
    cublas->stream = stream;
    return cublas->cublasSetStream_v2(cublas->handle, stream)
               ?: cublas->cublasSetWorkspace_v2(cublas->handle, cublas->workspace, WORKSPACE_BYTES);
}

/* cuBLAS is column-major, so it is asked for y^T[N,M] = (w^T[K,N])^T . x^T[K,M]. */
static mxjit_status launch(void *self, void *stream, void *w) {
    bench_cublas *cublas = self;
    int m = (int)cublas->point->m, n = (int)cublas->point->n, k = (int)cublas->point->k;
    const float one = 1, zero = 0;
    int status = stream == cublas->stream ? 0 : use_stream(cublas, stream);
    if (status == 0)
        status =
            cublas->cublasGemmEx(cublas->handle, OP_T, OP_N, n, m, k, &one, w, R_16BF, k, cublas->x,
                                 R_16BF, k, &zero, cublas->y, R_16BF, n, COMPUTE_32F, GEMM_DEFAULT);
    if (status == 0)
        return MXJIT_OK;
    snprintf(cublas->note, BENCH_NOTE_BYTES, "cuBLAS gave status %d", status);
    return MXJIT_UNSUPPORTED;
}

static double from_bf16(uint16_t bits) {
    uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

/* Samples the diagonal from corner to corner. Our numeric contract does not bind cuBLAS, which may
 * round partial sums to bf16, so the bound is a few such roundings of a typical sum, sqrt(K). */
static mxjit_status check(void *self, void *w) {
    (void)w;
    bench_cublas *cublas = self;
    const bench_point *point = cublas->point;
    for (int sample = 0; sample < SAMPLES; sample++) {
        int64_t i = sample * (point->m - 1) / (SAMPLES - 1);
        int64_t j = sample * (point->n - 1) / (SAMPLES - 1);
        double expected = 0;
        for (int64_t k = 0; k < point->k; k++)
            expected += from_bf16(cublas->host_x[i * point->k + k]) *
                        from_bf16(cublas->host_w[j * point->k + k]);
        uint16_t got;
        cli_must(mxjit_download(cublas->session->device, &got, cublas->y + i * point->n + j,
                                sizeof got));
        if (!(fabs(from_bf16(got) - expected) <= (fabs(expected) + sqrt((double)point->k)) / 32)) {
            snprintf(cublas->note, BENCH_NOTE_BYTES,
                     "y[%" PRId64 "][%" PRId64 "] is %g and should be %g", i, j, from_bf16(got),
                     expected);
            return MXJIT_WRONG_RESULT;
        }
    }
    return MXJIT_OK;
}

bench_result bench_measure_cublas(bench_cublas *cublas, const bench_point *point) {
    cublas->point = point;
    cublas->note[0] = '\0';
    mxjit_subject subject = {.context = cublas,
                             .launch = launch,
                             .check = check,
                             .operands = cublas->w,
                             .bytes = cli_bytes(MXJIT_BF16, point->n * point->k),
                             .output = cublas->y,
                             .output_bytes = cli_bytes(MXJIT_BF16, point->m * point->n),
                             .flops = 2 * (double)point->m * (double)point->n * (double)point->k};
    bench_result result = bench_measure_subject(cublas->session, subject, cublas->note);
    use_stream(cublas, NULL); /* the library's is gone */
    return result;
}
