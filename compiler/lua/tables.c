#include "compiler/lua/tables.h"

#include <lauxlib.h>
#include <string.h>

#include "compiler/lua/sandbox.h"
#include "compiler/lua/vocabulary.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/groups.h"

/* ---- To Lua --------------------------------------------------------------------------------- */

static int refuse_missing_field(lua_State *L) {
    const char *table = lua_tostring(L, lua_upvalueindex(1));
    const char *name = mx_key_name(L, 2, table);
    mx_vocabulary known = {0};
    for (lua_pushnil(L); lua_next(L, 1); lua_pop(L, 1))
        if (lua_type(L, -2) == LUA_TSTRING)
            mx_vocabulary_add(&known, lua_tostring(L, -2));
    mx_sandbox_fail(L, NULL, "%s has no field '%s'; %s", table, name,
                    mx_push_advice(L, name, &known));
}

static void push_strict_table(lua_State *L, const char *name) {
    lua_newtable(L);
    lua_newtable(L);
    lua_pushstring(L, name);
    lua_pushcclosure(L, refuse_missing_field, 1);
    lua_setfield(L, -2, "__index");
    lua_setmetatable(L, -2);
}

void mx_set_integer(lua_State *L, const char *field, int64_t value) {
    lua_pushinteger(L, value);
    lua_setfield(L, -2, field);
}

void mx_set_string(lua_State *L, const char *field, const char *value) {
    lua_pushstring(L, value);
    lua_setfield(L, -2, field);
}

void mx_set_boolean(lua_State *L, const char *field, bool value) {
    lua_pushboolean(L, value);
    lua_setfield(L, -2, field);
}

void mx_push_problem(lua_State *L, const mxjit_problem *problem, int64_t m) {
    push_strict_table(L, "problem");
    mx_set_string(L, "op", mx_traits_of(problem->op)->name);
    mx_set_string(L, "weights", mxjit_type_name(problem->weights));
    mx_set_integer(L, "weight_bits", mxjit_type_bits(problem->weights));
    mx_set_integer(L, "operand_bits", mx_format_bits(mx_operand_format(problem)));
    mx_set_integer(L, "decoder_bytes", mx_decoder_bytes(problem));
    mx_set_integer(L, "block", problem->block);
    mx_set_string(L, "x", mxjit_type_name(problem->x));
    mx_set_string(L, "y", mxjit_type_name(problem->y));
    mx_set_integer(L, "m", m);
    mx_set_integer(L, "min_m", problem->min_m);
    mx_set_integer(L, "n", mx_weight_rows(problem));
    mx_set_integer(L, "k", problem->k);
    mx_set_integer(L, "groups", mx_max(problem->groups, 1));
    mx_set_integer(L, "top_k", problem->top_k);
    mx_set_integer(L, "segments", problem->segments);
    mx_set_integer(L, "rows", m * mx_rows_per_m(problem));
    mx_set_string(L, "activation", mx_activation_text(problem));
    mx_set_boolean(L, "unaligned", problem->flags & MXJIT_PROBLEM_UNALIGNED);
    mx_set_boolean(L, "padded", problem->flags & MXJIT_PROBLEM_PADDED);
    mx_set_boolean(L, "batch_invariant", problem->flags & MXJIT_PROBLEM_BATCH_INVARIANT);
}

void mx_push_device(lua_State *L, const mx_device_facts *device, const mxjit_problem *problem) {
    push_strict_table(L, "device");
    mx_set_string(L, "name", device->name);
    mx_set_string(L, "target", device->target);
    mx_set_integer(L, "compute_units", device->compute_units);
    mx_set_integer(L, "shared_bytes", device->shared_bytes);
    mx_abilities abilities = mx_abilities_of(device, problem);
    mx_set_boolean(L, "has_warpgroup_mma", abilities.has_warpgroup_mma);
    mx_set_boolean(L, "has_async_copies", abilities.has_async_copies);
    mx_set_boolean(L, "has_warp_copies", abilities.has_warp_copies);
    mx_set_boolean(L, "has_copy_engine", abilities.has_tma);
    mx_set_boolean(L, "has_tensor_memory", abilities.has_tensor_memory);
    mx_set_boolean(L, "multiplies_codes", abilities.multiplies_codes);
    mx_set_integer(L, "tile_m_step", abilities.tile_m_step);
    mx_set_integer(L, "tile_n_step", abilities.tile_n_step);
    mx_set_integer(L, "tile_k_step", abilities.tile_k_step);
}

