/* mxjit_experiment: runs the script, and turns the report that it returns into JSON. */
#include <jansson.h>
#include <lauxlib.h>
#include <math.h>
#include <string.h>

#include "compiler/experiment/functions.h"
#include "compiler/lua/sandbox.h"
#include "compiler/lua/tables.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/device/device.h"

/* The time is the script's own, between one run of trials and the next. */
static const mx_sandbox_limits limits = {
    .bytes = 256 << 20, .instructions = 200000000, .seconds = 30};

static json_t *to_json(lua_State *L);

static json_t *table_to_json(lua_State *L) {
    lua_Integer length = (lua_Integer)lua_rawlen(L, -1);
    json_t *json = length ? json_array() : json_object();
    bool ok = lua_checkstack(L, 2);
    for (lua_Integer i = 1; ok && i <= length; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, -1, i);
        ok = json_array_append_new(json, to_json(L)) == 0;
    }
    if (ok && !length)
        for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
            ok &= json_object_set_new(json, lua_tostring(L, -2), to_json(L)) == 0;
    if (!ok)
        json_decref(json);
    return ok ? json : NULL;
}

/* The value on top of the stack, as experiment.lua leaves it: shallow, with strings for keys. */
static json_t *to_json(lua_State *L) {
    if (lua_istable(L, -1))
        return table_to_json(L);
    if (lua_isboolean(L, -1))
        return json_boolean(lua_toboolean(L, -1));
    if (lua_isinteger(L, -1))
        return json_integer(lua_tointeger(L, -1));
    if (lua_type(L, -1) == LUA_TSTRING)
        return json_string(lua_tostring(L, -1));
    return isfinite(lua_tonumber(L, -1)) ? json_real(lua_tonumber(L, -1)) : json_null();
}

static void push_settings(lua_State *L, const char *const *settings) {
    lua_newtable(L);
    for (; settings && *settings; settings++) {
        size_t length = strcspn(*settings, "=");
        if (!(*settings)[length])
            mx_sandbox_fail(L, NULL, "the setting '%s' is not NAME=VALUE", *settings);
        lua_pushlstring(L, *settings, length);
        lua_pushstring(L, *settings + length + 1);
        lua_rawset(L, -3);
    }
}

static void conduct(lua_State *L, void *context) {
    mx_experiment *experiment = context;
    const mx_device_facts *facts = &experiment->device->facts;
    lua_getglobal(L, "require");
    lua_pushliteral(L, "experiment");
    lua_call(L, 1, 1);
    lua_insert(L, -2);
    mx_push_experiment_functions(L, experiment);
    mx_push_device(L, facts, NULL);
    mx_set_boolean(L, "can_time", mx_device_is_gpu(experiment->device));
    push_settings(L, experiment->args.settings);
    lua_call(L, 4, 1);

    mx_set_string(L, "device_name", facts->name);
    mx_set_string(L, "target", facts->target);
    mx_set_integer(L, "failures", experiment->failures);
    json_t *report = to_json(L);
    experiment->report = json_dumps(report, JSON_SORT_KEYS);
    json_decref(report);
    if (!experiment->report)
        mx_sandbox_fail(L, NULL, "the report has text that is not UTF-8, or is too large");
}

mxjit_status mxjit_experiment(mxjit_device *device, const mxjit_experiment_args *args,
                              char **report) {
    MX_TRY(mx_check_given("the place for the report", report));
    *report = NULL;
    MX_TRY(mx_check_given("the device", device));
    mx_experiment experiment = {.device = device};
    MX_TRY(MX_SIZED_READ(mxjit_experiment_args, args, &experiment.args));
    MX_TRY(mx_check_given("the experiment's source", experiment.args.source));
    if (!device->may_compile)
        return MX_FAIL(MXJIT_NO_KERNEL, "experiments compile, which MXJIT_DEVICE_NO_JIT forbids");
    mx_script script = {experiment.args.name ? experiment.args.name : "experiment",
                        experiment.args.source};
    mxjit_status status = mx_sandbox_run(&script, &limits, conduct, &experiment);
    if (status == MXJIT_OK)
        *report = experiment.report;
    else
        free(experiment.report);
    return status != MXJIT_OK && experiment.status ? experiment.status : status;
}
