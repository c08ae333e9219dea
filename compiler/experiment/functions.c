#include "compiler/experiment/functions.h"

#include <lauxlib.h>
#include <stdio.h>
#include <string.h>

#include "compiler/experiment/trials.h"
#include "compiler/lua/problem_table.h"
#include "compiler/lua/sandbox.h"
#include "compiler/lua/tables.h"
#include "compiler/lua/vocabulary.h"
#include "runtime/problem/problem.h"
#include "runtime/workload/workload.h"

static mx_experiment *experiment_of(lua_State *L) {
    return lua_touserdata(L, lua_upvalueindex(1));
}

static void must(lua_State *L, mxjit_status status) {
    if (status != MXJIT_OK)
        mx_sandbox_fail(L, NULL, "%s", mxjit_last_error());
}

/* ---- Problems ------------------------------------------------------------------------------- */

/* The table keeps its op in its metatable, where a script cannot reach. */
static mxjit_problem read_problem(lua_State *L, int index) {
    if (!lua_istable(L, index) || luaL_getmetafield(L, index, "op") == LUA_TNIL)
        mx_sandbox_fail(L, NULL, "a problem is made by its op, as in gemm { weights = ... }");
    mxjit_op op = (mxjit_op)lua_tointeger(L, -1);
    lua_pop(L, 1);
    const char *schedule = NULL;
    mxjit_problem problem = mx_read_problem(L, index, op, &schedule);
    if (schedule || problem.min_m || problem.max_m)
        mx_sandbox_fail(L, NULL, "here a problem has no schedule or range of M; trials have those");
    must(L, mx_problem_resolve(&problem, &problem));
    must(L, mx_workload_serves(&problem));
    must(L, mx_linked_jit->supported(&experiment_of(L)->device->facts, &problem));
    return problem;
}

/* gemm { ... }, and its like. */
static int make_problem(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 1);
    lua_newtable(L);
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_setfield(L, -2, "op");
    lua_setmetatable(L, 1);
    read_problem(L, 1);
    return 1;
}

static int64_t read_m(lua_State *L, int index, const mxjit_problem *problem) {
    int whole = 0;
    int64_t m = lua_type(L, index) == LUA_TNUMBER ? lua_tointegerx(L, index, &whole) : 0;
    if (!whole)
        mx_sandbox_fail(L, NULL, "m must be a whole number");
    must(L, mx_problem_check_m(problem, m));
    return m;
}

static void rank_at(lua_State *L, mxjit_problem problem, int64_t m, int product,
                    mx_ranking *ranking) {
    mx_m_range buckets[MX_MAX_BUCKETS];
    problem.min_m = problem.max_m = m;
    mx_schedule_buckets(&problem, buckets);
    must(L, mx_schedule_rank(&experiment_of(L)->device->facts, &(mx_request){.problem = &problem},
                             buckets, product, ranking));
}

/* rank(problem, m): a list of configurations for each product. */
static int rank(lua_State *L) {
    mxjit_problem problem = read_problem(L, 1);
    int64_t m = read_m(L, 2, &problem);
    int products = mx_traits_of(problem.op)->products;
    for (int product = 0; product < products; product++) {
        mx_config configs[MX_MAX_CANDIDATES];
        mx_ranking ranking = {.configs = configs, .capacity = MX_MAX_CANDIDATES};
        rank_at(L, problem, m, product, &ranking);
        lua_newtable(L);
        for (int i = 0; i < ranking.count; i++) {
            mx_push_config(L, &configs[i]);
            lua_rawseti(L, -2, i + 1);
        }
    }
    return products;
}

/* ---- Trials --------------------------------------------------------------------------------- */

/* One for each product. */
static const char *const config_fields[MX_MAX_PRODUCTS] = {"config", "w2_config"};

/* Any other field is a label. A table cannot be one, and is likely a configuration under a wrong
 * name, in whose place the default would be measured. */
static void refuse_stray_tables(lua_State *L, int table, int products) {
    mx_vocabulary known = {0};
    mx_vocabulary_add(&known, "problem");
    for (int product = 0; product < products; product++)
        mx_vocabulary_add(&known, config_fields[product]);
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        const char *name = mx_key_name(L, -2, "a trial");
        if (lua_istable(L, -1) && !mx_vocabulary_has(&known, name))
            mx_sandbox_fail(L, NULL, "a trial has no field '%s', and a label cannot be a table; %s",
                            name, mx_push_advice(L, name, &known));
    }
}

/* Of the trial's table at `table`. Gives whether it is legal; if not, the reason is the error. */
static bool read_config(lua_State *L, int table, mx_trial *trial, int product,
                        mx_resources *resources) {
    mx_config *config = &trial->candidate.choice.configs[product];
    mxjit_problem part = mx_product_of(&trial->problem, product);
    bool in_range = true;
    if (lua_getfield(L, table, config_fields[product]) == LUA_TNIL)
        rank_at(L, trial->problem, trial->m, product,
                &(mx_ranking){.configs = config, .capacity = 1});
    else
        in_range = !mx_read_config(L, -1, config);
    lua_pop(L, 1);
    return in_range &&
           mx_check_config(&experiment_of(L)->device->facts, &part, config, resources) == MXJIT_OK;
}

