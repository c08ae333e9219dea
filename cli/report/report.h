/* An experiment's report, which mxjit_experiment gives as JSON, in forms for people. */
#ifndef MX_CLI_REPORT_H
#define MX_CLI_REPORT_H

#include <jansson.h>
#include <stdio.h>

enum { CLI_NUMBER_BYTES = 32 };

/* A cell as tables show it. A number is written into `digits`; what is missing is empty. */
const char *cli_cell_text(const json_t *value, char digits[CLI_NUMBER_BYTES]);

static inline const char *cli_text_of(const json_t *object, const char *field) {
    const char *text = json_string_value(json_object_get(object, field));
    return text ? text : "";
}

typedef void cli_report_writer(FILE *to, const json_t *report);

cli_report_writer cli_write_table, cli_write_csv, cli_write_page;

/* Parts of the page. */
void cli_write_html_text(FILE *to, const char *text);
void cli_write_html_value(FILE *to, const json_t *value);
cli_report_writer cli_write_heat_map, cli_write_roofline;

/* Adds the value to the array unless it is there. Numbers are kept rising. Returns its place. */
size_t cli_place_among(json_t *distinct, json_t *value);

#endif
