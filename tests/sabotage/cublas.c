/* A stand-in for cuBLAS on the simulator, loaded beside sabotage.c. A handle's first product on a
 * stream is computed on the host, by cuBLAS's column-major rules; every call enqueues a copy of
 * that. With CUBLAS_IDLE set, only the first does. */
#include <stdlib.h>
#include <string.h>

#include "mxjit_host.h"

mxjit_device *sabotage_device(void);

static struct {
    void *stream;
    void *workspace;
    void *result;
} handle;

#define ENTRY(name, ...)                                                                           \
    MXJIT_API int name(__VA_ARGS__);                                                               \
    int name(__VA_ARGS__)

ENTRY(cublasCreate_v2, void **made) {
    *made = &handle;
    return 0;
}

ENTRY(cublasSetStream_v2, void *given, void *stream) {
    mxjit_free(sabotage_device(), handle.result);
    memset(&handle, 0, sizeof handle);
    handle.stream = stream;
    return given != &handle;
}

ENTRY(cublasDestroy_v2, void *given) {
    return given != &handle || handle.stream; /* which is gone by now */
}

ENTRY(cublasSetWorkspace_v2, void *given, void *workspace, size_t bytes) {
    handle.workspace = workspace;
    return given != &handle || bytes == 0;
}

static float *download(const void *matrix, size_t count) {
    uint16_t *narrow = malloc(2 * count);
    float *wide = malloc(4 * count);
    if (mxjit_download(sabotage_device(), narrow, matrix, 2 * count) ||
        mxjit_host_convert(wide, MXJIT_F32, narrow, MXJIT_BF16, count))
        abort();
    free(narrow);
    return wide;
}

/* C[m,n] = A[k,m]^T . B[k,n], all in bf16. */
ENTRY(cublasGemmEx, void *given, int transa, int transb, int m, int n, int k, const float *alpha,
      const void *a, int a_type, int lda, const void *b, int b_type, int ldb, const float *beta,
      void *c, int c_type, int ldc, int compute_type, int algorithm) {
    if (given != &handle || !handle.workspace || transa != 1 || transb != 0 || *alpha != 1 ||
        *beta != 0 || a_type != 14 || b_type != 14 || c_type != 14 || compute_type != 68 ||
        algorithm != -1 || ldc != m)
        return 7;
    size_t bytes = (size_t)2 * m * n;
    if (handle.result)
        return getenv("CUBLAS_IDLE")
                   ? 0
                   : (int)mxjit_copy(sabotage_device(), handle.stream, c, handle.result, bytes);
    float *left = download(a, (size_t)lda * m), *right = download(b, (size_t)ldb * n);
    uint16_t *product = malloc(bytes);
    for (int i = 0; i < m * n; i++) {
        float sum = 0;
        for (int j = 0; j < k; j++)
            sum += left[i % m * lda + j] * right[i / m * ldb + j];
        (void)mxjit_host_convert(&product[i], MXJIT_BF16, &sum, MXJIT_F32, 1);
    }
    int failed = mxjit_alloc(sabotage_device(), bytes, &handle.result) ||
                 mxjit_upload(sabotage_device(), handle.result, product, bytes) ||
                 mxjit_upload(sabotage_device(), c, product, bytes);
    free(left);
    free(right);
    free(product);
    return failed;
}
