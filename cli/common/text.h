/* Text files as editors and spreadsheets save them, and CSV that a spreadsheet can open safely. */
#ifndef MX_CLI_COMMON_TEXT_H
#define MX_CLI_COMMON_TEXT_H

#include <stdbool.h>
#include <stdio.h>

/* All of a UTF-8 file of at most so many MiB, for free(). */
char *cli_read_text(const char *path, int mebibytes);

char *cli_skip_byte_order_mark(char *text);

/* Each of these takes a piece from `*rest`, ends it in place, and trims its white space. A line may
 * end with LF, CR LF or CR. */

/* NULL at the end of the text. */
char *cli_take_line(char **rest);

/* One field of a line of CSV, without its quotes. NULL after the last. */
char *cli_take_field(char **rest, char separator);

/* Text that a spreadsheet would take for a formula gets an apostrophe in front. */
void cli_write_field(FILE *csv, const char *text, bool always_quote);

#endif
