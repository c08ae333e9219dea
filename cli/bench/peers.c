/* Times in CSV, and how ours compare with those recorded for other libraries. */
#include "cli/bench/peers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/console.h"
#include "cli/common/problem.h"
#include "runtime/base/arithmetic.h"

enum { OP, PEER, FORMAT, M, N, K, US, COLUMNS, LINE_BYTES = 1024 };

void bench_add_row(bench_table *table, const char *peer, const bench_cell *cell,
                   double microseconds) {
    if (table->count == 0 || mx_is_power_of_two(table->count))
        table->rows = reallocarray(table->rows, 2 * (size_t)table->count + 1, sizeof(bench_row));
    if (!table->rows)
        cli_fail("the host is out of memory");
    bench_row *row = &table->rows[table->count++];
    *row = (bench_row){.cell = *cell, .microseconds = microseconds};
    snprintf(row->peer, sizeof row->peer, "%s", peer);
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* A name without its element type, such as mxfp8, stands for each of its kinds. */
static void add_kinds(bench_table *table, const char *peer, const char *family, bench_cell cell,
                      double microseconds) {
    while ((cell.format = cli_next_format(cell.format))) {
        const char *name = mxjit_type_name(cell.format);
        if (starts_with(name, family) && name[strlen(family)] == '_')
            bench_add_row(table, peer, &cell, microseconds);
    }
}

/* False if the line is malformed. */
static bool read_row(bench_table *table, char *line) {
    char *fields[COLUMNS];
    for (int i = 0; i < COLUMNS; i++)
        fields[i] = strsep(&line, ",");
    if (!fields[US] || line)
        return false;
    const cli_choice *op = cli_ops;
    while (op->name && strcmp(op->name, fields[OP]) != 0)
        op++;
    bench_cell cell = bench_usual_cell((mxjit_op)op->value);
    bench_read_label(fields[FORMAT], &cell);
    if (!op->name || starts_with(fields[PEER], "mxjit") ||
        (starts_with(fields[PEER], "cublas") && cell.op != MXJIT_BMM))
        return true;
    char *end;
    double microseconds = strtod(fields[US], &end);
    if (!cli_read_count(fields[M], &cell.m) || !cli_read_count(fields[N], &cell.n) ||
        !cli_read_count(fields[K], &cell.k) || *end || !isfinite(microseconds) || microseconds <= 0)
        return false;
    if (cell.format)
        bench_add_row(table, fields[PEER], &cell, microseconds);
    else
        add_kinds(table, fields[PEER], fields[FORMAT], cell, microseconds);
    return true;
}

static bool next_line(FILE *file, char line[LINE_BYTES]) {
    if (!fgets(line, LINE_BYTES, file))
        return false;
    line[strcspn(line, "\r\n")] = '\0';
    return true;
}

bench_table bench_read_peers(const char *path) {
    bench_table table = {0};
    if (!path)
        return table;
    FILE *file = cli_open(path, "r");
    char line[LINE_BYTES];
    if (!next_line(file, line) || strcmp(line, BENCH_COLUMNS) != 0)
        cli_fail("%s:1: expected the header " BENCH_COLUMNS, path);
    for (int number = 2; next_line(file, line); number++)
        if (line[0] && !read_row(&table, line))
            cli_fail("%s:%d: expected " BENCH_COLUMNS ", with a positive time", path, number);
    fclose(file);
    return table;
}

const bench_row *bench_fastest(const bench_table *table, const bench_cell *cell) {
    const bench_row *best = NULL;
    for (int i = 0; i < table->count; i++) {
        const bench_row *row = &table->rows[i];
        bench_cell rival = row->cell;
        if (rival.op == MXJIT_BMM && rival.format == MXJIT_BF16)
            rival.format = cell->format;
        if (bench_compare_cells(&rival, cell) == 0 &&
            (!best || row->microseconds < best->microseconds))
            best = row;
    }
    return best;
}

typedef struct {
    bench_cell cell;
    double ratio;
} speedup;

/* Over one format, and over one M unless `m` is 0. Prints it when `at` is the first of them. */
static void print_mean(FILE *to, const speedup *all, int count, int at, int64_t m) {
    double logs = 0;
    int cells = 0;
    for (int i = 0; i < count; i++) {
        if (all[i].cell.format != all[at].cell.format || all[i].cell.acts != all[at].cell.acts ||
            (m && all[i].cell.m != m))
            continue;
        if (i < at)
            return;
        logs += log(all[i].ratio);
        cells++;
    }
    char label[32] = "all";
    if (m)
        snprintf(label, sizeof label, "M=%" PRId64, m);
    fprintf(to, "  geometric mean  %-11s %-8s %.3fx over %d cells\n",
            bench_label_of(&all[at].cell).text, label, exp(logs / cells), cells);
}

void bench_compare(FILE *to, const bench_table *ours, const char *variant,
                   const bench_table *peers) {
    speedup *all = cli_allocate((size_t)ours->count, sizeof *all);
    int count = 0;
    fprintf(to, "\n%s against the best peer:\n  %-11s %6s %6s %6s %9s %9s %8s  peer\n", variant,
            "format", "M", "N", "K", "us", "peer us", "speedup");
    for (int i = 0; i < ours->count; i++) {
        const bench_row *row = &ours->rows[i], *best = bench_fastest(peers, &row->cell);
        if (strcmp(row->peer, variant) != 0)
            continue;
        fprintf(to, "  %-11s %6" PRId64 " %6" PRId64 " %6" PRId64 " %9.2f",
                BENCH_CELL_FIELDS(&row->cell), row->microseconds);
        if (best) {
            all[count] = (speedup){row->cell, best->microseconds / row->microseconds};
            fprintf(to, " %9.2f %7.3fx  %s", best->microseconds, all[count++].ratio, best->peer);
        }
        fputc('\n', to);
    }
    for (int i = 0; i < count; i++)
        print_mean(to, all, count, i, all[i].cell.m);
    for (int i = 0; i < count; i++)
        print_mean(to, all, count, i, 0);
    free(all);
}
