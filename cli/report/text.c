/* A report's values as text: in a table for the terminal, in CSV, and escaped for HTML. */
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/console.h"
#include "cli/common/text.h"
#include "cli/report/report.h"
#include "runtime/base/arithmetic.h"

const char *cli_cell_text(const json_t *value, char digits[CLI_NUMBER_BYTES]) {
    if (json_is_string(value))
        return json_string_value(value);
    if (json_is_boolean(value))
        return json_is_true(value) ? "true" : "false";
    double size = fabs(json_number_value(value));
    if (json_is_integer(value))
        snprintf(digits, CLI_NUMBER_BYTES, "%lld", (long long)json_integer_value(value));
    else if (size >= 0.1 && size < 1e9)
        snprintf(digits, CLI_NUMBER_BYTES, "%.*f", size < 100 ? 2 : 0, json_number_value(value));
    else
        snprintf(digits, CLI_NUMBER_BYTES, "%.3g", json_number_value(value));
    return json_is_number(value) ? digits : "";
}

/* Line 0 is the heading. */
static const json_t *cell_at(const json_t *report, size_t line, size_t column) {
    const json_t *name = json_array_get(json_object_get(report, "columns"), column);
    const json_t *row = json_array_get(json_object_get(report, "rows"), line - 1);
    return line == 0 ? name : json_object_get(row, json_string_value(name));
}

void cli_write_table(FILE *to, const json_t *report) {
    const json_t *rows = json_object_get(report, "rows");
    size_t columns = json_array_size(json_object_get(report, "columns"));
    int *widths = cli_allocate(columns, sizeof *widths);
    char digits[CLI_NUMBER_BYTES];
    for (size_t line = 0; line <= json_array_size(rows); line++)
        for (size_t i = 0; i < columns; i++)
            widths[i] = (int)mx_max(
                widths[i], (int64_t)strlen(cli_cell_text(cell_at(report, line, i), digits)));

    fprintf(to, "%s\non %s (%s)\n\n", cli_text_of(report, "title"),
            cli_text_of(report, "device_name"), cli_text_of(report, "target"));
    for (size_t line = 0; line <= json_array_size(rows); line++) {
        for (size_t i = 0; i < columns; i++)
            fprintf(to, "%*s", widths[i] + (i ? 2 : 0),
                    cli_cell_text(cell_at(report, line, i), digits));
        const char *reason = cli_text_of(json_array_get(rows, line - 1), "reason");
        fprintf(to, "%s%s\n", *reason ? "  " : "", reason);
    }
    free(widths);
}

static void write_field(FILE *to, const json_t *value) {
    if (json_is_real(value))
        fprintf(to, "%.9g", json_real_value(value));
    else
        cli_write_field(to, cli_cell_text(value, (char[CLI_NUMBER_BYTES]){0}), false);
}

void cli_write_csv(FILE *to, const json_t *report) {
    size_t columns = json_array_size(json_object_get(report, "columns"));
    for (size_t line = 0; line <= json_array_size(json_object_get(report, "rows")); line++)
        for (size_t i = 0; i < columns; i++) {
            write_field(to, cell_at(report, line, i));
            fputc(i + 1 < columns ? ',' : '\n', to);
        }
}

void cli_write_html_text(FILE *to, const char *text) {
    for (; *text; text++)
        if (strchr("<>&\"'", *text))
            fprintf(to, "&#%d;", *text);
        else
            fputc(*text, to);
}

void cli_write_html_value(FILE *to, const json_t *value) {
    cli_write_html_text(to, cli_cell_text(value, (char[CLI_NUMBER_BYTES]){0}));
}
