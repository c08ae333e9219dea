/* A problem as manifests and experiments write it: a Lua table of its fields. */
#ifndef MX_COMPILER_LUA_PROBLEM_TABLE_H
#define MX_COMPILER_LUA_PROBLEM_TABLE_H

#include <lua.h>

#include "mxjit.h"

/* In the sandbox: the table at a positive index, unresolved. Sets `schedule` if it has one. */
mxjit_problem mx_read_problem(lua_State *L, int table, mxjit_op op, const char **schedule);

#endif
