/* The page's heat map: a table of one column's best value for each pair of two others. */
#include <math.h>
#include <stdbool.h>

#include "cli/report/report.h"

enum { MOST_LABELS = 64 };

size_t cli_place_among(json_t *distinct, json_t *value) {
    size_t at = 0;
    for (; at < json_array_size(distinct); at++) {
        const json_t *other = json_array_get(distinct, at);
        if (json_equal(other, value))
            return at;
        if (json_is_number(value) &&
            (!json_is_number(other) || json_number_value(value) < json_number_value(other)))
            break;
    }
    json_array_insert(distinct, at, value);
    return at;
}

typedef struct {
    const char *x, *y, *value;
    double sign; /* a value times this is better the lower it is */
    json_t *xs, *ys;
    const json_t *cells[MOST_LABELS][MOST_LABELS];
    double best, worst; /* times the sign */
} heat_map;

static bool fill(heat_map *map, const json_t *rows) {
    size_t i;
    json_t *row;
    /* The first pass finds the labels, whose places only the second can rely on. */
    for (int pass = 0; pass < 2; pass++)
        json_array_foreach(rows, i, row) {
            json_t *x = json_object_get(row, map->x), *y = json_object_get(row, map->y);
            const json_t *value = json_object_get(row, map->value);
            if (!x || !y)
                continue;
            size_t across = cli_place_among(map->xs, x), down = cli_place_among(map->ys, y);
            if (json_array_size(map->xs) > MOST_LABELS || json_array_size(map->ys) > MOST_LABELS)
                return false;
            const json_t **cell = &map->cells[down][across];
            if (pass == 1 && json_is_number(value) &&
                (!*cell ||
                 map->sign * json_number_value(value) < map->sign * json_number_value(*cell)))
                *cell = value;
        }
    for (int at = 0; at < MOST_LABELS * MOST_LABELS; at++) {
        const json_t *cell = map->cells[at / MOST_LABELS][at % MOST_LABELS];
        double score = cell ? map->sign * json_number_value(cell) : NAN;
        map->best = fmin(map->best, score);
        map->worst = fmax(map->worst, score);
    }
    return true;
}

static void write_cell(FILE *to, const heat_map *map, const json_t *cell) {
    if (!cell) {
        fputs("<td class=none>&ndash;", to);
        return;
    }
    double behind = map->sign * json_number_value(cell) - map->best;
    /* The root spends most of the colours near the best, where differences matter. */
    double lightness = 30 + 65 * (behind > 0 ? sqrt(behind / (map->worst - map->best)) : 0);
    fprintf(to, "<td %sstyle='background: hsl(212 70%% %.0f%%); color: %s'>",
            behind > 0 ? "" : "class=best ", lightness, lightness < 50 ? "#fff" : "#000");
    cli_write_html_value(to, cell);
}

static void write_grid(FILE *to, const heat_map *map) {
    size_t across, down;
    const json_t *label;
    fprintf(to, "<div class=wide><table class=heat>\n<thead><tr><th><th colspan=%zu>",
            json_array_size(map->xs));
    cli_write_html_text(to, map->x);
    fputs("\n<tr><th>", to);
    cli_write_html_text(to, map->y);
    json_array_foreach(map->xs, across, label) {
        fputs("<th>", to);
        cli_write_html_value(to, label);
    }
    fputs("<tbody>", to);
    json_array_foreach(map->ys, down, label) {
        fputs("\n<tr><th>", to);
        cli_write_html_value(to, label);
        for (across = 0; across < json_array_size(map->xs); across++)
            write_cell(to, map, map->cells[down][across]);
    }
    fputs("\n</table></div>\n", to);
}

void cli_write_heat_map(FILE *to, const json_t *report) {
    const json_t *wanted = json_object_get(report, "heat_map");
    bool higher = json_is_true(json_object_get(wanted, "higher_is_better"));
    heat_map map = {cli_text_of(wanted, "x"),
                    cli_text_of(wanted, "y"),
                    cli_text_of(wanted, "value"),
                    higher ? -1 : 1,
                    json_array(),
                    json_array(),
                    .best = NAN,
                    .worst = NAN};
    fputs("\n<h2>Heat map of ", to);
    cli_write_html_text(to, map.value);
    fprintf(to, "</h2>\n<p class=aside>Darker is %s. A cell shows the best of its trials.</p>\n",
            higher ? "higher" : "lower");
    if (fill(&map, json_object_get(report, "rows")))
        write_grid(to, &map);
    else
        fprintf(to, "<p>It would be more than %d cells wide or high.</p>\n", MOST_LABELS);
    json_decref(map.xs);
    json_decref(map.ys);
}