void mx_push_config(lua_State *L, const mx_config *config) {
    push_strict_table(L, "a configuration");
    for (int i = 0; i < mx_config_field_count; i++) {
        const mx_config_field *field = &mx_config_fields[i];
        int value = mx_config_get(config, field);
        if (field->choices)
            mx_set_string(L, field->name, field->choices[value]);
        else
            mx_set_integer(L, field->name, value);
    }
}

void mx_push_resources(lua_State *L, const mx_resources *resources) {
    push_strict_table(L, "the result of mxjit.check");
    mx_set_integer(L, "threads", resources->threads);
    mx_set_integer(L, "shared_bytes", resources->shared_bytes);
    mx_set_integer(L, "registers", resources->registers);
}

/* ---- From Lua ------------------------------------------------------------------------------- */

static void refuse_unknown_fields(lua_State *L, int table) {
    mx_vocabulary known = {0};
    for (int i = 0; i < mx_config_field_count; i++)
        mx_vocabulary_add(&known, mx_config_fields[i].name);
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        const char *name = mx_key_name(L, -2, "a configuration");
        if (!mx_vocabulary_has(&known, name))
            mx_sandbox_fail(L, name, "a configuration has no field '%s'; %s", name,
                            mx_push_advice(L, name, &known));
    }
}

static void expect_type(lua_State *L, const mx_config_field *field, int type) {
    if (lua_type(L, -1) != type)
        mx_sandbox_fail(L, field->name, "%s must be a %s, not a %s", field->name,
                        lua_typename(L, type), luaL_typename(L, -1));
}

static int64_t read_choice(lua_State *L, const mx_config_field *field) {
    expect_type(L, field, LUA_TSTRING);
    const char *given = lua_tostring(L, -1);
    mx_vocabulary known = {0};
    for (int value = field->lowest; value <= field->highest; value++) {
        if (strcmp(given, field->choices[value]) == 0)
            return value;
        mx_vocabulary_add(&known, field->choices[value]);
    }
    mx_sandbox_fail(L, field->name, "%s has no choice '%s'; %s", field->name, given,
                    mx_push_advice(L, given, &known));
}

static int64_t read_integer(lua_State *L, const mx_config_field *field) {
    expect_type(L, field, LUA_TNUMBER);
    int whole;
    int64_t value = lua_tointegerx(L, -1, &whole);
    if (!whole)
        mx_sandbox_fail(L, field->name, "%s must be a whole number, not %g", field->name,
                        lua_tonumber(L, -1));
    return value;
}

static int64_t read_field(lua_State *L, int table, const mx_config_field *field) {
    int64_t value = field->fallback;
    lua_pushstring(L, field->name);
    if (lua_rawget(L, table) != LUA_TNIL)
        value = field->choices ? read_choice(L, field) : read_integer(L, field);
    else if (value == MX_REQUIRED)
        mx_sandbox_fail(L, NULL, "the configuration lacks %s, which has no default", field->name);
    lua_pop(L, 1);
    return value;
}

const mx_config_field *mx_read_config(lua_State *L, int index, mx_config *config) {
    int table = lua_absindex(L, index);
    if (!lua_istable(L, table))
        mx_sandbox_fail(L, NULL, "a configuration is a table, not %s", luaL_typename(L, table));
    refuse_unknown_fields(L, table);
    for (int i = 0; i < mx_config_field_count; i++) {
        const mx_config_field *field = &mx_config_fields[i];
        int64_t value = read_field(L, table, field);
        if (value < field->lowest || value > field->highest) {
            mx_set_error("%s is %lld, but must be from %d to %d", field->name, (long long)value,
                         field->lowest, field->highest);
            return field;
        }
        mx_config_set(config, field, (int)value);
    }
    return NULL;
}
