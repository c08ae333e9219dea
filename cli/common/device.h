/* Choosing a device on the command line, and putting data on it. */
#ifndef MX_CLI_COMMON_DEVICE_H
#define MX_CLI_COMMON_DEVICE_H

#include "cli/common/options.h"

typedef struct {
    mxjit_backend backend;
    mxjit_backend without_gpu; /* what "auto" then takes; default: the simulator */
    const char *target;
    const char *cache_dir;
    const char *records;
    bool makes_records; /* so their file need not exist */
    bool no_cache;
    bool no_jit;
    const char *pack;
    bool log;
    bool check_kernels;
} cli_device_settings;

extern const cli_option cli_device_options[];

/* Where "auto" finds no GPU, says so and takes the simulator. */
mxjit_device *cli_open_device(const cli_device_settings *settings);

mxjit_device_info cli_describe_device(const mxjit_device *device);

/* As --device spells it. */
const char *cli_backend_name(mxjit_backend backend);

/* Device memory for mxjit_free, holding `data`. NULL if there is nothing to hold. */
void *cli_upload(mxjit_device *device, const void *data, size_t bytes);

#endif
