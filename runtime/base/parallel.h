/* Spreading a loop over the host's cores, and over their vector lanes. */
#ifndef MX_RUNTIME_BASE_PARALLEL_H
#define MX_RUNTIME_BASE_PARALLEL_H

#include <stdint.h>

/* Compiles a static function once for each width of vector; the loader picks one. */
#ifdef __x86_64__
#define MX_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define MX_VECTORIZED
#endif

/* A helper of such a function takes its width only by being inlined. */
#define MX_INLINE static inline __attribute__((always_inline))

/* Compilers vectorize a loop of this constant length at any width, with no scalar remainder. */
enum { MX_LANES = 16 };

typedef void mx_loop_body(void *context, int64_t index);

/* The `cost` of a body that compiles a kernel. */
enum { MX_COMPILE_NANOSECONDS = 300000000 };

/* Calls `body` once for each index below `count`, in any order and from any thread, with default
 * rounding and with subnormals, whatever the caller has set. `cost` is roughly the nanoseconds that
 * one call takes: a short loop is not worth a thread. */
void mx_parallel_for(int64_t count, int64_t cost, mx_loop_body *body, void *context);

#endif
