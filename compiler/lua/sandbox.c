#include "compiler/lua/sandbox.h"

#include <ctype.h>
#include <lauxlib.h>
#include <lualib.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "compiler/lua/schedule_files.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

/* Lua cuts long chunk names short. So the script's is empty, its messages open with ":line: ",
 * and the whole name is put in front at the end. */
static const char script_chunk[] = "=";

enum { INSTRUCTIONS_PER_CHECK = 256 };

typedef struct {
    const mx_script *script;
    const mx_sandbox_limits *limits;
    mx_sandbox_body *body;
    void *context;
    size_t bytes;
    int64_t instructions;
    double deadline;
    int line; /* the script's latest */
    bool out_of_time;
    bool host_out_of_memory;
} sandbox;

static sandbox *sandbox_of(lua_State *L) {
    void *box;
    lua_getallocf(L, &box);
    return box;
}

/* ---- Limits --------------------------------------------------------------------------------- */

static void *allocate(void *self, void *block, size_t old_size, size_t size) {
    sandbox *box = self;
    size_t others = box->bytes - (block ? old_size : 0);
    if (size == 0) {
        free(block);
        box->bytes = others;
        return NULL;
    }
    if (size > box->limits->bytes - others)
        return NULL;
    void *moved = realloc(block, size);
    if (moved)
        box->bytes = others + size;
    else
        box->host_out_of_memory = true;
    return moved;
}

