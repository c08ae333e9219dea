/* Planning the cells of a benchmark. */
#include "cli/bench/cell.h"

#include <stdlib.h>
#include <string.h>

#include "cli/common/console.h"
#include "cli/common/problem.h"
#include "runtime/base/arithmetic.h"

bench_label bench_label_of(const bench_cell *cell) {
    bench_label label;
    const char *weights = mxjit_type_name(cell->format);
    if (!cell->acts)
        snprintf(label.text, sizeof label.text, "%s", weights);
    else if (cell->acts == cell->format)
        snprintf(label.text, sizeof label.text, "%s_a%d", weights, mxjit_type_bits(cell->acts));
    else
        snprintf(label.text, sizeof label.text, "%s_a_%s", weights, mxjit_type_name(cell->acts));
    size_t used = strlen(label.text);
    snprintf(label.text + used, sizeof label.text - used, "%s", cell->fp8 ? "_fp8" : "");
    return label;
}

void bench_read_label(const char *text, bench_cell *cell) {
    bench_cell pair = {0};
    cell->format = mxjit_type_from_name(text);
    while ((pair.format = cli_next_format(pair.format))) {
        while ((pair.acts = cli_next_format(pair.acts))) {
            pair.fp8 = strstr(text, "_fp8") != NULL;
            if (strcmp(bench_label_of(&pair).text, text) == 0) {
                cell->format = pair.format;
                cell->acts = pair.acts;
                cell->fp8 = pair.fp8;
            }
        }
    }
}

mxjit_problem bench_problem(const bench_cell *cell) {
    return cli_problem(&(cli_problem_settings){.op = cell->op,
                                               .weights = cell->format,
                                               .acts = cell->acts,
                                               .fp8 = cell->fp8,
                                               .global_scale = CLI_UNSET,
                                               .m = cell->m,
                                               .n = cell->n,
                                               .k = cell->k,
                                               .groups = cell->groups,
                                               .top_k = cell->top_k,
                                               .activation = cell->top_k ? "swigluoai" : NULL,
                                               .gate = CLI_UNSET});
}

bench_cell bench_usual_cell(mxjit_op op) {
    static const bench_cell cells[] = {[MXJIT_BMM] = {.op = MXJIT_BMM, .groups = 128},
                                       [MXJIT_MOE] = {.op = MXJIT_MOE, .groups = 32, .top_k = 4}};
    return cells[op];
}

mxjit_status bench_plan(mxjit_device *device, const bench_cell *cell, const char *table,
                        mxjit_plan **plan) {
    mxjit_problem problem = bench_problem(cell);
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

int bench_compare_cells(const bench_cell *a, const bench_cell *b) {
    const int64_t left[] = {a->op,   a->groups, a->top_k, a->skew, a->format,
                            a->acts, a->fp8,    a->n,     a->k,    a->m};
    const int64_t right[] = {b->op,   b->groups, b->top_k, b->skew, b->format,
                             b->acts, b->fp8,    b->n,     b->k,    b->m};
    for (int i = 0; i < MX_COUNT(left); i++)
        if (left[i] != right[i])
            return left[i] < right[i] ? -1 : 1;
    return 0;
}
