#include "compiler/targets/nvidia_assembler.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/targets/tool.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/pip.h"
#include "runtime/base/status.h"

/* From nvJitLink.h. Every function returns 0 for success. */
enum { NVJITLINK_INPUT_PTX = 2 };

typedef struct {
    int (*create)(void **link, uint32_t count, const char **options);
    int (*destroy)(void **link);
    int (*add)(void *link, int kind, const void *data, size_t size, const char *name);
    int (*complete)(void *link);
    int (*cubin_size)(void *link, size_t *size);
    int (*cubin)(void *link, void *data);
    int (*log_size)(void *link, size_t *size);
    int (*log)(void *link, char *text);
} nvjitlink;

static bool find_nvjitlink(nvjitlink *api) {
    static const char *const libraries[] = {"libnvJitLink.so.13", "libnvJitLink.so.12"};
    const struct {
        const char *name;
        void *entry;
    } entries[] = {
        {"nvJitLinkCreate", &api->create},
        {"nvJitLinkDestroy", &api->destroy},
        {"nvJitLinkAddData", &api->add},
        {"nvJitLinkComplete", &api->complete},
        {"nvJitLinkGetLinkedCubinSize", &api->cubin_size},
        {"nvJitLinkGetLinkedCubin", &api->cubin},
        {"nvJitLinkGetErrorLogSize", &api->log_size},
        {"nvJitLinkGetErrorLog", &api->log},
    };
    void *library = NULL;
    for (int i = 0; i < MX_COUNT(libraries) && !library; i++)
        library = dlopen(libraries[i], RTLD_NOW | RTLD_LOCAL);
    for (int i = 0; i < MX_COUNT(entries); i++) {
        void *symbol = library ? dlsym(library, entries[i].name) : NULL;
        if (!symbol)
            return false;
        memcpy(entries[i].entry, (const void *)&symbol, sizeof symbol);
    }
    return true;
}

static mxjit_status link_failed(const nvjitlink *api, void *link) {
    size_t size = 0;
    char *log = api->log_size(link, &size) == 0 ? calloc(size + 1, 1) : NULL;
    if (log)
        api->log(link, log);
    mxjit_status status = MX_FAIL(MXJIT_COMPILE_FAILED, "nvJitLink failed: %s", log ? log : "");
    free(log);
    return status;
}

static mxjit_status link_ptx(const nvjitlink *api, void *link, const char *ptx, mx_bytes *binary) {
    size_t size = 0;
    if (api->add(link, NVJITLINK_INPUT_PTX, ptx, strlen(ptx) + 1, "kernel.ptx") ||
        api->complete(link) || api->cubin_size(link, &size))
        return link_failed(api, link);
    void *cubin = malloc(size);
    if (!cubin)
        return MX_OUT_OF_MEMORY();
    if (api->cubin(link, cubin)) {
        free(cubin);
        return link_failed(api, link);
    }
    *binary = (mx_bytes){cubin, size};
    return MXJIT_OK;
}

/* Other packages bring these, and may bring one that is too old for the target. */
static bool assemble_with_pips(const char *architecture, const char *assembly, mx_bytes *binary) {
    static const char *const names[] = {"nvidia/cu13/bin/ptxas", "nvidia/cuda_nvcc/bin/ptxas",
                                        "triton/backends/nvidia/bin/ptxas",
                                        "triton/backends/nvidia/bin/ptxas-blackwell"};
    char ptxas[PATH_MAX];
    for (int i = 0; i < MX_COUNT(names); i++)
        if (mx_pip_find(names[i], ptxas) &&
            mx_tool_run(ptxas, architecture, assembly, strlen(assembly), binary) == MXJIT_OK)
            return true;
    return false;
}

mxjit_status mx_nvidia_assemble(const char *target, const char *assembly, mx_bytes *binary) {
    char architecture[32];
    (void)snprintf(architecture, sizeof architecture, "-arch=%s", target);
    char ptxas[MX_PATH_BYTES];
    if (mx_tool_find("ptxas", "CUDA_HOME", "/usr/local/cuda", ptxas)) {
        mxjit_status status = mx_tool_run(ptxas, architecture, assembly, strlen(assembly), binary);
        return status == MXJIT_OK || assemble_with_pips(architecture, assembly, binary) ? MXJIT_OK
                                                                                        : status;
    }
    if (assemble_with_pips(architecture, assembly, binary))
        return MXJIT_OK;

    /* nvJitLink compiles relocatable code, which silently loses that instruction, and spills. */
    if (strstr(assembly, "setmaxnreg"))
        return MX_FAIL(MXJIT_UNSUPPORTED, "making this kernel's cubin without a GPU takes ptxas, "
                                          "on PATH, under CUDA_HOME or from pip");
    nvjitlink api;
    void *link = NULL;
    if (!find_nvjitlink(&api))
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "making a cubin without a GPU takes ptxas (on PATH, "
                       "under CUDA_HOME or from pip) or nvJitLink, and neither was found");
    if (api.create(&link, 1, (const char *[]){architecture}))
        return MX_FAIL(MXJIT_COMPILE_FAILED, "nvJitLink does not take %s", architecture);
    mxjit_status status = link_ptx(&api, link, assembly, binary);
    api.destroy(&link);
    return status;
}

bool mx_nvidia_has_ptx_92(const char *target) {
    char empty[96];
    (void)snprintf(empty, sizeof empty, ".version 9.2\n.target %s\n.address_size 64\n", target);
    mx_bytes binary = {0};
    mxjit_status status = mx_nvidia_assemble(target, empty, &binary);
    free(binary.data);
    return status == MXJIT_OK;
}

void mx_nvidia_declare_ptx_92(char *assembly) {
    char *digits = strstr(assembly, ".version ") + strlen(".version ");
    digits[0] = '9';
    digits[2] = '2';
}
