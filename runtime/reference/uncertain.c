#include "runtime/reference/uncertain.h"

#include <stdlib.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/reference/rounding.h"

/* Intervals around an element, from the inside out. Summed up to some interval from the outside,
 * the weights are about twice the chance that a kernel's value gets that far in one direction. */
static const struct {
    double errors;
    double deviations;
    double weight;
} intervals[] = {{0.25, 0.6, 0.7}, {0.5, 1.5, 0.26}, {1, 5, 0.04}};

/* A row as it may be: each element at its least or its most, under its block's least scale or its
 * greatest. */
enum { LOW, HIGH, LOW_LARGE, HIGH_LARGE, CORNERS, INTERVALS = MX_COUNT(intervals) };

static double radius_of(const mx_estimate *h, int interval) {
    return intervals[interval].errors * h->error +
           intervals[interval].deviations * sqrt(h->variance);
}

/* The corners are `k` apart. */
static void place_corners(const mx_estimate *h, int block, int interval, float *corners,
                          int64_t k) {
    double least = 0, most = 0;
    int largest = 0;
    for (int i = 0; i < block; i++) {
        double radius = radius_of(&h[i], interval);
        least = fmax(least, fabs(h[i].value) - radius);
        if (fabs(h[i].value) + radius > most)
            most = fabs(h[i].value) + radius, largest = i;
    }
    for (int corner = 0; corner < CORNERS; corner++, corners += k) {
        double reach = corner < LOW_LARGE ? least : most;
        double side = corner == LOW || corner == LOW_LARGE ? -1 : 1;
        for (int i = 0; i < block; i++)
            corners[i] =
                (float)fmin(fmax(h[i].value + side * radius_of(&h[i], interval), -reach), reach);
        corners[largest] = (float)copysign(reach, h[largest].value);
    }
}

/* `rows` are the rounded row, and then the rounded corners of each interval. Infinite if a corner
 * overflows. */
static double step_of(const float *rows, int64_t k, int64_t i, int interval) {
    double step = 0;
    for (int corner = 0; isfinite(rows[i]) && corner < CORNERS; corner++) {
        double other = rows[(1 + interval * CORNERS + corner) * k + i];
        step = isfinite(other) ? fmax(step, fabs(other - rows[i])) : INFINITY;
    }
    return step;
}

/* With few elements near a tie, chances say little about one row. So the block that could move the
 * most is taken to do so. */
static void allow_largest_move(const float *rows, int64_t k, int block, float *deviations) {
    double most = 0;
    int64_t chosen = 0;
    for (int64_t first = 0; first < k; first += block) {
        double moved = 0;
        for (int64_t i = first; i < first + block; i++)
            moved = hypot(moved, step_of(rows, k, i, INTERVALS - 1));
        if (moved > most)
            most = moved, chosen = first;
    }
    for (int64_t i = chosen; i < mx_min(chosen + block, k); i++)
        deviations[i] = (float)hypot(deviations[i], step_of(rows, k, i, INTERVALS - 1));
}

static mx_gain gain_of(const mx_estimate *h, const float *rows, int64_t k,
                       const float *deviations) {
    double energy = 0, rounded_energy = 0, error = 0, variance = 0, largest = 0;
    for (int64_t i = 0; i < k; i++) {
        double size = fabsf(rows[i]);
        if (isinf(h[i].error) || isinf(deviations[i]))
            return (mx_gain){.error = INFINITY};
        energy += h[i].value * h[i].value;
        /* Elements that repeat one another all round the same way. */
        bool repeats = i > 0 && h[i].value == h[i - 1].value;
        error += (repeats ? step_of(rows, k, i, INTERVALS - 1) : h[i].error) * fabs(h[i].value);
        rounded_energy += size * size;
        variance += deviations[i] * size * deviations[i] * size;
        largest = fmax(largest, step_of(rows, k, i, INTERVALS - 1) * size);
    }
    if (!isfinite(rounded_energy) || rounded_energy == 0)
        return (mx_gain){0};
    variance += pow(largest / MX_SLOPE_DEVIATIONS, 2); /* so that any one step passes */
    return (mx_gain){error / energy, variance / (rounded_energy * rounded_energy)};
}

static void weigh_steps(const float *rows, int64_t k, float *deviations) {
    for (int64_t i = 0; i < k; i++) {
        double variance = 0;
        for (int interval = 0; interval < INTERVALS; interval++) {
            double step = step_of(rows, k, i, interval);
            variance += intervals[interval].weight * step * step;
        }
        deviations[i] = (float)sqrt(variance);
    }
}

mxjit_status mx_round_h(const mxjit_problem *problem, const float *global_scale,
                        const mx_estimate *h, float *rounded, mx_gain *gain) {
    enum { ROWS = 1 + INTERVALS * CORNERS };
    int64_t k = problem->k;
    int block = problem->acts ? problem->acts_block : 1;
    float *rows = k > 0 ? calloc((size_t)k, ROWS * sizeof *rows) : NULL;
    if (!rows)
        return MX_OUT_OF_MEMORY();
    for (int64_t i = 0; i < k; i++)
        rows[i] = (float)h[i].value;
    for (int interval = 0; interval < INTERVALS; interval++)
        for (int64_t i = 0; i < k; i += block)
            place_corners(h + i, block, interval, rows + (1 + interval * CORNERS) * k + i, k);
    mxjit_status status = mx_round_x(problem, global_scale, rows, ROWS);
    memcpy(rounded, rows, (size_t)k * sizeof *rows);
    weigh_steps(rows, k, rounded + k);
    *gain = gain_of(h, rows, k, rounded + k);
    allow_largest_move(rows, k, block, rounded + k);
    free(rows);
    return status;
}

void mx_inherit(mx_estimate *sum, const mx_row_sums *deviations, int column, mx_gain gain) {
    double variance = deviations->squares[column];
    sum->variance += variance;
    sum->error += gain.error * fabs(sum->value);
    /* Weights of one sign give all columns the same noise, which then is as bad as systematic. */
    sum->error += fmax(fabs(deviations->sum[column]) - 2.5 * sqrt(variance), 0);
}
