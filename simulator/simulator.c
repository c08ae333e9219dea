/* The simulator as a driver. Work runs at once, on the caller's thread, one piece at a time. */
#include "simulator/simulator.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "simulator/block.h"

/* The first whose pattern matches a target runs it. */
static const mx_sim_machine *const machines[] = {&mx_sim_hopper,       &mx_sim_blackwell_12,
                                                 &mx_sim_blackwell_10, &mx_sim_nvidia,
                                                 &mx_sim_cdna3,        &mx_sim_cdna4};

typedef struct {
    const mx_sim_machine *machine;
    int shared_bytes;
    uint64_t seed;
    bool host_memory;
} device;

typedef struct command {
    struct command *next;
    enum { LAUNCH, COPY, FILL } kind;
    mx_launch launch;
    uint64_t to;
    uint64_t from;
    uint8_t byte;
    size_t bytes;
} command;

typedef struct {
    command *first;
    command **end;
} graph;

typedef struct stream {
    struct stream *next;
    uint64_t unfinished; /* the launch that a GPU might still be running, or 0 */
    graph *capture;
} stream;

/* All handles share this, as handles to one GPU share its memory and its streams. */
static struct {
    pthread_mutex_t lock;
    mx_sim_memory memory;
    stream streams; /* the default stream heads the list */
    uint64_t launches;
} gpu = {.lock = PTHREAD_MUTEX_INITIALIZER};

static mx_sim_block running_cluster[MX_SIM_MAX_CLUSTER];

static void unlock(pthread_mutex_t **lock) {
    pthread_mutex_unlock(*lock);
}

#define LOCK_UNTIL_RETURN()                                                                        \
    __attribute__((cleanup(unlock))) pthread_mutex_t *held = &gpu.lock;                            \
    pthread_mutex_lock(held)

/* ---- Devices and kernels -------------------------------------------------------------------- */

static mxjit_status sim_open(int ordinal, mx_device_facts *facts, void **self) {
    if (ordinal != 0)
        return MX_FAIL(MXJIT_NO_DEVICE, "the simulator has no device %d", ordinal);
    const mx_sim_machine *machine = NULL;
    for (int i = 0; i < MX_COUNT(machines) && !machine; i++)
        if (mx_sim_matches(machines[i]->target, facts->target))
            machine = machines[i];
    if (!machine)
        return MX_FAIL(MXJIT_UNSUPPORTED, "the simulator has no model of %s", facts->target);
    device *opened = malloc(sizeof *opened);
    if (!opened)
        return MX_OUT_OF_MEMORY();
    const char *seed = getenv("MXJIT_SIM_SEED");
    *opened = (device){
        .machine = machine,
        .shared_bytes = (int)mx_min(facts->shared_bytes, MX_SIM_MAX_SHARED - machine->shared_base),
        .seed = seed ? strtoull(seed, NULL, 0) : 0,
        .host_memory = facts->host_memory,
    };
    if (!facts->name[0])
        (void)snprintf(facts->name, sizeof facts->name, "simulated %s", facts->target);
    *self = opened;
    return MXJIT_OK;
}

static mxjit_status sim_load(void *self, const mx_kernel *kernel, void **function) {
    mx_sim_kernel *loaded = NULL;
    MX_TRY(mx_sim_load(((device *)self)->machine, kernel, &loaded));
    *function = loaded;
    return MXJIT_OK;
}

static void sim_unload(void *self, void *function) {
    (void)self;
    mx_sim_unload(function);
}

/* ---- Commands ------------------------------------------------------------------------------- */

static mxjit_status check_launch(const device *self, const mx_launch *launch) {
    const mx_sim_kernel *kernel = launch->function;
    int max_threads = kernel->bounds.max_threads ? kernel->bounds.max_threads : MX_SIM_MAX_THREADS;
    if (launch->blocks < 1 || launch->blocks > INT32_MAX)
        return MX_FAIL(MXJIT_DEVICE_FAILED, "a grid cannot have %" PRId64 " blocks",
                       launch->blocks);
    if (launch->threads < 1 || launch->threads > mx_min(max_threads, MX_SIM_MAX_THREADS))
        return MX_FAIL(MXJIT_DEVICE_FAILED, "its blocks cannot have %d threads", launch->threads);
    if (launch->shared_bytes < 0 || launch->shared_bytes > self->shared_bytes)
        return MX_FAIL(MXJIT_DEVICE_FAILED, "it asks for %d bytes of shared memory, out of %d",
                       launch->shared_bytes, self->shared_bytes);
    if (launch->tensor_map_count + launch->parameter_count != kernel->argument_count)
        return MX_FAIL(MXJIT_DEVICE_FAILED, "it takes %d arguments, and was given %d",
                       kernel->argument_count, launch->tensor_map_count + launch->parameter_count);
    return kernel->machine->check_launch(launch);
}

