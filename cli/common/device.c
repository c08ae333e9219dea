/* Choosing a device on the command line, and putting data on it. */
#include "cli/common/device.h"

#include "cli/common/console.h"

static const cli_choice backends[] = {{"auto", MXJIT_BACKEND_AUTO},
                                      {"cuda", MXJIT_BACKEND_CUDA},
                                      {"hip", MXJIT_BACKEND_HIP},
                                      {"sim", MXJIT_BACKEND_SIM},
                                      {0}};

#define FIELD(name) offsetof(cli_device_settings, name)

const cli_option cli_device_options[] = {
    {"--device", NULL, cli_parse_choice, FIELD(backend),
     .help = "auto (the default) takes a GPU, or else the simulator", .choices = backends},
    {"--target", NULL, cli_parse_choice_name, FIELD(target),
     .help = "whose kernels run; default: the GPU's own, or else sm_90a", .choices_of = "target"},
    {"--cache-dir", "DIR", cli_parse_text, FIELD(cache_dir),
     .help = "default: $MXJIT_CACHE_DIR, or else ~/.cache/mxjit"},
    {"--no-cache", NULL, cli_parse_flag, FIELD(no_cache),
     .help = "neither read nor write the kernel cache"},
    {"--records", "FILE", cli_parse_text, FIELD(records),
     .help = "tuning records; default: $MXJIT_RECORDS, or else the cache's"},
    {"--no-jit", NULL, cli_parse_flag, FIELD(no_jit), .help = "fail rather than compile"},
    {"--pack", "FILE", cli_parse_text, FIELD(pack),
     .help = "take kernels from this pack; with --no-jit, from nowhere else"},
    {"--log", NULL, cli_parse_flag, FIELD(log),
     .help = "say which kernels are chosen, and where they come from"},
    {0},
};

mxjit_device *cli_open_device(const cli_device_settings *settings) {
    if (settings->records && !settings->makes_records)
        fclose(cli_open(settings->records));
    mxjit_device_options options = {
        .size = sizeof options,
        .backend = settings->backend,
        .target = settings->target,
        .cache_dir = settings->cache_dir,
        .records = settings->records,
        .pack = settings->pack,
        .flags = (settings->log ? MXJIT_DEVICE_LOG : 0) |
                 (settings->no_cache ? MXJIT_DEVICE_NO_CACHE : 0) |
                 (settings->check_kernels ? MXJIT_DEVICE_CHECK_KERNELS : 0) |
                 (settings->no_jit ? MXJIT_DEVICE_NO_JIT : 0),
    };
    mxjit_device *device;
    mxjit_status status = mxjit_device_open(&options, &device);
    if (status == MXJIT_NO_DEVICE && options.backend == MXJIT_BACKEND_AUTO) {
        options.backend = settings->without_gpu ? settings->without_gpu : MXJIT_BACKEND_SIM;
        cli_note("%s, since no GPU is usable; --device cuda or hip says why",
                 settings->without_gpu ? "only compiling" : "using the simulator");
        status = mxjit_device_open(&options, &device);
    }
    cli_must(status);
    return device;
}

mxjit_device_info cli_describe_device(const mxjit_device *device) {
    mxjit_device_info info = {.size = sizeof info};
    cli_must(mxjit_device_describe(device, &info));
    return info;
}

const char *cli_backend_name(mxjit_backend backend) {
    for (const cli_choice *choice = backends; choice->name; choice++)
        if (choice->value == (int)backend)
            return choice->name;
    return "offline";
}

void *cli_upload(mxjit_device *device, const void *data, size_t bytes) {
    if (!data || bytes == 0)
        return NULL;
    void *memory;
    cli_must(mxjit_alloc(device, bytes, &memory));
    cli_must(mxjit_upload(device, memory, data, bytes));
    return memory;
}
