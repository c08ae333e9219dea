/* A report as one HTML page, which has no scripts and loads nothing. */
#include "cli/report/report.h"

static const char head[] =
    "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"
    "<meta name=viewport content='width=device-width, initial-scale=1'>\n"
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; "
    "style-src 'unsafe-inline'\">\n"
    "<style>\n"
    "body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;\n"
    "       max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }\n"
    "h1 { font-size: 1.6rem; margin-bottom: 0 } h2 { font-size: 1.15rem; margin: 2rem 0 0 }\n"
    ".aside { color: #596273; margin-top: .2rem } .wide { overflow-x: auto }\n"
    "table { border-collapse: collapse; font-variant-numeric: tabular-nums }\n"
    "th, td { padding: .25rem .6rem; text-align: right; white-space: nowrap }\n"
    ".rows { margin-top: .5rem; font-size: .9rem } .rows tr { border-top: 1px solid #e1e5eb }\n"
    ".rows .reason { border: 0 } .reason td { color: #8a4b00; white-space: normal; padding-top: 0 "
    "}\n"
    ".heat td { min-width: 3.5rem; padding: .6rem; text-align: center; border: 2px solid #fff }\n"
    ".heat thead th { text-align: center } .heat .none { background: #f1f2f4; color: #596273 }\n"
    ".heat .best { font-weight: 700; text-decoration: underline }\n"
    "svg { width: 100%; min-width: 32rem; max-width: 48rem } svg text { font-size: 13px }\n"
    ".key { margin-right: 1rem; white-space: nowrap }\n"
    "</style>\n";

static void write_element(FILE *to, const char *tag, const json_t *value) {
    fprintf(to, "<%s>", tag);
    cli_write_html_value(to, value);
    fprintf(to, "</%s>", tag);
}

static void write_rows(FILE *to, const json_t *report) {
    const json_t *columns = json_object_get(report, "columns"), *name, *row;
    size_t i, j;
    fputs("<h2>Trials</h2>\n<div class=wide><table class=rows>\n<tr>", to);
    json_array_foreach(columns, j, name) write_element(to, "th", name);
    json_array_foreach(json_object_get(report, "rows"), i, row) {
        fputs("\n<tr>", to);
        json_array_foreach(columns, j, name) {
            write_element(to, "td", json_object_get(row, json_string_value(name)));
        }
        if (json_object_get(row, "reason")) {
            fprintf(to, "<tr class=reason><td colspan=%zu>", json_array_size(columns));
            cli_write_html_value(to, json_object_get(row, "reason"));
        }
    }
    fputs("\n</table></div>\n", to);
}

void cli_write_page(FILE *to, const json_t *report) {
    fputs(head, to);
    write_element(to, "title", json_object_get(report, "title"));
    write_element(to, "h1", json_object_get(report, "title"));
    fputs("\n<p class=aside>", to);
    cli_write_html_text(to, cli_text_of(report, "device_name"));
    fputs(", ", to);
    cli_write_html_text(to, cli_text_of(report, "target"));
    fputs("</p>\n", to);
    write_element(to, "p", json_object_get(report, "about"));
    if (json_object_get(report, "heat_map"))
        cli_write_heat_map(to, report);
    if (json_object_get(report, "roofline"))
        cli_write_roofline(to, report);
    write_rows(to, report);
}
