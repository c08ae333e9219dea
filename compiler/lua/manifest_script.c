#include "compiler/lua/manifest_script.h"

#include <lauxlib.h>

#include "compiler/lua/problem_table.h"
#include "compiler/lua/sandbox.h"
#include "runtime/base/status.h"
#include "runtime/problem/groups.h"

static const mx_sandbox_limits limits = {.bytes = 64 << 20, .instructions = 10000000, .seconds = 5};

typedef struct {
    mxjit_manifest *manifest;
    const mxjit_plan_options *options;
    int added;
} reader;

/* gemm { ... }, and its like. */
static int add_problem(lua_State *L) {
    reader *r = lua_touserdata(L, lua_upvalueindex(1));
    mxjit_op op = (mxjit_op)lua_tointeger(L, lua_upvalueindex(2));
    mxjit_plan_options own = {.size = sizeof own};
    lua_settop(L, 1);
    if (!lua_istable(L, 1))
        mx_sandbox_fail(L, NULL, "%s takes a table, not a %s", mx_traits_of(op)->name,
                        luaL_typename(L, 1));
    mxjit_problem problem = mx_read_problem(L, 1, op, &own.schedule);
    if (mxjit_manifest_add(r->manifest, &problem, own.schedule ? &own : r->options) != MXJIT_OK)
        mx_sandbox_fail(L, NULL, "%s", mxjit_last_error());
    r->added++;
    return 0;
}

static void run_script(lua_State *L, void *context) {
    for (int op = 0; mx_traits_of((mxjit_op)op); op++) {
        lua_pushlightuserdata(L, context);
        lua_pushinteger(L, op);
        lua_pushcclosure(L, add_problem, 2);
        lua_setglobal(L, mx_traits_of((mxjit_op)op)->name);
    }
    lua_call(L, 0, 0);
}

mxjit_status mx_manifest_script_read(const char *source, const char *name,
                                     const mxjit_plan_options *options, mxjit_manifest *manifest) {
    reader r = {.manifest = manifest, .options = options};
    mxjit_status status = mx_sandbox_run(&(mx_script){name, source}, &limits, run_script, &r);
    if (status == MXJIT_OK && r.added == 0)
        return MX_FAIL(MXJIT_BAD_FILE,
                       "%s names no problem; each is a line such as: "
                       "gemm { weights = \"mxfp4\", n = 4096, k = 4096 }",
                       name);
    return status == MXJIT_BAD_SCHEDULE ? MXJIT_BAD_FILE : status;
}

mxjit_status mx_manifest_script_check(const char *source, const char *name) {
    mxjit_manifest *manifest;
    MX_TRY(mxjit_manifest_create(&manifest));
    mxjit_status status = mx_manifest_script_read(source, name, NULL, manifest);
    mxjit_manifest_destroy(manifest);
    return status;
}