static mxjit_status run_launch(const device *self, stream *queue, const mx_launch *launch) {
    MX_TRY(check_launch(self, launch));
    mx_sim_grid grid = {.kernel = launch->function,
                        .launch = launch,
                        .memory = &gpu.memory,
                        .serial = ++gpu.launches};
    grid.random = (self->seed << 32) + grid.serial;
    for (int i = 0; i < launch->tensor_map_count; i++)
        grid.arguments[i] = (uintptr_t)&launch->tensor_maps[i];
    for (int i = 0; i < launch->parameter_count; i++)
        grid.arguments[launch->tensor_map_count + i] = launch->parameters[i];
    for (mx_sim_allocation *it = gpu.memory.allocations; it; it = it->next) {
        const mx_sim_span none = {0};
        it->previous_read = it->read.serial == queue->unfinished ? it->read : none;
        it->previous_written = it->written.serial == queue->unfinished ? it->written : none;
    }
    queue->unfinished = grid.serial;
    gpu.memory.takes_host = self->host_memory;
    mxjit_status status = mx_sim_run_grid(&grid, running_cluster);
    gpu.memory.takes_host = false;
    return status;
}

static mxjit_status find_range(uint64_t address, size_t bytes, mx_sim_allocation **allocation) {
    *allocation = mx_sim_find(&gpu.memory, address, bytes);
    return *allocation ? MXJIT_OK
                       : MX_FAIL(MXJIT_DEVICE_FAILED, "a copy or fill is %s", mxjit_last_error());
}

static mxjit_status run(const device *self, stream *queue, const command *work) {
    if (work->kind == LAUNCH) {
        const mx_sim_kernel *kernel = work->launch.function;
        mxjit_status status = run_launch(self, queue, &work->launch);
        return status == MXJIT_OK ? status
                                  : MX_FAIL(status, "%s: %s", kernel->name, mxjit_last_error());
    }
    queue->unfinished = 0;
    if (work->bytes == 0)
        return MXJIT_OK;
    mx_sim_allocation *to = NULL;
    MX_TRY(find_range(work->to, work->bytes, &to));
    if (work->kind == FILL) {
        mx_sim_fill(to, work->to, work->byte, work->bytes);
        return MXJIT_OK;
    }
    mx_sim_allocation *from = NULL;
    MX_TRY(find_range(work->from, work->bytes, &from));
    memmove(mx_sim_touch(to, work->to, work->bytes), mx_sim_touch(from, work->from, work->bytes),
            work->bytes);
    return MXJIT_OK;
}

static mxjit_status find_stream(void *handle, stream **found) {
    for (*found = &gpu.streams; *found; *found = (*found)->next)
        if (!handle || *found == handle)
            return MXJIT_OK;
    return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the stream is not one of the simulator's");
}

static mxjit_status run_or_record(const device *self, stream *queue, const command *work) {
    if (!queue->capture)
        return run(self, queue, work);
    command *recorded = malloc(sizeof *recorded);
    if (!recorded)
        return MX_OUT_OF_MEMORY();
    *recorded = *work;
    recorded->next = NULL;
    *queue->capture->end = recorded;
    queue->capture->end = &recorded->next;
    return MXJIT_OK;
}

static mxjit_status submit(void *self, void *handle, const command *work) {
    LOCK_UNTIL_RETURN();
    stream *queue = NULL;
    MX_TRY(find_stream(handle, &queue));
    return run_or_record(self, queue, work);
}

static mxjit_status sim_launch(void *self, const mx_launch *launch) {
    return submit(self, launch->stream, &(command){.kind = LAUNCH, .launch = *launch});
}

static mxjit_status sim_copy(void *self, void *handle, void *to, const void *from, size_t bytes) {
    command work = {.kind = COPY, .to = (uintptr_t)to, .from = (uintptr_t)from, .bytes = bytes};
    return submit(self, handle, &work);
}

static mxjit_status sim_fill(void *self, void *handle, void *to, uint8_t byte, size_t bytes) {
    command work = {.kind = FILL, .to = (uintptr_t)to, .byte = byte, .bytes = bytes};
    return submit(self, handle, &work);
}

/* ---- Memory --------------------------------------------------------------------------------- */

static mxjit_status sim_allocate(void *self, size_t bytes, void **memory) {
    (void)self;
    LOCK_UNTIL_RETURN();
    return mx_sim_allocate(&gpu.memory, bytes, memory);
}

static void sim_release(void *self, void *memory) {
    (void)self;
    LOCK_UNTIL_RETURN();
    mx_sim_release(&gpu.memory, memory);
}

