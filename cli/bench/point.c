/* Planning the points of a benchmark. */
#include "cli/bench/point.h"

#include <stdlib.h>
#include <string.h>

#include "cli/common/console.h"
#include "cli/common/problem.h"
#include "runtime/base/arithmetic.h"

const cli_choice bench_variants[] = {
    {"mxjit", BENCH_MXJIT}, {"mxjit_no_pdl", BENCH_NO_PDL}, {"cublas", BENCH_CUBLAS}, {0}};

bench_label bench_label_of(const bench_point *point) {
    bench_label label;
    const char *weights = mxjit_type_name(point->format);
    if (!point->acts)
        snprintf(label.text, sizeof label.text, "%s", weights);
    else if (point->acts == point->format)
        snprintf(label.text, sizeof label.text, "%s_a%d", weights, mxjit_type_bits(point->acts));
    else
        snprintf(label.text, sizeof label.text, "%s_a_%s", weights, mxjit_type_name(point->acts));
    size_t used = strlen(label.text);
    snprintf(label.text + used, sizeof label.text - used, "%s", point->fp8 ? "_fp8" : "");
    return label;
}

void bench_read_label(const char *text, bench_point *point) {
    point->format = mxjit_type_from_name(text);
    bench_point pair = {.fp8 = strstr(text, "_fp8") != NULL};
    while (!point->format && (pair.format = cli_next_format(pair.format))) {
        do {
            if (strcmp(bench_label_of(&pair).text, text) == 0) {
                point->format = pair.format;
                point->acts = pair.acts;
                point->fp8 = pair.fp8;
            }
        } while ((pair.acts = cli_next_format(pair.acts)));
    }
}

mxjit_problem bench_problem(const bench_point *point) {
    return cli_problem(&(cli_problem_settings){.op = point->op,
                                               .weights = point->format,
                                               .acts = point->acts,
                                               .fp8 = point->fp8,
                                               .global_scale = CLI_UNSET,
                                               .m = point->m,
                                               .n = point->n,
                                               .k = point->k,
                                               .groups = point->groups,
                                               .top_k = point->top_k,
                                               .activation = point->activation,
                                               .gate = CLI_UNSET});
}

bench_point bench_usual_point(mxjit_op op) {
    static const bench_point points[] = {
        [MXJIT_BMM] = {.op = MXJIT_BMM, .groups = 128},
        [MXJIT_MOE] = {.op = MXJIT_MOE, .groups = 32, .top_k = 4, .activation = "swigluoai"}};
    return points[op];
}

mxjit_status bench_plan(mxjit_device *device, const bench_point *point, const char *table,
                        mxjit_plan **plan) {
    mxjit_problem problem = bench_problem(point);
    if (!table)
        return mxjit_plan_create(device, &problem, NULL, plan);
    size_t bytes = strlen(table) + 64;
    char *source = cli_allocate(bytes, 1);
    snprintf(source, bytes, "return function(problem) return %s\nend", table);
    mxjit_plan_options options = {
        .size = sizeof options, .schedule = source, .schedule_name = "table"};
    mxjit_status status = mxjit_plan_create(device, &problem, &options, plan);
    free(source);
    return status;
}

int bench_compare_points(const bench_point *a, const bench_point *b) {
    const int64_t left[] = {a->op,   a->groups, a->top_k, a->skew, a->format,
                            a->acts, a->fp8,    a->n,     a->k,    a->m};
    const int64_t right[] = {b->op,   b->groups, b->top_k, b->skew, b->format,
                             b->acts, b->fp8,    b->n,     b->k,    b->m};
    for (int i = 0; i < MX_COUNT(left); i++)
        if (left[i] != right[i])
            return left[i] < right[i] ? -1 : 1;
    return 0;
}

bool bench_same_weights(const bench_point *a, const bench_point *b) {
    bench_point same_m = *a;
    same_m.m = b->m;
    return bench_compare_points(&same_m, b) == 0;
}
