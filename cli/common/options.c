/* Parsing options, and describing them for --help. */
#include "cli/common/options.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/console.h"

enum { LIST_BYTES = 256, HELP_COLUMN = 28 };

#define LAST_TYPE 255U

static void append(char list[LIST_BYTES], const char *separator, const char *word) {
    size_t used = strlen(list);
    snprintf(list + used, LIST_BYTES - used, "%s%s", used ? separator : "", word);
}

mxjit_type cli_next_format(mxjit_type previous) {
    /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the library knows the gaps */
    for (mxjit_type type = previous + 1; type <= LAST_TYPE; type++)
        if (mxjit_type_block(type) > 0)
            return type;
    return MXJIT_NONE;
}

/* Steps `index` past the next choice, which it returns. The last has a NULL name. */
static cli_choice next_choice(const cli_option *option, int *index) {
    if (option->choices)
        return option->choices[(*index)++];
    cli_choice choice = {0};
    while (!choice.name && *index < MXJIT_MAX_CHOICES) {
        choice.value = (*index)++;
        choice.name = mxjit_choice_name(option->choices_of, choice.value);
    }
    return choice;
}

static void list_choices(const cli_option *option, const char *separator, char list[LIST_BYTES]) {
    cli_choice choice;
    for (int i = 0; (choice = next_choice(option, &i)).name;)
        append(list, separator, choice.name);
}

/* ---- Values ---- */

bool cli_read_count(const char *text, int64_t *count) {
    char *end;
    errno = 0;
    *count = strtoll(text, &end, 10);
    return isdigit((unsigned char)text[0]) && *end == '\0' && errno == 0;
}

void cli_parse_flag(const cli_option *option, const char *text, void *field) {
    (void)option, (void)text;
    *(bool *)field = true;
}

void cli_parse_text(const cli_option *option, const char *text, void *field) {
    if (text[0] == '\0')
        cli_bad_usage("%s needs a value", option->name);
    *(const char **)field = text;
}

void cli_parse_count(const cli_option *option, const char *text, void *field) {
    if (!cli_read_count(text, field))
        cli_bad_usage("%s takes a whole number, not '%s'", option->name, text);
}

void cli_parse_positive(const cli_option *option, const char *text, void *field) {
    if (!cli_read_count(text, field) || *(int64_t *)field == 0)
        cli_bad_usage("%s takes a positive whole number, not '%s'", option->name, text);
}

static cli_choice find_choice(const cli_option *option, const char *text) {
    cli_choice choice;
    for (int i = 0; (choice = next_choice(option, &i)).name;)
        if (strcmp(choice.name, text) == 0)
            return choice;
    char list[LIST_BYTES] = "";
    list_choices(option, ", ", list);
    cli_bad_usage("%s takes one of %s, not '%s'", option->name, list, text);
}

void cli_parse_choice(const cli_option *option, const char *text, void *field) {
    int value = find_choice(option, text).value;
    memcpy(field, &value, sizeof value);
}

void cli_parse_choice_name(const cli_option *option, const char *text, void *field) {
    *(const char **)field = find_choice(option, text).name;
}

void cli_parse_format(const cli_option *option, const char *text, void *field) {
    cli_parse_choice(&(cli_option){.name = option->name, .choices_of = "weights"}, text, field);
}

/* ---- Help ---- */

static void describe_option(const cli_option *option) {
    char choices[LIST_BYTES] = "";
    if (!option->value)
        list_choices(option, "|", choices);
    int width = printf("  %s%s%s %s", option->alias ? option->alias : "", option->alias ? ", " : "",
                       option->name, option->value ? option->value : choices);
    if (width + 2 > HELP_COLUMN) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - width, "", option->help);
}

static _Noreturn void help(const cli_command *command, const cli_group *groups) {
    printf("mxjit %s: %s\n\nUsage: %s\n", command->name, command->summary, command->usage);
    for (const cli_group *group = groups; group->title; group++) {
        printf("\n%s:\n", group->title);
        for (const cli_option *option = group->options; option->name; option++)
            if (option->help)
                describe_option(option);
    }
    printf("\n%s", command->details);
    cli_flush(stdout, "standard output");
    exit(CLI_DONE);
}

/* ---- The command line ---- */

static bool is_called(const char *name, const char *argument) {
    size_t length = strcspn(argument, "=");
    return name && strlen(name) == length && strncmp(name, argument, length) == 0;
}

/* Takes "--flag", "--name value" or "--name=value", and returns how many arguments that was. */
static int take(const cli_option *option, void *settings, char **arguments) {
    const char *equals = strchr(arguments[0], '=');
    bool has_value = option->value || option->choices || option->choices_of;
    if (equals && !has_value)
        cli_bad_usage("%s takes no value", option->name);
    bool separate = has_value && !equals;
    if (separate && (!arguments[1] || strncmp(arguments[1], "--", 2) == 0))
        cli_bad_usage("%s needs a value", arguments[0]);
    const char *text = equals ? equals + 1 : arguments[separate];
    option->parse(option, text, (char *)settings + option->offset);
    return 1 + separate;
}

/* An option without dashes takes one bare argument as its text. */
static bool take_bare(const cli_option *option, void *settings, const char *argument) {
    const char **field = (const char **)((char *)settings + option->offset);
    if (argument[0] == '-' || *field)
        return false;
    *field = argument;
    return true;
}

static int take_next(const cli_command *command, const cli_group *groups, char **arguments) {
    for (const cli_group *group = groups; group->title; group++) {
        for (const cli_option *option = group->options; option->name; option++) {
            bool bare = option->name[0] != '-';
            if (bare && take_bare(option, group->settings, arguments[0]))
                return 1;
            if (!bare &&
                (is_called(option->name, arguments[0]) || is_called(option->alias, arguments[0])))
                return take(option, group->settings, arguments);
        }
    }
    cli_bad_usage("%s has no option '%s'", command->name, arguments[0]);
}

void cli_parse(const cli_command *command, const cli_group *groups, char **arguments) {
    for (char **argument = arguments; *argument; argument++)
        if (strcmp(*argument, "--help") == 0 || strcmp(*argument, "-h") == 0)
            help(command, groups);
    while (*arguments)
        arguments += take_next(command, groups, arguments);
}

const cli_option *cli_first_given(const cli_option *options, char **arguments) {
    for (const cli_option *option = options; option->name; option++)
        for (char **argument = arguments; *argument; argument++)
            if (is_called(option->name, *argument) || is_called(option->alias, *argument))
                return option;
    return NULL;
}
