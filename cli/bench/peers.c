/* Times in CSV, and how ours compare with those recorded for other libraries. */
#include "cli/bench/peers.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/console.h"
#include "cli/common/problem.h"
#include "cli/common/text.h"
#include "runtime/base/arithmetic.h"

enum { OP, PEER, FORMAT, M, N, K, US, COLUMNS, MAX_MEBIBYTES = 64 };

void bench_add_row(bench_table *table, const char *peer, const bench_point *point,
                   double microseconds) {
    if (table->count == 0 || mx_is_power_of_two(table->count))
        table->rows = reallocarray(table->rows, 2 * (size_t)table->count + 1, sizeof(bench_row));
    if (!table->rows)
        cli_fail("the host is out of memory");
    bench_row *row = &table->rows[table->count++];
    *row = (bench_row){.point = *point, .microseconds = microseconds};
    snprintf(row->peer, sizeof row->peer, "%s", peer);
}

static bool starts_with(const char *text, const char *start) {
    return strncasecmp(text, start, strlen(start)) == 0;
}

/* A name without its element type, such as mxfp8, stands for each of its kinds. */
static void add_kinds(bench_table *table, const char *peer, const char *family, bench_point point,
                      double microseconds) {
    while ((point.format = cli_next_format(point.format))) {
        const char *name = mxjit_type_name(point.format);
        if (starts_with(name, family) && name[strlen(family)] == '_')
            bench_add_row(table, peer, &point, microseconds);
    }
}

/* A spreadsheet may have added and moved columns, and uses its locale's separator. */
typedef struct {
    char separator;
    int columns;
    int places[COLUMNS];
} csv_layout;

static bool read_header(char *line, csv_layout *layout) {
    static const char *const names[COLUMNS] = {"op", "peer", "format", "m", "n", "k", "us"};
    *layout = (csv_layout){.separator = line[strcspn(line, ",;\t")]};
    int found = 0;
    for (char *name; (name = cli_take_field(&line, layout->separator)); layout->columns++)
        for (int i = 0; i < COLUMNS; i++)
            if (strcasecmp(name, names[i]) == 0) {
                if (found & 1 << i)
                    return false;
                found |= 1 << i;
                layout->places[i] = layout->columns;
            }
    return found == (1 << COLUMNS) - 1;
}

/* Where commas do not separate fields, one may be the decimal mark. Then a mark with three digits
 * behind it may also set off thousands, so that is refused. */
static bool read_time(char *text, char separator, double *microseconds) {
    char *mark = separator == ',' ? NULL : strpbrk(text, ",."), *end;
    if (mark && strlen(mark + 1) == 3 && mark - text <= 3 && text[0] != '0')
        return false;
    if (mark)
        *mark = '.';
    *microseconds = strtod(text, &end);
    return !*end && isfinite(*microseconds) && *microseconds > 0;
}

