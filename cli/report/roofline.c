/* The page's roofline plot: speed against arithmetic intensity, on logarithmic axes, in SVG. */
#include <math.h>
#include <stdbool.h>

#include "cli/report/report.h"
#include "runtime/base/arithmetic.h"

enum { WIDTH = 720, HEIGHT = 420, LEFT = 64, RIGHT = 696, TOP = 20, BOTTOM = 368 };

/* Okabe and Ito's, which colour-blind readers can tell apart. */
static const char *const colours[] = {"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                                      "#d55e00", "#56b4e9", "#000000"};

/* In powers of ten. */
typedef struct {
    double low, high;
} axis;

typedef struct {
    axis x, y;
    double tflops, gb_per_s; /* the roof */
} plot;

static double number_of(const json_t *object, const char *field) {
    return json_number_value(json_object_get(object, field));
}

static bool is_point(const json_t *row) {
    return number_of(row, "tflops") > 0 && number_of(row, "flops_per_byte") > 0;
}

static void include(axis *a, double value) {
    a->low = fmin(a->low, floor(log10(value) - 0.05));
    a->high = fmax(a->high, ceil(log10(value) + 0.05));
}

static double x_of(const plot *p, double intensity) {
    return LEFT + (RIGHT - LEFT) * (log10(intensity) - p->x.low) / (p->x.high - p->x.low);
}

static double y_of(const plot *p, double tflops) {
    return BOTTOM - (BOTTOM - TOP) * (log10(tflops) - p->y.low) / (p->y.high - p->y.low);
}

static double ridge(const plot *p) {
    return 1000 * p->tflops / p->gb_per_s;
}

static plot lay_out(const json_t *rows, const json_t *wanted) {
    plot p = {.x = {NAN, NAN}, .y = {NAN, NAN}};
    size_t i;
    const json_t *row;
    json_array_foreach(rows, i, row) {
        if (!is_point(row))
            continue;
        double tflops = number_of(row, "tflops"), intensity = number_of(row, "flops_per_byte");
        include(&p.x, intensity);
        include(&p.y, tflops);
        p.tflops = fmax(p.tflops, tflops);
        p.gb_per_s = fmax(p.gb_per_s, 1000 * tflops / intensity);
    }
    if (p.tflops > 0 && number_of(wanted, "tflops") > 0)
        p.tflops = number_of(wanted, "tflops");
    if (number_of(wanted, "gb_per_s") > 0)
        p.gb_per_s = number_of(wanted, "gb_per_s");
    include(&p.x, ridge(&p));
    include(&p.y, p.tflops);
    return p;
}

static void write_axes(FILE *to, const plot *p) {
    for (int power = (int)p->x.low; power <= p->x.high; power++) {
        double x = x_of(p, pow(10, power));
        fprintf(to, "<path d='M%.1f %d V%d' stroke='#e1e5eb'/>", x, TOP, BOTTOM);
        fprintf(to, "<text x=%.1f y=%d text-anchor=middle>%g</text>\n", x, BOTTOM + 18,
                pow(10, power));
    }
    for (int power = (int)p->y.low; power <= p->y.high; power++) {
        double y = y_of(p, pow(10, power));
        fprintf(to, "<path d='M%d %.1f H%d' stroke='#e1e5eb'/>", LEFT, y, RIGHT);
        fprintf(to, "<text x=%d y=%.1f text-anchor=end>%g</text>\n", LEFT - 6, y + 4,
                pow(10, power));
    }
    fprintf(to, "<text x=%d y=%d text-anchor=middle>operations for each byte of memory</text>\n",
            (LEFT + RIGHT) / 2, HEIGHT - 10);
    fprintf(to,
            "<text transform='translate(14 %d) rotate(-90)' text-anchor=middle>TFLOP/s</text>\n",
            (TOP + BOTTOM) / 2);
}

static void write_roof(FILE *to, const plot *p) {
    double start = fmax(pow(10, p->x.low), 1000 * pow(10, p->y.low) / p->gb_per_s);
    fprintf(to,
            "<path d='M%.1f %.1f L%.1f %.1f H%d' fill=none stroke='#596273' stroke-width='2'/>\n",
            x_of(p, start), y_of(p, start * p->gb_per_s / 1000), x_of(p, ridge(p)),
            y_of(p, p->tflops), RIGHT);
}

static void write_points(FILE *to, const plot *p, const json_t *rows, const char *series) {
    json_t *labels = json_array(), *row, *label;
    size_t i;
    json_array_foreach(rows, i, row) {
        if (is_point(row) && json_object_get(row, series))
            cli_place_among(labels, json_object_get(row, series));
    }
    json_array_foreach(rows, i, row) {
        if (!is_point(row))
            continue;
        label = json_object_get(row, series);
        fprintf(to, "<circle cx=%.1f cy=%.1f r=5 fill='%s' fill-opacity=.8><title>",
                x_of(p, number_of(row, "flops_per_byte")), y_of(p, number_of(row, "tflops")),
                colours[label ? cli_place_among(labels, label) % MX_COUNT(colours) : 0]);
        fprintf(to, "trial %zu: %.3g TFLOP/s</title></circle>\n", i + 1, number_of(row, "tflops"));
    }
    fputs("</svg></div>\n<p><b class=key>", to);
    cli_write_html_text(to, series);
    fputs("</b>\n", to);
    json_array_foreach(labels, i, label) {
        fprintf(to, "<span class=key><span style='color: %s'>&#9679;</span> ",
                colours[i % MX_COUNT(colours)]);
        cli_write_html_value(to, label);
        fputs("</span>\n", to);
    }
    json_decref(labels);
}

void cli_write_roofline(FILE *to, const json_t *report) {
    const json_t *rows = json_object_get(report, "rows");
    const json_t *wanted = json_object_get(report, "roofline");
    plot p = lay_out(rows, wanted);
    fputs("<h2>Roofline</h2>\n<p class=aside>", to);
    if (p.tflops == 0 || !isfinite(p.x.high - p.x.low)) {
        fputs("No trial was timed, which takes a GPU.</p>\n", to);
        return;
    }
    static const char *const sources[] = {"the best of these trials", "given"};
    fprintf(to, "The roof is %.0f GB/s (%s) and %.0f TFLOP/s (%s).</p>\n", p.gb_per_s,
            sources[number_of(wanted, "gb_per_s") > 0], p.tflops,
            sources[number_of(wanted, "tflops") > 0]);
    fprintf(to, "<div class=wide><svg viewBox='0 0 %d %d' role=img aria-label=Roofline>\n", WIDTH,
            HEIGHT);
    write_axes(to, &p);
    write_roof(to, &p);
    write_points(to, &p, rows, cli_text_of(wanted, "series"));
}
