#include "compiler/lua/problem_table.h"

#include <float.h>
#include <lauxlib.h>
#include <math.h>
#include <string.h>

#include "compiler/lua/sandbox.h"
#include "compiler/lua/vocabulary.h"
#include "runtime/problem/fields.h"

static const mxjit_field *find_field(lua_State *L, const char *name) {
    mx_vocabulary known = {0};
    mx_vocabulary_add(&known, "schedule");
    for (const mxjit_field *field = mx_problem_fields; field->name; field++) {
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

static int read_choice(lua_State *L, const mxjit_field *field) {
    expect_type(L, field->name, LUA_TSTRING);
    const char *given = lua_tostring(L, -1);
    mx_vocabulary known = {0};
    for (int value = 0; value < MXJIT_MAX_CHOICES; value++) {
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
static double read_value(lua_State *L, const mxjit_field *field) {
    if (field->kind == MXJIT_FIELD_CHOICE)
        return read_choice(L, field);
    expect_type(L, field->name, field->kind == MXJIT_FIELD_FLAG ? LUA_TBOOLEAN : LUA_TNUMBER);
    if (field->kind == MXJIT_FIELD_FLAG)
        return lua_toboolean(L, -1);
    double number = lua_tonumber(L, -1);
    if (field->kind == MXJIT_FIELD_FLOAT)
        return fabs(number) > FLT_MAX ? number * INFINITY : number;
    if (!(number >= 0 && number <= INT32_MAX && number == floor(number)))
        mx_sandbox_fail(L, NULL, "%s takes a whole number from 0 to %d, not %g", field->name,
                        INT32_MAX, number);
    return number;
}

static void read_field(lua_State *L, const mxjit_field *field, mxjit_problem *problem) {
    if (field->kind != MXJIT_FIELD_ACTIVATION) {
        mx_field_set(field, problem, read_value(L, field));
        return;
    }
    expect_type(L, field->name, LUA_TSTRING);
    if (strlen(lua_tostring(L, -1)) != lua_rawlen(L, -1))
        mx_sandbox_fail(L, NULL, "the activation holds a zero byte");
    if (mxjit_problem_set_activation(problem, lua_tostring(L, -1)) != MXJIT_OK)
        mx_sandbox_fail(L, NULL, "%s", mxjit_last_error());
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
            read_field(L, find_field(L, name), &problem);
        }
    }
    return problem;
}
