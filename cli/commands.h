/* The commands, each in the file of its name. */
#ifndef MX_CLI_COMMANDS_H
#define MX_CLI_COMMANDS_H

#include "cli/common/options.h"

extern const cli_command cli_bench, cli_cache, cli_compile, cli_experiment, cli_info, cli_pack,
    cli_quantize_command, cli_run, cli_selftest, cli_tune;

#endif
