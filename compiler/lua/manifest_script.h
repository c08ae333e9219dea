/* Manifests in Lua. Each op is a function that takes a table of a problem's fields. */
#ifndef MX_COMPILER_LUA_MANIFEST_SCRIPT_H
#define MX_COMPILER_LUA_MANIFEST_SCRIPT_H

#include "mxjit_pack.h"

/* An error in the script is MXJIT_BAD_FILE, "name:line: reason". `options` may be NULL. */
mxjit_status mx_manifest_script_read(const char *source, const char *name,
                                     const mxjit_plan_options *options, mxjit_manifest *manifest);

/* Whether the script is a manifest. */
mxjit_status mx_manifest_script_check(const char *source, const char *name);

#endif