static double cpu_seconds(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void mx_sandbox_restart_clock(lua_State *L) {
    sandbox *box = sandbox_of(L);
    box->deadline = cpu_seconds() + box->limits->seconds;
}

static bool in_script(lua_State *L, lua_Debug *frame) {
    return lua_getinfo(L, "Sl", frame) && strcmp(frame->source, script_chunk) == 0;
}

static void watch(lua_State *L, lua_Debug *frame) {
    sandbox *box = sandbox_of(L);
    if (frame->event == LUA_HOOKLINE) {
        if (in_script(L, frame))
            box->line = frame->currentline;
        return;
    }
    box->instructions += INSTRUCTIONS_PER_CHECK;
    if (box->instructions <= box->limits->instructions && cpu_seconds() <= box->deadline)
        return;
    /* From here on every instruction fails, so pcall cannot carry on. */
    box->out_of_time = true;
    lua_sethook(L, watch, LUA_MASKCOUNT, 1);
    mx_sandbox_fail(L, NULL, "out of time");
}

/* ---- Errors --------------------------------------------------------------------------------- */

static bool is_name_part(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

/* The line of the only "field =" outside line comments, or 0. */
static int line_that_assigns(const char *source, const char *field) {
    size_t length = strlen(field);
    int line = 1;
    int found = 0;
    bool comment = false;
    for (const char *at = source; *at; at++) {
        line += *at == '\n';
        comment = *at != '\n' && (comment || strncmp(at, "--", 2) == 0);
        if (comment || strncmp(at, field, length) != 0 || (at > source && is_name_part(at[-1])))
            continue;
        const char *next = at + length + strspn(at + length, " \t");
        if (next[0] != '=' || next[1] == '=')
            continue;
        if (found)
            return 0;
        found = line;
    }
    return found;
}

static int current_line(lua_State *L) {
    lua_Debug frame;
    for (int level = 0; lua_getstack(L, level, &frame); level++)
        if (in_script(L, &frame))
            return frame.currentline;
    return sandbox_of(L)->line;
}

void mx_sandbox_fail(lua_State *L, const char *field, const char *format, ...) {
    char reason[MX_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    int line = field ? line_that_assigns(sandbox_of(L)->script->source, field) : 0;
    lua_pushfstring(L, ":%d: %s", line ? line : current_line(L), reason);
    lua_error(L);
    __builtin_unreachable();
}

void mx_sandbox_out_of_memory(lua_State *L) {
    sandbox_of(L)->host_out_of_memory = true;
    mx_sandbox_fail(L, NULL, "out of memory");
}

/* The message handler: makes any error a string that opens with a line of the script. */
static int locate(lua_State *L) {
    const char *message = lua_tostring(L, 1);
    if (!message)
        message = lua_pushfstring(L, "error with a %s for a message", luaL_typename(L, 1));
    if (message[0] != ':' || !isdigit((unsigned char)message[1]))
        lua_pushfstring(L, ":%d: %s", current_line(L), message);
    return 1;
}

static mxjit_status verdict(lua_State *L, const sandbox *box, int outcome) {
    const char *name = box->script->name;
    if (box->host_out_of_memory)
        return MX_OUT_OF_MEMORY();
    if (box->out_of_time)
        return MX_FAIL(MXJIT_BAD_SCHEDULE,
                       "%s:%d: the script runs too long; the limits are %lld instructions and %g s",
                       name, box->line, (long long)box->limits->instructions, box->limits->seconds);
    if (outcome == LUA_ERRMEM)
        return MX_FAIL(MXJIT_BAD_SCHEDULE, "%s:%d: the script needs more than %zu KiB of memory",
                       name, box->line, box->limits->bytes / 1024);
    if (outcome != LUA_OK)
        return MX_FAIL(MXJIT_BAD_SCHEDULE, "%s%s%s", name, outcome == LUA_ERRRUN ? "" : ": ",
                       lua_tostring(L, -1));
    return MXJIT_OK;
}

/* ---- Running -------------------------------------------------------------------------------- */

static void load_text(lua_State *L, const char *source, const char *chunk) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    if (strncmp(source, byte_order_mark, strlen(byte_order_mark)) == 0)
        source += strlen(byte_order_mark);
    if ((unsigned char)source[0] >= 0xFE)
        mx_sandbox_fail(L, NULL, "the file is UTF-16; save it as UTF-8");
    if (luaL_loadbufferx(L, source, strlen(source), chunk, "t") != LUA_OK)
        lua_error(L);
}

static int load_embedded(lua_State *L) {
    const char *name = luaL_checkstring(L, 1);
    const char *source = mx_schedule_file_source(name);
    if (!source)
        mx_sandbox_fail(L, NULL, "require finds only built-in files, and none is named '%s'", name);
    load_text(L, source, lua_pushfstring(L, "=%s.lua", name));
    return 1;
}

/* Opens the libraries that compute, for schedule_environment.lua to pare down. */
static void open_environment(lua_State *L) {
    static const luaL_Reg libraries[] = {{LUA_GNAME, luaopen_base},
                                         {LUA_MATHLIBNAME, luaopen_math},
                                         {LUA_STRLIBNAME, luaopen_string},
                                         {LUA_TABLIBNAME, luaopen_table}};
    for (int i = 0; i < MX_COUNT(libraries); i++) {
        luaL_requiref(L, libraries[i].name, libraries[i].func, true);
        lua_pop(L, 1);
    }
    load_text(L, mx_schedule_file_source("schedule_environment"), "=mxjit");
    lua_pushcfunction(L, load_embedded);
    lua_call(L, 1, 0);
}

static int run_protected(lua_State *L) {
    sandbox *box = sandbox_of(L);
    open_environment(L);
    load_text(L, box->script->source, script_chunk);
    mx_sandbox_restart_clock(L);
    lua_sethook(L, watch, LUA_MASKLINE | LUA_MASKCOUNT, INSTRUCTIONS_PER_CHECK);
    box->body(L, box->context);
    return 0;
}

mxjit_status mx_sandbox_run(const mx_script *script, const mx_sandbox_limits *limits,
                            mx_sandbox_body *body, void *context) {
    sandbox box = {.script = script, .limits = limits, .body = body, .context = context, .line = 1};
    lua_State *L = lua_newstate(allocate, &box);
    if (!L)
        return verdict(L, &box, LUA_ERRMEM);
    /* Neither push allocates, so nothing can fail outside the protected call. */
    lua_pushcfunction(L, locate);
    lua_pushcfunction(L, run_protected);
    mxjit_status status = verdict(L, &box, lua_pcall(L, 0, 0, 1));
    lua_close(L);
    return status;
}