/* A copy to or from the host, which waits for the default stream as a GPU's does. */
static mxjit_status transfer(void *to, const void *from, size_t bytes, const void *on_device) {
    LOCK_UNTIL_RETURN();
    if (bytes == 0)
        return MXJIT_OK;
    mx_sim_allocation *allocation = NULL;
    MX_TRY(find_range((uintptr_t)on_device, bytes, &allocation));
    mx_sim_touch(allocation, (uintptr_t)on_device, bytes);
    memcpy(to, from, bytes);
    gpu.streams.unfinished = 0;
    return MXJIT_OK;
}

static mxjit_status sim_upload(void *self, void *to, const void *from, size_t bytes) {
    (void)self;
    return transfer(to, from, bytes, to);
}

static mxjit_status sim_download(void *self, void *to, const void *from, size_t bytes) {
    (void)self;
    return transfer(to, from, bytes, from);
}

/* ---- Streams and graphs --------------------------------------------------------------------- */

static mxjit_status sim_synchronize(void *self, void *handle) {
    (void)self;
    LOCK_UNTIL_RETURN();
    stream *queue = NULL;
    MX_TRY(find_stream(handle, &queue));
    if (queue->capture)
        return MX_FAIL(MXJIT_DEVICE_FAILED, "a stream cannot be waited for during its capture");
    queue->unfinished = 0;
    return MXJIT_OK;
}

static void sim_destroy_graph(void *self, void *handle) {
    (void)self;
    graph *recorded = handle;
    while (recorded && recorded->first) {
        command *work = recorded->first;
        recorded->first = work->next;
        free(work);
    }
    free(recorded);
}

static mxjit_status sim_create_stream(void *self, void **handle) {
    (void)self;
    LOCK_UNTIL_RETURN();
    stream *queue = malloc(sizeof *queue);
    if (!queue)
        return MX_OUT_OF_MEMORY();
    *queue = (stream){.next = gpu.streams.next};
    *handle = gpu.streams.next = queue;
    return MXJIT_OK;
}

static void sim_destroy_stream(void *self, void *handle) {
    LOCK_UNTIL_RETURN();
    for (stream **link = &gpu.streams.next; *link; link = &(*link)->next) {
        stream *queue = *link;
        if (queue == handle) {
            *link = queue->next;
            sim_destroy_graph(self, queue->capture);
            free(queue);
            return;
        }
    }
}

static mxjit_status sim_begin_capture(void *self, void *handle) {
    (void)self;
    LOCK_UNTIL_RETURN();
    stream *queue = NULL;
    MX_TRY(find_stream(handle, &queue));
    if (!handle || queue->capture)
        return MX_FAIL(MXJIT_DEVICE_FAILED, "the stream is the default one, or is being captured");
    queue->capture = malloc(sizeof *queue->capture);
    if (!queue->capture)
        return MX_OUT_OF_MEMORY();
    *queue->capture = (graph){.end = &queue->capture->first};
    return MXJIT_OK;
}

static mxjit_status sim_end_capture(void *self, void *handle, void **recorded) {
    (void)self;
    LOCK_UNTIL_RETURN();
    stream *queue = NULL;
    MX_TRY(find_stream(handle, &queue));
    if (!queue->capture)
        return MX_FAIL(MXJIT_DEVICE_FAILED, "the stream is not being captured");
    *recorded = queue->capture;
    queue->capture = NULL;
    return MXJIT_OK;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the driver table sets the type
static mxjit_status sim_replay(void *self, void *handle, void *recorded, double *microseconds) {
    if (microseconds)
        return MX_FAIL(MXJIT_UNSUPPORTED, "the simulator cannot time a kernel");
    LOCK_UNTIL_RETURN();
    stream *queue = NULL;
    MX_TRY(find_stream(handle, &queue));
    queue->unfinished = 0; /* launches overlap within a graph, but not across its ends */
    for (const command *work = ((graph *)recorded)->first; work; work = work->next)
        MX_TRY(run_or_record(self, queue, work));
    queue->unfinished = 0;
    return MXJIT_OK;
}

const mx_driver mx_simulator_driver = {
    .backend = MXJIT_BACKEND_SIM,
    .loads = MX_LOADS_IR,
    .open = sim_open,
    .close = free,
    .load = sim_load,
    .unload = sim_unload,
    .launch = sim_launch,
    .allocate = sim_allocate,
    .release = sim_release,
    .upload = sim_upload,
    .download = sim_download,
    .copy = sim_copy,
    .fill = sim_fill,
    .synchronize = sim_synchronize,
    .create_stream = sim_create_stream,
    .destroy_stream = sim_destroy_stream,
    .begin_capture = sim_begin_capture,
    .end_capture = sim_end_capture,
    .destroy_graph = sim_destroy_graph,
    .replay = sim_replay,
};