/* `resources` are those of the first product. */
static void read_trial(lua_State *L, mx_trial *trial, mx_resources *resources) {
    int table = lua_gettop(L);
    if (!lua_istable(L, table))
        mx_sandbox_fail(L, NULL, "a trial is a table with problem and m, not %s",
                        luaL_typename(L, table));
    lua_getfield(L, table, "problem");
    lua_getfield(L, table, "m");
    *trial = (mx_trial){.problem = read_problem(L, table + 1)};
    trial->m = read_m(L, table + 2, &trial->problem);
    lua_settop(L, table);
    must(L, mx_record_name(&trial->problem, trial->name));
    int products = mx_traits_of(trial->problem.op)->products;
    refuse_stray_tables(L, table, products);
    for (int product = products; product-- > 0;)
        if (!read_config(L, table, trial, product, resources)) {
            trial->status = MX_TRIAL_ILLEGAL;
            (void)snprintf(trial->reason, sizeof trial->reason, "%s", mxjit_last_error());
        }
}

/* check(trial), which answers as mxjit.check does. */
static int check(lua_State *L) {
    mx_trial trial;
    mx_resources resources;
    lua_settop(L, 1);
    read_trial(L, &trial, &resources);
    if (trial.status == MX_TRIAL_ILLEGAL) {
        lua_pushnil(L);
        lua_pushstring(L, trial.reason);
        return 2;
    }
    mx_push_resources(L, &resources);
    return 1;
}

static void set_number(lua_State *L, const char *field, double number) {
    lua_pushnumber(L, number);
    lua_setfield(L, -2, field);
}

static void push_result(lua_State *L, const mx_trial *trial) {
    static const char *const statuses[] = {
        [MX_TRIAL_COMPILED] = "compiled", [MX_TRIAL_CHECKED] = "checked",
        [MX_TRIAL_TIMED] = "timed",       [MX_TRIAL_ILLEGAL] = "illegal",
        [MX_TRIAL_FAILED] = "failed",     [MX_TRIAL_WRONG] = "wrong"};
    mx_work work = mx_work_of(&trial->problem, trial->m);
    lua_newtable(L);
    mx_set_string(L, "problem", trial->name);
    mx_set_string(L, "status", statuses[trial->status]);
    set_number(L, "flops_per_byte", work.flops / work.bytes);
    if (trial->reason[0])
        mx_set_string(L, "reason", trial->reason);
    if (trial->footprint.registers) {
        mx_set_integer(L, "registers", trial->footprint.registers);
        mx_set_integer(L, "spill_bytes", trial->footprint.spill_bytes);
    }
    if (trial->status == MX_TRIAL_TIMED) {
        set_number(L, "us", trial->microseconds);
        set_number(L, "tflops", work.flops / trial->microseconds * 1e-6);
        set_number(L, "gb_per_s", work.bytes / trial->microseconds * 1e-3);
    }
}

/* run(trials): a list of results. */
static int run(lua_State *L) {
    mx_experiment *experiment = experiment_of(L);
    lua_Unsigned count = lua_rawlen(L, 1);
    if (count > MX_MAX_TRIALS)
        mx_sandbox_fail(L, NULL, "one run takes at most %d trials", MX_MAX_TRIALS);
    mx_trial *trials = lua_newuserdatauv(L, count * sizeof *trials, 0);
    for (int i = 0; i < (int)count; i++) {
        lua_rawgeti(L, 1, i + 1);
        read_trial(L, &trials[i], &(mx_resources){0});
        lua_pop(L, 1);
    }
    experiment->status = mx_trials_run(experiment->device, &experiment->args, trials, (int)count);
    mx_sandbox_restart_clock(L);
    must(L, experiment->status);
    lua_newtable(L);
    for (int i = 0; i < (int)count; i++) {
        experiment->failures += trials[i].status >= MX_TRIAL_FAILED;
        push_result(L, &trials[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

void mx_push_experiment_functions(lua_State *L, mx_experiment *experiment) {
    static const luaL_Reg functions[] = {{"rank", rank}, {"check", check}, {"run", run}, {0}};
    for (int op = 0; mx_traits_of((mxjit_op)op); op++) {
        lua_pushlightuserdata(L, experiment);
        lua_pushinteger(L, op);
        lua_pushcclosure(L, make_problem, 2);
        lua_setglobal(L, mx_traits_of((mxjit_op)op)->name);
    }
    lua_newtable(L);
    lua_pushlightuserdata(L, experiment);
    luaL_setfuncs(L, functions, 1);
}
