/* Options as tables, from which come both the parser and --help. */
#ifndef MX_CLI_COMMON_OPTIONS_H
#define MX_CLI_COMMON_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "mxjit_operands.h"

typedef struct cli_option cli_option;

/* Stores an option's value in its field, or ends the program. */
typedef void cli_parser(const cli_option *option, const char *text, void *field);

typedef struct {
    const char *name;
    int value;
} cli_choice;

struct cli_option {
    const char *name;  /* with its dashes, or none for a bare text; a table ends with NULL */
    const char *value; /* what --help calls the value; NULL for a flag, and for a choice */
    cli_parser *parse;
    size_t offset;             /* of the field in the group's settings */
    const char *help;          /* NULL hides the option */
    const cli_choice *choices; /* ends with a NULL name */
    const char *alias;
    const char *choices_of; /* in place of `choices`: what mxjit_choice_name lists for this field */
};

cli_parser cli_parse_flag;        /* bool */
cli_parser cli_parse_text;        /* const char * */
cli_parser cli_parse_count;       /* int64_t, 0 or more */
cli_parser cli_parse_positive;    /* int64_t */
cli_parser cli_parse_choice;      /* int, or an enum */
cli_parser cli_parse_choice_name; /* const char * */
cli_parser cli_parse_format;      /* mxjit_type, block-scaled */

/* A table, and the struct that it fills. A list of groups ends with a NULL title. */
typedef struct {
    const char *title;
    const cli_option *options;
    void *settings;
} cli_group;

typedef struct {
    const char *name;
    const char *summary;
    const char *usage;
    const char *details; /* closes --help: explanations and examples */
    int (*main)(char **arguments);
} cli_command;

/* `arguments` follow the command's name, and end with NULL. --help ends the program. */
void cli_parse(const cli_command *command, const cli_group *groups, char **arguments);

/* The first row of the table that the arguments name, or NULL. */
const cli_option *cli_first_given(const cli_option *options, char **arguments);

/* Whether all of `text` is a decimal number that fits. */
bool cli_read_count(const char *text, int64_t *count);

/* The block-scaled format after `previous`. MXJIT_NONE starts the list and ends it. */
mxjit_type cli_next_format(mxjit_type previous);

#endif
