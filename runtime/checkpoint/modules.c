#include "runtime/checkpoint/modules.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/status.h"

const mx_expert_layout mx_expert_layouts[MX_EXPERT_LAYOUTS] = {
    [MX_NAMED] = {{"gate_proj", "up_proj", "down_proj"}, false},
    [MX_NUMBERED] = {{"w1", "w3", "w2"}, false},
    [MX_FUSED] = {{"gate_up_proj", "down_proj"}, true},
    [MX_UNGATED] = {{"up_proj", "down_proj"}, false},
    {{"input_linear", "output_linear"}, true},
};

mxjit_status mx_modules_add(mx_modules *modules, const mx_module *module) {
    if (modules->count == modules->capacity) {
        size_t capacity = 2 * modules->capacity + 64;
        mx_module *all = realloc(modules->all, capacity * sizeof *all);
        if (!all)
            return MX_OUT_OF_MEMORY();
        modules->all = all;
        modules->capacity = capacity;
    }
    modules->all[modules->count++] = *module;
    return MXJIT_OK;
}

/* A module opens with its name, so a name serves as a key too. */
static int by_name(const void *left, const void *right) {
    return strverscmp(left, right);
}

void mx_modules_sort(mx_modules *modules) {
    mx_module *all = modules->all;
    size_t kept = 0;
    if (modules->count > 0)
        qsort(all, modules->count, sizeof *all, by_name);
    for (size_t i = 0; i < modules->count; i++) {
        if (kept == 0 || by_name(&all[kept - 1], &all[i]) != 0)
            all[kept++] = all[i];
        else
            all[kept - 1].scaled |= all[i].scaled;
    }
    modules->count = kept;
}

const mx_module *mx_modules_find(const mx_modules *modules, const char *name) {
    if (modules->count == 0)
        return NULL;
    return bsearch(name, modules->all, modules->count, sizeof(mx_module), by_name);
}

int mx_module_projections(const mx_module *module) {
    return !module->layout ? 1 : module->layout->projections[2] ? 3 : 2;
}

const char *mx_leaf_of(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

void mx_name_matrix(const mx_module *module, int projection, int expert,
                    char name[MX_MATRIX_NAME_BYTES]) {
    const char *own = module->name;
    const char *leaf = module->layout ? module->layout->projections[projection] : NULL;
    if (!leaf)
        (void)snprintf(name, MX_MATRIX_NAME_BYTES, "%s", own);
    else if (module->place == MX_BESIDE)
        (void)snprintf(name, MX_MATRIX_NAME_BYTES, "%.*s%s", (int)(mx_leaf_of(own) - own), own,
                       leaf);
    else if (module->place == MX_STACKED)
        (void)snprintf(name, MX_MATRIX_NAME_BYTES, "%s.%s", own, leaf);
    else
        (void)snprintf(name, MX_MATRIX_NAME_BYTES, "%s.%d.%s", own, expert, leaf);
}
