/* The device, data and buffers that all the cells of a benchmark share.
 *
 * Values are independent and blocks run along K, so the start of a pool is a valid dense x or w of
 * any shape. Each pool is therefore made once, for the largest cell. */
#ifndef MX_CLI_BENCH_RIG_H
#define MX_CLI_BENCH_RIG_H

#include "cli/bench/cell.h"
#include "cli/common/data.h"
#include "mxjit_workload.h"
#include "runtime/workload/burst.h"

/* Calls an entry of the driver's table. */
#define BENCH_DRIVER(rig, entry, ...) (rig)->device->driver->entry((rig)->device->self, __VA_ARGS__)

/* Device memory that only grows. */
typedef struct {
    char *data;
    size_t bytes;
} bench_buffer;

typedef struct {
    const bench_settings *settings;
    mxjit_device *device;
    void *stream;

    int64_t x_count; /* the sizes of the pools */
    int64_t w_count;
    uint16_t *x_pool; /* bf16 */
    uint16_t *w_pool;
    cli_quantized quantized; /* w_pool in quantized_format */
    mxjit_type quantized_format;

    void *x;
    float *x_global_scale;
    float *global_scale;
    bench_buffer y;
    bench_buffer workspace;

    /* So many copies of the weights that none is still in L2 when its turn comes again. */
    bench_buffer weights;
    bench_cell loaded; /* whose they are; M is 0 */
    uint64_t layout;
    size_t copy_stride;
    int copies;

    /* For an op with groups, this has all the data and buffers instead. */
    mxjit_workload *workload;
    int64_t max_m;
} bench_rig;

/* Refuses a device that cannot time, unless the settings ask only for checks. */
bench_rig bench_open_rig(const bench_settings *settings);
void bench_close_rig(bench_rig *rig);

/* Announce every cell first, and then generate. */
void bench_announce(bench_rig *rig, const bench_cell *cell);
void bench_generate(bench_rig *rig);

/* Makes room for y and the workspace, and loads the weights unless they are there: repacked for
 * `plan`, or as they are if the cell's format is bf16 and there is no plan. */
void bench_prepare(bench_rig *rig, const bench_cell *cell, const mxjit_plan *plan);

static inline bool bench_has_x_global_scale(const bench_cell *cell) {
    return cell->acts && cli_has_float_scales(cell->acts);
}

static inline void *bench_weights(const bench_rig *rig, int call) {
    return rig->weights.data + (size_t)(call % rig->copies) * rig->copy_stride;
}

#endif
