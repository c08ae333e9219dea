/* Runs a Lua script that can reach nothing outside itself, within limits on memory and time. */
#ifndef MX_COMPILER_LUA_SANDBOX_H
#define MX_COMPILER_LUA_SANDBOX_H

#include <lua.h>

#include "mxjit.h"

typedef struct {
    const char *name;   /* for messages */
    const char *source; /* text, never bytecode */
} mx_script;

typedef struct {
    size_t bytes;
    int64_t instructions;
    double seconds; /* of this thread's CPU; stops scripts whose instructions are few but slow */
} mx_sandbox_limits;

/* Called with the compiled script on top of the stack. May raise Lua errors. */
typedef void mx_sandbox_body(lua_State *L, void *context);

/* Runs `body` in a fresh Lua state. An error becomes MXJIT_BAD_SCHEDULE, "name:line: reason". */
mxjit_status mx_sandbox_run(const mx_script *script, const mx_sandbox_limits *limits,
                            mx_sandbox_body *body, void *context);

/* Raises an error at the line where the script assigns to `field`, if there is exactly one such,
 * and else at the line that it last ran. `field` may be NULL. */
__attribute__((format(printf, 3, 4))) _Noreturn void
mx_sandbox_fail(lua_State *L, const char *field, const char *format, ...);

/* Gives the script its time anew, after the host has worked on this thread. */
void mx_sandbox_restart_clock(lua_State *L);

/* Raises an error that makes mx_sandbox_run return MXJIT_OUT_OF_MEMORY. */
_Noreturn void mx_sandbox_out_of_memory(lua_State *L);

#endif
