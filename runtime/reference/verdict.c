#include "runtime/reference/verdict.h"

#include <float.h>
#include <inttypes.h>

#include "runtime/base/status.h"

/* From `value` to the interval of the numbers that round to `got`. */
static double distance(const mx_encoding *encoding, double value, float got) {
    /* Infinity rounds as if it were the next power of two, with nothing above it. */
    double center = isinf(got) ? ldexp(1, mx_largest_exponent(encoding) + 1) : fabsf(got);
    double beyond = (signbit(got) ? -value : value) - center;
    if (beyond < 0)
        return fmax(-beyond - mx_half_gap(encoding, center * (1 - DBL_EPSILON)), 0);
    return isinf(got) ? 0 : fmax(beyond - mx_half_gap(encoding, center), 0);
}

static bool allows_special(const mx_estimate *expected, float got) {
    if (!isfinite(expected->value))
        return isnan(expected->value) ? isnan(got) : got == expected->value;
    if (isnan(got))
        return expected->may_be_plus_infinity && expected->may_be_minus_infinity;
    return isinf(got) &&
           (got > 0 ? expected->may_be_plus_infinity : expected->may_be_minus_infinity);
}

/* The error before the final rounding. A special value is either right, 0, or infinitely wrong. */
static double error_of(const mx_estimate *expected, const mx_encoding *encoding, float got) {
    if (isinf(expected->error) || allows_special(expected, got))
        return 0;
    return isnan(got) || !isfinite(expected->value) ? INFINITY
                                                    : distance(encoding, expected->value, got);
}

/* The order is total, so the report does not depend on the order of the rows. */
static bool names_better_element(const mxjit_check_report *a, const mxjit_check_report *b) {
    if (!a->checked || !b->checked)
        return a->checked;
    if ((a->wrong > 0) != (b->wrong > 0))
        return a->wrong > 0;
    if (!a->wrong && a->worst != b->worst)
        return a->worst > b->worst;
    return a->row != b->row ? a->row < b->row : a->column < b->column;
}

static void merge_reports(mxjit_check_report *total, const mxjit_check_report *part) {
    mxjit_check_report merged = names_better_element(part, total) ? *part : *total;
    merged.checked = total->checked + part->checked;
    merged.wrong = total->wrong + part->wrong;
    merged.worst = fmax(total->worst, part->worst);
    merged.rms = fmax(total->rms, part->rms);
    *total = merged;
}

static void add_to_slope(mx_verdict *verdict, const mx_estimate *expected, float got,
                         double error) {
    double value = expected->value;
    if (!isfinite(value) || !isfinite(got) || isinf(expected->error))
        return;
    verdict->samples++;
    verdict->energy += value * value;
    /* Where y's type is coarse, as among subnormals, its rounding is no error. */
    bool is_coarse = fabs(got - value) - error > 0x1p-8 * fabs(value);
    verdict->covariance += (is_coarse ? copysign(error, got - value) : got - value) * value;
    verdict->systematic += expected->error * fabs(value);
    verdict->variance += expected->variance * value * value;
}

void mx_judge_row(mx_verdict *verdict, const mx_batch *b, int slot, const float *got) {
    mxjit_check_report row = {0};
    double squares = 0; /* of the noise, in standard deviations */
    double noisy = 0;
    for (int64_t i = 0; i < b->column_count; i++) {
        const mx_estimate *expected = &b->expected[slot * b->column_count + i];
        int64_t column = b->columns ? b->columns[i] : i;
        double error = error_of(expected, b->call->y_type.encoding, got[column]);
        double share = error == 0 || isinf(error) ? error : error / mx_error_limit(expected);
        merge_reports(&row, &(mxjit_check_report){.checked = !isinf(expected->error),
                                                  .wrong = share > 1,
                                                  .worst = share,
                                                  .row = b->rows[slot],
                                                  .column = column,
                                                  .got = got[column],
                                                  .expected = expected->value});
        add_to_slope(verdict, expected, got[column], error);
        /* A column that repeats the one before has the same noise, and is no new sample. */
        if (expected->variance > 0 && (i == 0 || expected->value != expected[-1].value)) {
            double noise = fmax(error - expected->error, 0);
            squares += noise * noise / expected->variance;
            noisy++;
        }
    }
    verdict->rows++;
    verdict->variance += b->slope_variances[slot];
    /* The limit falls from that of one element toward one standard deviation. */
    row.rms = noisy > 0 ? sqrt(squares / noisy) / (1 + (MX_DEVIATIONS - 1) / sqrt(noisy)) : 0;
    if (row.rms > 1 && !row.wrong)
        row.wrong = row.checked;
    merge_reports(&verdict->report, &row);
}

/* Any slope within 1% passes, which covers two roundings to bf16 that go one way throughout. The
 * noise of few samples is far from Gaussian, so it gets more room. */
static double share_of_slope(const mx_verdict *v) {
    if (v->energy == 0)
        return 0;
    double noise = MX_SLOPE_DEVIATIONS * (1 + 256 / (double)v->samples) * sqrt(v->variance);
    return fabs(v->covariance) / fmax(0.01 * v->energy, hypot(v->systematic, noise));
}

mxjit_status mx_verdict_close(mx_verdict *verdict) {
    mxjit_check_report *r = &verdict->report;
    if (verdict->rows > 0 && r->checked == 0)
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "y cannot be checked: each element is so near to a pole or an overflow of "
                       "the activation that any value could be right");
    double element = r->worst;
    r->slope = share_of_slope(verdict);
    r->worst = fmax(element, fmax(r->rms, r->slope));
    if (element > 1)
        return MX_FAIL(MXJIT_WRONG_RESULT,
                       "%" PRId64 " of %" PRId64 " elements are wrong, by up to %.3g times the "
                       "bound; the first is y[%" PRId64 "][%" PRId64 "] = %.9g, expected %.9g",
                       r->wrong, r->checked, element, r->row, r->column, r->got, r->expected);
    if (r->rms > 1)
        return MX_FAIL(MXJIT_WRONG_RESULT,
                       "rows of y are wrong, with an RMS error of up to %.3g times the limit; the "
                       "first has y[%" PRId64 "][%" PRId64 "] = %.9g, expected %.9g",
                       r->rms, r->row, r->column, r->got, r->expected);
    if (r->slope > 1) {
        r->wrong = r->checked;
        return MX_FAIL(MXJIT_WRONG_RESULT, "y as a whole is %.4f times the reference",
                       1 + verdict->covariance / verdict->energy);
    }
    return MXJIT_OK;
}
