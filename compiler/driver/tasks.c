#include "compiler/driver/tasks.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/parallel.h"
#include "runtime/base/status.h"
#include "runtime/store/cache.h"

typedef struct {
    mx_task *tasks;
    int count;
    const mx_progress *progress;
    pthread_mutex_t lock;
    int done;
    int total;
    _Atomic mxjit_status status;
    char message[MX_MESSAGE_BYTES];
} pool;

static int by_key(const void *left, const void *right) {
    const mx_task *a = left, *b = right;
    return memcmp(&a->job.kernel->key, &b->job.kernel->key, sizeof(mx_key));
}

static bool is_repeat(const pool *p, int64_t index) {
    return index > 0 && by_key(&p->tasks[index - 1], &p->tasks[index]) == 0;
}

static mxjit_status obtain(const mx_task *task, mx_kernel *kernel) {
    mxjit_device *device = task->device;
    if (!task->afresh && mx_cache_load_kernel(device->cache_dir, kernel->key, kernel))
        return MXJIT_OK;
    mx_job job = task->job;
    job.kernel = kernel;
    MX_TRY(mx_job_compile(device, &job));
    kernel->origin = MX_FROM_COMPILER;
    device->compiled++;
    mx_cache_store_kernel(device->cache_dir, kernel);
    return MXJIT_OK;
}

/* Other threads are reading the keys, which stay as they are. */
static mxjit_status hand_over(const mx_kernel *made, mx_kernel *kernel) {
    kernel->origin = made->origin;
    kernel->recipe = made->recipe;
    return mx_bytes_copy(made->binary.data, made->binary.size, &kernel->binary);
}

static void run_task(void *context, int64_t index) {
    pool *p = context;
    if (p->status != MXJIT_OK || is_repeat(p, index))
        return;
    mx_kernel made = *p->tasks[index].job.kernel;
    mxjit_status status = obtain(&p->tasks[index], &made);
    for (int64_t i = index; status == MXJIT_OK && i < p->count && (i == index || is_repeat(p, i));)
        status = hand_over(&made, p->tasks[i++].job.kernel);
    free(made.binary.data);

    pthread_mutex_lock(&p->lock);
    if (status != MXJIT_OK && p->status == MXJIT_OK) {
        (void)snprintf(p->message, sizeof p->message, "%s", mxjit_last_error());
        p->status = status;
    }
    if (p->status == MXJIT_OK && p->progress && p->progress->report)
        p->progress->report(p->progress->context, ++p->done, p->total);
    pthread_mutex_unlock(&p->lock);
}

mxjit_status mx_tasks_run(mx_task tasks[], int count, const mx_progress *progress) {
    if (count == 0)
        return MXJIT_OK;
    qsort(tasks, (size_t)count, sizeof *tasks, by_key);
    pool p = {tasks, count, progress, .lock = PTHREAD_MUTEX_INITIALIZER};
    for (int i = 0; i < count; i++)
        p.total += !is_repeat(&p, i);
    mx_parallel_for(count, MX_COMPILE_NANOSECONDS, run_task, &p);
    return p.status == MXJIT_OK ? MXJIT_OK : MX_FAIL(p.status, "%s", p.message);
}
