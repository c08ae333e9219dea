#include "runtime/workload/burst.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

enum {
    COLD_BYTES = 300 * 1000 * 1000,
    LONG_BURST = 24, /* calls, so that launching the graph hardly counts */
    SHORT_BURST = 4, /* heavy calls, so that the power limit does not bite */
    TIRING_MICROSECONDS = 1000,
};

static const double heavy_flops = 1e11;

int mx_burst_copies(size_t bytes) {
    return (int)mx_min(mx_max(mx_ceil_div(COLD_BYTES, (int64_t)bytes), 2), MX_MAX_COPIES);
}

int mx_burst_calls(double flops, int copies) {
    /* Whole rounds, so that a replay does not start on the weights that the last one ended on. */
    return flops > heavy_flops ? SHORT_BURST : (int)mx_round_up(LONG_BURST, copies);
}

/* Rests for as long as it worked, if that was long. */
static mxjit_status replay(const mx_burst *burst, double *microseconds) {
    const mxjit_device *device = burst->device;
    MX_TRY(device->driver->replay(device->self, burst->stream, burst->graph, microseconds));
    if (*microseconds > TIRING_MICROSECONDS)
        usleep((useconds_t)fmin(*microseconds, 1e5));
    *microseconds /= burst->calls;
    return MXJIT_OK;
}

mxjit_status mx_burst_time(const mx_burst *burst, int replays, double hopeless,
                           double *microseconds) {
    double times[MX_MAX_REPLAYS];
    MX_TRY(replay(burst, times)); /* the first replay also uploads the graph */
    int count = 0;
    double fastest = INFINITY;
    do {
        MX_TRY(replay(burst, &times[count]));
        fastest = fmin(fastest, times[count++]);
    } while (count < mx_min(replays, MX_MAX_REPLAYS) && !(hopeless > 0 && fastest > hopeless));
    *microseconds = mx_median(times, count);
    return MXJIT_OK;
}

static int rising(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double mx_median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, rising);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

double mx_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
