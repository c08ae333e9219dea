#include "compiler/manifest_script.h"

#include <float.h>
#include <lauxlib.h>
#include <math.h>
#include <string.h>

#include "compiler/schedule_sandbox.h"
#include "compiler/vocabulary.h"
#include "runtime/groups.h"
#include "runtime/problem_text.h"
#include "runtime/status.h"

static const mx_sandbox_limits limits = {.bytes = 64 << 20, .instructions = 10000000, .seconds = 5};

typedef struct {
    mxjit_manifest *manifest;
    const mxjit_plan_options *options;
    int added;
} reader;

static const mx_problem_field *find_field(lua_State *L, const char *name) {
    mx_vocabulary known = {0};
    mx_vocabulary_add(&known, "schedule");
    for (const mx_problem_field *field = mx_problem_fields; field->name; field++) {
        if (strcmp(field->name, name) == 0)
            return field;
        mx_vocabulary_add(&known, field->name);
    }
    mx_sandbox_fail(L, name, "a problem has no field '%s'; %s", name,
                    mx_push_advice(L, name, &known));
}

static void expect_type(lua_State *L, const char *name, int type) {
    if (lua_type(L, -1) != type)
        mx_sandbox_fail(L, NULL, "%s takes a %s, not a %s", name, lua_typename(L, type),
                        luaL_typename(L, -1));
}

static int read_choice(lua_State *L, const mx_problem_field *field) {
    expect_type(L, field->name, LUA_TSTRING);
    const char *given = lua_tostring(L, -1);
    mx_vocabulary known = {0};
    for (int value = 0; value < MX_MOST_CHOICES; value++) {
        const char *name = field->choice(value);
        if (name && strcmp(name, given) == 0)
            return value;
        if (name)
            mx_vocabulary_add(&known, name);
    }
    mx_sandbox_fail(L, NULL, "%s has no value '%s'; %s", field->name, given,
                    mx_push_advice(L, given, &known));
}

/* Of the value on top of the stack. */
static double read_value(lua_State *L, const mx_problem_field *field) {
    if (field->kind == MX_FIELD_CHOICE)
        return read_choice(L, field);
    expect_type(L, field->name, field->kind == MX_FIELD_FLAG ? LUA_TBOOLEAN : LUA_TNUMBER);
    if (field->kind == MX_FIELD_FLAG)
        return lua_toboolean(L, -1);
    double number = lua_tonumber(L, -1);
    if (field->kind == MX_FIELD_FLOAT)
        return fabs(number) > FLT_MAX ? number * INFINITY : number;
    if (!(number >= 0 && number <= INT32_MAX && number == floor(number)))
        mx_sandbox_fail(L, NULL, "%s takes a whole number from 0 to %d, not %g", field->name,
                        INT32_MAX, number);
    return number;
}

mxjit_problem mx_read_problem(lua_State *L, int table, mxjit_op op, const char **schedule) {
    mxjit_problem problem = {.size = sizeof problem, .op = op};
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        if (lua_type(L, -2) != LUA_TSTRING)
            mx_sandbox_fail(L, NULL, "a problem has only named fields");
        const char *name = lua_tostring(L, -2);
        if (strcmp(name, "schedule") == 0) {
            expect_type(L, name, LUA_TSTRING);
            *schedule = lua_tostring(L, -1); /* the table keeps it alive */
        } else {
            const mx_problem_field *field = find_field(L, name);
            mx_field_set(field, &problem, read_value(L, field));
        }
    }
    return problem;
}

/* gemm { ... }, and its like. */
static int add_problem(lua_State *L) {
    reader *r = lua_touserdata(L, lua_upvalueindex(1));
    mxjit_op op = (mxjit_op)lua_tointeger(L, lua_upvalueindex(2));
    mxjit_plan_options own = {.size = sizeof own};
    lua_settop(L, 1);
    expect_type(L, mx_traits_of(op)->name, LUA_TTABLE);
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