static char *lowered(char *text) {
    for (char *c = text; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return text;
}

/* A name ends with what differs from the usual point, as in "humming_g128_top4_skew1". */
static void read_suffix(const char *peer, const char *mark, int64_t *value) {
    for (const char *at = peer; (at = strstr(at, mark)); at++) {
        const char *digits = at + strlen(mark), *end = digits + strspn(digits, "0123456789");
        if (end > digits && strchr("_", *end))
            *value = strtoll(digits, NULL, 10);
    }
}

typedef enum { ROW_READ, ROW_UNKNOWN, ROW_MALFORMED } row_outcome;

static row_outcome read_row(bench_table *table, const csv_layout *layout, char *line) {
    char none[] = "", *fields[COLUMNS], *field;
    for (int i = 0; i < COLUMNS; i++)
        fields[i] = none;
    for (int place = 0; (field = cli_take_field(&line, layout->separator)); place++) {
        if (place >= layout->columns && *field)
            return ROW_MALFORMED;
        for (int i = 0; i < COLUMNS; i++)
            fields[i] = layout->places[i] == place ? field : fields[i];
    }
    const cli_choice *op = cli_ops;
    while (op->name && strcasecmp(op->name, fields[OP]) != 0)
        op++;
    bench_point point = bench_usual_point((mxjit_op)op->value);
    bench_read_label(lowered(fields[FORMAT]), &point);
    if (!op->name)
        return *fields[OP] ? ROW_UNKNOWN : ROW_MALFORMED;
    if (starts_with(fields[PEER], "mxjit") ||
        (starts_with(fields[PEER], "cublas") && point.op != MXJIT_BMM))
        return ROW_READ;
    if (point.groups)
        read_suffix(fields[PEER], "_g", &point.groups);
    if (point.top_k) {
        read_suffix(fields[PEER], "_top", &point.top_k);
        read_suffix(fields[PEER], "_skew", &point.skew);
    }
    double microseconds;
    if (!*fields[PEER] || !*fields[FORMAT] || !cli_read_count(fields[M], &point.m) ||
        !cli_read_count(fields[N], &point.n) || !cli_read_count(fields[K], &point.k) ||
        !read_time(fields[US], layout->separator, &microseconds))
        return ROW_MALFORMED;
    int before = table->count;
    if (point.format)
        bench_add_row(table, fields[PEER], &point, microseconds);
    else
        add_kinds(table, fields[PEER], fields[FORMAT], point, microseconds);
    return table->count > before ? ROW_READ : ROW_UNKNOWN;
}

bench_table bench_read_peers(const char *path) {
    bench_table table = {0};
    if (!path)
        return table;
    char *text = cli_read_text(path, MAX_MEBIBYTES), *rest = cli_skip_byte_order_mark(text), *line;
    csv_layout layout = {0};
    int unknown = 0, first_unknown = 0;
    for (int number = 1; (line = cli_take_line(&rest)); number++) {
        csv_layout header;
        char *copy = memcpy(cli_allocate(strlen(line) + 1, 1), line, strlen(line));
        row_outcome outcome = ROW_READ;
        if (read_header(copy, &header))
            layout = header;
        else if (layout.columns && line[strspn(line, ",;\t \"")])
            outcome = read_row(&table, &layout, line);
        free(copy);
        if (outcome == ROW_MALFORMED)
            cli_fail("%s:%d: expected " BENCH_COLUMNS ", with whole sizes and a positive time that "
                     "has no mark between thousands",
                     path, number);
        if (outcome == ROW_UNKNOWN && unknown++ == 0)
            first_unknown = number;
    }
    if (unknown)
        cli_note("%s:%d: its op or format is unknown; rows that are passed over for this: %d", path,
                 first_unknown, unknown);
    if (!layout.columns)
        cli_fail("%s:1: expected the header " BENCH_COLUMNS, path);
    free(text);
    return table;
}

const bench_row *bench_fastest(const bench_table *table, const bench_point *point) {
    const bench_row *best = NULL;
    for (int i = 0; i < table->count; i++) {
        const bench_row *row = &table->rows[i];
        bench_point rival = row->point;
        if (rival.op == MXJIT_BMM && rival.format == MXJIT_BF16)
            rival.format = point->format;
        if (bench_compare_points(&rival, point) == 0 &&
            (!best || row->microseconds < best->microseconds))
            best = row;
    }
    return best;
}

typedef struct {
    bench_point point;
    double ratio;
} speedup;

/* Over one format, and over one M unless `m` is 0. Prints it when `at` is the first of them. */
static void print_mean(FILE *to, const speedup *all, int count, int at, int64_t m) {
    double logs = 0;
    int points = 0;
    for (int i = 0; i < count; i++) {
        if (all[i].point.format != all[at].point.format ||
            all[i].point.acts != all[at].point.acts || all[i].point.fp8 != all[at].point.fp8 ||
            (m && all[i].point.m != m))
            continue;
        if (i < at)
            return;
        logs += log(all[i].ratio);
        points++;
    }
    char label[32] = "all";
    if (m)
        snprintf(label, sizeof label, "M=%" PRId64, m);
    fprintf(to, "  geometric mean  %-11s %-8s %.3fx over %d points\n",
            bench_label_of(&all[at].point).text, label, exp(logs / points), points);
}

void bench_compare(FILE *to, const bench_table *ours, const char *variant,
                   const bench_table *peers) {
    speedup *all = cli_allocate((size_t)ours->count, sizeof *all);
    int count = 0;
    fprintf(to, "\n%s against the best peer:\n  %-11s %6s %6s %6s %9s %9s %8s  peer\n", variant,
            "format", "M", "N", "K", "us", "peer us", "speedup");
    for (int i = 0; i < ours->count; i++) {
        const bench_row *row = &ours->rows[i], *best = bench_fastest(peers, &row->point);
        if (strcmp(row->peer, variant) != 0)
            continue;
        fprintf(to, "  %-11s %6" PRId64 " %6" PRId64 " %6" PRId64 " %9.2f",
                BENCH_POINT_FIELDS(&row->point), row->microseconds);
        if (best) {
            all[count] = (speedup){row->point, best->microseconds / row->microseconds};
            fprintf(to, " %9.2f %7.3fx  %s", best->microseconds, all[count++].ratio, best->peer);
        }
        fputc('\n', to);
    }
    for (int i = 0; i < count; i++)
        print_mean(to, all, count, i, all[i].point.m);
    for (int i = 0; i < count; i++)
        print_mean(to, all, count, i, 0);
    free(all);
}
