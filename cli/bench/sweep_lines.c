/* The lines of a sweep: reading them, and writing what became of them. */
#include "cli/bench/sweep_lines.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cli/common/console.h"
#include "cli/common/text.h"

enum { MAX_LINES = 100000, MAX_MEBIBYTES = 64 };

static const size_t mapped_bytes = MAX_LINES * sizeof(bench_line);

static const char *const state_names[] = {
#define NAME(state, name) name,
    BENCH_LINE_STATES(NAME)
#undef NAME
};

static void parse(char *text, bench_point point, bench_line *line) {
    snprintf(line->table, sizeof line->table, "%s", text); /* so that a bad line shows in full */
    char *rest;
    const char *format = strtok_r(text, " \t", &rest);
    bench_read_label(format, &point);
    int64_t *sizes[] = {&point.m, &point.n, &point.k};
    for (int i = 0; i < 3; i++) {
        const char *word = strtok_r(NULL, " \t", &rest);
        if (!word || !cli_read_count(word, sizes[i]) || *sizes[i] == 0)
            return;
    }
    rest += strspn(rest, " \t");
    if (mxjit_type_block(point.format) == 0 || *rest == '\0')
        return;
    line->point = point;
    snprintf(line->table, sizeof line->table, "%s", rest);
}

static void read_all(const char *path, bench_point kind, bench_lines *sweep) {
    char *text = cli_read_text(path, MAX_MEBIBYTES), *rest = cli_skip_byte_order_mark(text), *start;
    for (int number = 1; (start = cli_take_line(&rest)); number++) {
        if (*start == '\0' || *start == '#')
            continue;
        if (strlen(start) > BENCH_LINE_BYTES - 2)
            cli_fail("%s:%d: a line must be text of at most %d bytes", path, number,
                     BENCH_LINE_BYTES - 2);
        if (sweep->count == MAX_LINES)
            cli_fail("%s has too many lines; the limit is %d", path, MAX_LINES);
        bench_line *line = &sweep->lines[sweep->count++];
        *line = (bench_line){.number = number, .microseconds = {NAN, NAN}};
        parse(start, kind, line);
    }
    if (sweep->count == 0)
        cli_fail("%s has no lines to sweep", path);
    free(text);
}

static int by_point(const void *left, const void *right) {
    const bench_line *a = left, *b = right;
    int order = bench_compare_points(&a->point, &b->point);
    return order ? order : a->number - b->number;
}

bench_lines bench_read_lines(const char *path, bench_point kind, cli_output *csv) {
    bench_lines sweep = {.csv = csv,
                         .lines = mmap(NULL, mapped_bytes, PROT_READ | PROT_WRITE,
                                       MAP_SHARED | MAP_ANONYMOUS, -1, 0)};
    if (sweep.lines == MAP_FAILED)
        cli_fail("the host is out of memory");
    read_all(path, kind, &sweep);
    qsort(sweep.lines, (size_t)sweep.count, sizeof(bench_line), by_point);

    fputs("line,format,m,n,k,status,us,us_no_pdl,table,note\n", csv->file);
    for (int i = 0; i < sweep.count; i++)
        if (sweep.lines[i].point.format == MXJIT_NONE)
            bench_settle(&sweep, &sweep.lines[i], BENCH_LINE_ILLEGAL,
                         "expected FORMAT M N K {table}, with positive sizes");
    cli_output_flush(csv);
    return sweep;
}

void bench_free_lines(bench_lines *sweep) {
    munmap(sweep->lines, mapped_bytes);
}

static void write_quoted(FILE *csv, const char *text) {
    char *line = strdupa(text);
    for (char *end = line; (end = strpbrk(end, "\r\n"));)
        *end = ' ';
    fputc(',', csv);
    cli_write_field(csv, line, true);
}

void bench_settle(const bench_lines *sweep, bench_line *line, bench_line_state state,
                  const char *note) {
    FILE *csv = sweep->csv->file;
    flockfile(csv);
    fprintf(csv, "%d,", line->number);
    if (line->point.format == MXJIT_NONE)
        fputs(",,,", csv);
    else
        fprintf(csv, "%s,%" PRId64 ",%" PRId64 ",%" PRId64, BENCH_POINT_FIELDS(&line->point));
    fprintf(csv, ",%s", state_names[state]);
    for (bench_variant variant = BENCH_MXJIT; variant <= BENCH_NO_PDL; variant++) {
        fputc(',', csv);
        if (state == BENCH_LINE_OK && !isnan(line->microseconds[variant]))
            fprintf(csv, "%.2f", line->microseconds[variant]);
    }
    write_quoted(csv, line->table);
    write_quoted(csv, note);
    fputc('\n', csv);
    cli_output_flush(sweep->csv);
    line->state = state;
    if (state > BENCH_LINE_ILLEGAL)
        cli_note("line %d: %s: %s", line->number, state_names[state], note);
    funlockfile(csv);
}

/* The time of the first variant that was timed, or NaN. */
static double time_of(const bench_line *line) {
    const double *times = line->microseconds;
    if (line->state != BENCH_LINE_OK)
        return NAN;
    return isnan(times[BENCH_MXJIT]) ? times[BENCH_NO_PDL] : times[BENCH_MXJIT];
}

static void print_winner(FILE *to, const bench_line *line, const bench_table *peers) {
    fprintf(to, BENCH_POINT_FORMAT ": %.2f us", BENCH_POINT_FIELDS(&line->point), time_of(line));
    const bench_row *peer = bench_fastest(peers, &line->point);
    if (peer)
        fprintf(to, " (%.3fx)", peer->microseconds / time_of(line));
    fprintf(to, " %s\n", line->table);
}

void bench_summarize(FILE *to, const bench_lines *sweep, const bench_table *peers) {
    int counts[BENCH_LINE_STATE_COUNT] = {0};
    const bench_line *best = NULL;
    for (int i = 0; i < sweep->count; i++) {
        const bench_line *line = &sweep->lines[i];
        counts[line->state < BENCH_LINE_OK ? BENCH_LINE_WAITING : line->state]++;
        if (!isnan(time_of(line)) && (!best || time_of(line) < time_of(best)))
            best = line;
        if (best && (i + 1 == sweep->count || bench_compare_points(&line[1].point, &line->point))) {
            print_winner(to, best, peers);
            best = NULL;
        }
    }
    fprintf(to, "%d lines", sweep->count);
    for (int state = 0; state < BENCH_LINE_STATE_COUNT; state++)
        if (counts[state] > 0)
            fprintf(to, ", %d %s", counts[state], state_names[state]);
    fputc('\n', to);
}
