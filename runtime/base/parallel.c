/* Spreading a loop over the host's cores. */
#include "runtime/base/parallel.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "runtime/base/arithmetic.h"

enum { MAX_THREADS = 256, BATCH_NANOSECONDS = 200000 };

typedef struct {
    mx_loop_body *body;
    void *context;
    int64_t count;
    int64_t batch;
    _Atomic int64_t next;
} shared_loop;

static int usable_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

static void *take_batches(void *argument) {
    shared_loop *loop = argument;
    int64_t first;
    while ((first = atomic_fetch_add(&loop->next, loop->batch)) < loop->count)
        for (int64_t i = first; i < mx_min(first + loop->batch, loop->count); i++)
            loop->body(loop->context, i);
    return NULL;
}

void mx_parallel_for(int64_t count, int64_t cost, mx_loop_body *body, void *context) {
    shared_loop loop = {body, context, count, mx_ceil_div(BATCH_NANOSECONDS, mx_max(cost, 1)), 0};
    int64_t wanted = mx_min(mx_ceil_div(count, loop.batch), mx_min(usable_cores(), MAX_THREADS));

    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV); /* new threads inherit it */

    /* A thread that cannot start leaves its share to the others. */
    pthread_t threads[MAX_THREADS];
    int started = 0;
    while (started + 1 < wanted &&
           pthread_create(&threads[started], NULL, take_batches, &loop) == 0)
        started++;
    take_batches(&loop);
    while (started > 0)
        pthread_join(threads[--started], NULL);

    fesetenv(&callers);
}
