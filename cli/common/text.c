#include "cli/common/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/console.h"
#include "runtime/base/lfs.h"

char *cli_read_text(const char *path, int mebibytes) {
    size_t limit = (size_t)mebibytes << 20;
    FILE *file = cli_open(path);
    char *text = cli_allocate(limit + 2, 1);
    size_t bytes = fread(text, 1, limit + 1, file);
    if (ferror(file))
        cli_fail("cannot read %s: %s", path, strerror(errno));
    if (bytes > limit)
        cli_fail("%s is too long; the limit is %d MiB", path, mebibytes);
    if (strlen(text) != bytes)
        cli_fail("%s holds a zero byte, so it is binary or UTF-16; save it as UTF-8 text", path);
    if (mx_is_lfs_pointer(text, bytes))
        cli_fail(MX_LFS_MESSAGE, path);
    fclose(file);
    return text;
}

char *cli_skip_byte_order_mark(char *text) {
    return strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? text + 3 : text;
}

static char *trim(char *start, char *end) {
    while (end > start && strchr(" \t", end[-1]))
        end--;
    *end = '\0';
    return start + strspn(start, " \t");
}

char *cli_take_line(char **rest) {
    char *line = *rest, *end = line + strcspn(line, "\r\n");
    if (*line == '\0')
        return NULL;
    *rest = end + (*end != '\0') + (strncmp(end, "\r\n", 2) == 0);
    return trim(line, end);
}

char *cli_take_field(char **rest, char separator) {
    char *field = *rest, *from = field, *to = field;
    if (!field)
        return NULL;
    for (bool quoted = false; *from && (quoted || *from != separator); from++) {
        if (*from == '"' && !(quoted && from[1] == '"'))
            quoted = !quoted;
        else
            *to++ = *from == '"' ? *from++ : *from;
    }
    *rest = *from ? from + 1 : NULL;
    return trim(field, to);
}

static bool is_formula(const char *text) {
    char *end;
    (void)strtod(text, &end);
    bool is_number = *end == '\0' && text[strspn(text, "+-.0123456789eE")] == '\0';
    text += strspn(text, " \t\r\n"); /* some spreadsheets trim a field as they import it */
    return *text && strchr("=+-@", *text) && !is_number;
}

/* Where a spreadsheet splits at semicolons or tabs, those too must not start a field. */
void cli_write_field(FILE *csv, const char *text, bool always_quote) {
    const char *quote = always_quote || strpbrk(text, ",;\t\"\r\n") ? "\"" : "";
    fprintf(csv, "%s%s", quote, is_formula(text) ? "'" : "");
    for (; *text; text++)
        fprintf(csv, "%s%c", *text == '"' ? "\"" : "", *text);
    fputs(quote, csv);
}
