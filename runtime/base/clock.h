/* Measuring time on the host. */
#ifndef MX_RUNTIME_BASE_CLOCK_H
#define MX_RUNTIME_BASE_CLOCK_H

#include <stdlib.h>
#include <time.h>

/* The monotonic clock. */
static inline double mx_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static inline int mx_compare_times(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Sorts the times. */
static inline double mx_median(double *times, int count) {
    qsort(times, (size_t)count, sizeof *times, mx_compare_times);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

#endif
