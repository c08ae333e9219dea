/* The fixture of the quantizer's tests: a matrix quantized on the device and on the host alike. */
#ifndef MX_TEST_QUANTIZED_H
#define MX_TEST_QUANTIZED_H

#include "mxjit_files.h"
#include "tests/ops/product.h"
#include "tests/support/vectors.h"

enum { CODES, SCALES, COLUMN_CODES, COLUMN_SCALES, RESULT_COUNT };

typedef struct {
    mxjit_quantize_args args; /* with the host's pointers */
    int gap;                  /* elements between rows, wherever a layout has a stride */
    buffer results[RESULT_COUNT];
} quantized;

/* Takes dense values on the host, and allocates the results. Asserts that the device writes the
 * host's bytes and no others. A gap that is no multiple of 16 makes the problem unaligned. */
quantized quantized_open(mxjit_quantize_args args, int gap);
void quantized_close(quantized *q);

/* The rowwise results, dequantized. Asserts that the device agrees with the host. */
buffer quantized_values(const quantized *q, mxjit_type type);

/* Makes the results that begin with CODES, or with COLUMN_CODES, the x of a product. */
void quantized_as_x(const quantized *q, int codes, mxjit_gemm_args *args);

/* One element on the device, with its host's copy; nothing if `data` is NULL. */
buffer upload_number(const void *data, int bytes);

/* Memory for free(): normal values whose size changes from one run of 16 to the next. */
void *draw_values(dice *d, mxjit_type type, int64_t count);

/* A tensor of the conformance vectors. Its file stays open until another is asked for. */
mxjit_tensor vector_of(const char *file, const char *name);

/* Compares dense rows with the top left corner of a tensor of bytes, which may be padded. */
void assert_matches_vector(const buffer *got, mxjit_tensor expected);

/* Launches the caller's `plan` on its `sound` arguments, after a `change` to their copy `args`. */
#define QUANTIZE_REFUSED(change, part)                                                             \
    do {                                                                                           \
        mxjit_quantize_args args = sound;                                                          \
        change;                                                                                    \
        ASSERT_REFUSED(mxjit_quantize(plan, &args), MXJIT_INVALID_ARGUMENT, part);                 \
    } while (0)

#endif
