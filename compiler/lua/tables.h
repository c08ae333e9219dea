/* Problems, devices and configurations as Lua tables. These run inside the sandbox.
 *
 * Reading a field that such a table lacks is an error, since nil would hide the misspelling. */
#ifndef MX_COMPILER_LUA_TABLES_H
#define MX_COMPILER_LUA_TABLES_H

#include <lua.h>

#include "compiler/planning/rules.h"

/* These set a field of the table on top of the stack. */
void mx_set_integer(lua_State *L, const char *field, int64_t value);
void mx_set_string(lua_State *L, const char *field, const char *value);
void mx_set_boolean(lua_State *L, const char *field, bool value);

void mx_push_problem(lua_State *L, const mxjit_problem *problem, int64_t m);
void mx_push_device(lua_State *L, const mx_device_facts *device, const mxjit_problem *problem);
void mx_push_config(lua_State *L, const mx_config *config);
void mx_push_resources(lua_State *L, const mx_resources *resources);

/* Reads the table at `index`. An unknown field, a missing one or a wrong type raises an error.
 * A number out of range may be one candidate among many, so that field is returned instead, with
 * the reason in mxjit_last_error(). NULL means that all is well. */
const mx_config_field *mx_read_config(lua_State *L, int index, mx_config *config);

#endif
