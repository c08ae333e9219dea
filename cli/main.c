/* The mxjit command: finds the subcommand and runs it. */
#include <string.h>

#include "cli/commands.h"
#include "cli/common/console.h"
#include "runtime/base/arithmetic.h"

static const cli_command *const commands[] = {
    &cli_run,  &cli_quantize_command, &cli_compile, &cli_bench,
    &cli_tune, &cli_experiment,       &cli_pack,    &cli_cache,
    &cli_info, &cli_selftest};

static void overview(FILE *to) {
    fputs("mxjit: block-scaled matrix products, compiled at run time\n\n"
          "Usage: mxjit COMMAND [OPTIONS]\n\nCommands:\n",
          to);
    for (int i = 0; i < MX_COUNT(commands); i++)
        fprintf(to, "  %-12s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`mxjit COMMAND --help` lists its options. To begin:\n"
          "  mxjit run --weights mxfp4 --m 16 --n 256 --k 512 --check\n\n"
          "Exit status: 0 done, 1 failed, 2 bad usage.\n",
          to);
}

static int dispatch(const char *name, char **arguments) {
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        overview(stdout);
        return CLI_DONE;
    }
    if (strcmp(name, "--version") == 0) {
        printf("mxjit %s\n", mxjit_version());
        return CLI_DONE;
    }
    for (int i = 0; i < MX_COUNT(commands); i++)
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i]->main(arguments);
    cli_bad_usage("there is no command '%s'", name);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        overview(stderr);
        return CLI_BAD_USAGE;
    }
    int status = dispatch(argv[1], argv + 2);
    cli_flush(stdout, "standard output");
    return status;
}
