#include "compiler/lua/schedule.h"

#include <lauxlib.h>
#include <stdio.h>
#include <string.h>

#include "compiler/lua/sandbox.h"
#include "compiler/lua/schedule_files.h"
#include "compiler/lua/tables.h"
#include "compiler/planning/config_json.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/problem.h"

/* A schedule is asked once for each bucket of M, and sees the bucket's upper end whatever the
 * plan's range, so that a narrow plan picks the kernels of a wide one. The last has no end. */
static const int64_t bucket_ends[] = {1,   2,   4,   8,   16,   32,   48,   64,   96,   128, 192,
                                      256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 8192};

/* Up to 8 tokens a product has one tile, but each token of a MoE layer brings its own experts. */
enum { BUCKETS_FOR_MOE_ALONE = 3 };
_Static_assert(MX_COUNT(bucket_ends) <= MX_MAX_BUCKETS, "each bucket may need its own chain");
_Static_assert((MX_COUNT(bucket_ends) + 1) * MX_MAX_STEPS <= MX_MAX_KERNELS,
               "each step of each bucket, and of the repack, may need a kernel");

static const mx_sandbox_limits limits = {.bytes = 16 << 20, .instructions = 10000000, .seconds = 3};

/* One question to one script. */
typedef struct {
    const mx_device_facts *device;
    const mxjit_problem *problem; /* with the bucket's range of M */
    int64_t m;
    bool built_in;
    mx_ranking *answer;
} question;

/* Does nothing if the configuration is there already or is left out, or if there is no room. */
static void add_to_ranking(mx_ranking *ranking, const mx_config *config) {
    if (ranking->without_loops >> config->loop & 1)
        return;
    for (int i = 0; i < ranking->count; i++)
        if (memcmp(&ranking->configs[i], config, sizeof *config) == 0)
            return;
    if (ranking->count < ranking->capacity)
        ranking->configs[ranking->count++] = *config;
}

static mxjit_status ask(const mx_script *script, question *asked);

static mxjit_status ask_built_in(question *asked) {
    mx_script script = {"schedules/default.lua", mx_schedule_file_source("default")};
    asked->built_in = true;
    return ask(&script, asked);
}

/* In a state of its own, which the asking script cannot have changed. */
static void fall_back(lua_State *L, question asked, mx_ranking *answer) {
    asked.answer = answer;
    if (asked.built_in)
        mx_sandbox_fail(L, NULL, "the built-in schedule has no default to fall back on");
    mxjit_status status = ask_built_in(&asked);
    if (status == MXJIT_OUT_OF_MEMORY)
        mx_sandbox_out_of_memory(L);
    if (status != MXJIT_OK)
        mx_sandbox_fail(L, NULL, "%s", mxjit_last_error());
}

/* mxjit.default() */
static int script_default(lua_State *L) {
    const question *asked = lua_touserdata(L, lua_upvalueindex(1));
    mx_config config;
    fall_back(L, *asked, &(mx_ranking){.configs = &config, .capacity = 1});
    mx_push_config(L, &config);
    return 1;
}

/* mxjit.check(config) */
static int script_check(lua_State *L) {
    const question *asked = lua_touserdata(L, lua_upvalueindex(1));
    mx_config config;
    mx_resources resources;
    if (mx_read_config(L, 1, &config) ||
        mx_check_config(asked->device, asked->problem, &config, &resources) != MXJIT_OK) {
        lua_pushnil(L);
        lua_pushstring(L, mxjit_last_error());
        return 2;
    }
    mx_push_resources(L, &resources);
    return 1;
}

static void open_mxjit_library(lua_State *L, question *asked) {
    static const luaL_Reg functions[] = {{"check", script_check}, {"default", script_default}, {0}};
    lua_newtable(L);
    lua_pushlightuserdata(L, asked);
    luaL_setfuncs(L, functions, 1);
    lua_setglobal(L, "mxjit");
}

/* Takes the configuration on top of the stack. If it is illegal, `culprit` may name a field. */
static bool accept(lua_State *L, const question *asked, const char **culprit) {
    mx_config config;
    mx_resources resources;
    const mx_config_field *out_of_range = mx_read_config(L, -1, &config);
    *culprit = out_of_range ? out_of_range->name : NULL;
    if (out_of_range ||
        mx_check_config(asked->device, asked->problem, &config, &resources) != MXJIT_OK)
        return false;
    add_to_ranking(asked->answer, &config);
    return true;
}

static void read_list(lua_State *L, const question *asked) {
    const mx_ranking *answer = asked->answer;
    char first_reason[MX_MESSAGE_BYTES] = "";
    for (int i = 1; answer->count < answer->capacity && lua_rawgeti(L, -1, i) != LUA_TNIL; i++) {
        const char *culprit;
        if (!accept(L, asked, &culprit) && i == 1)
            (void)snprintf(first_reason, sizeof first_reason, "%s", mxjit_last_error());
        lua_pop(L, 1);
    }
    if (answer->count == 0)
        mx_sandbox_fail(L, NULL, "no configuration in the list is legal; of the first, %s",
                        first_reason);
}

static bool is_list(lua_State *L) {
    if (!lua_istable(L, -1))
        return false;
    lua_pushnil(L);
    if (!lua_next(L, -2))
        mx_sandbox_fail(L, NULL, "the schedule returned an empty table");
    bool list = lua_rawgeti(L, -3, 1) == LUA_TTABLE;
    lua_pop(L, 3);
    return list;
}

static void read_answer(lua_State *L, const question *asked) {
    const char *culprit;
    if (lua_isnil(L, -1))
        fall_back(L, *asked, asked->answer);
    else if (is_list(L))
        read_list(L, asked);
    else if (!accept(L, asked, &culprit))
        mx_sandbox_fail(L, culprit, "%s", mxjit_last_error());
}

static void call_schedule(lua_State *L, void *context) {
    question *asked = context;
    open_mxjit_library(L, asked);
    lua_call(L, 0, 1);
    if (!lua_isfunction(L, -1))
        mx_sandbox_fail(L, NULL, "a schedule file returns function(problem, device), not %s",
                        luaL_typename(L, -1));
    mx_push_problem(L, asked->problem, asked->m);
    mx_push_device(L, asked->device, asked->problem);
    lua_call(L, 2, 1);
    read_answer(L, asked);
}

static mxjit_status ask(const mx_script *script, question *asked) {
    return mx_sandbox_run(script, &limits, call_schedule, asked);
}

int mx_schedule_buckets(const mxjit_problem *problem, mx_m_range buckets[MX_MAX_BUCKETS]) {
    int count = 0;
    int first = problem->op == MXJIT_MOE ? 0 : BUCKETS_FOR_MOE_ALONE;
    for (int i = first; i < MX_COUNT(bucket_ends); i++) {
        mx_m_range bucket = {.min_m = i > first ? bucket_ends[i - 1] + 1 : 1,
                             .max_m = i + 1 < MX_COUNT(bucket_ends) ? bucket_ends[i] : MX_MAX_M,
                             .m = bucket_ends[i]};
        if (bucket.min_m <= problem->max_m && bucket.max_m >= problem->min_m)
            buckets[count++] = bucket;
    }
    return count;
}

static mxjit_problem narrowed(const mxjit_problem *problem, const mx_m_range *bucket, int product) {
    mxjit_problem part = mx_product_of(problem, product);
    part.min_m = bucket->min_m;
    part.max_m = bucket->max_m;
    return part;
}

mxjit_status mx_schedule_rank(const mx_device_facts *device, const mx_request *request,
                              const mx_m_range *bucket, int product, mx_ranking *ranking) {
    mxjit_problem problem = narrowed(request->problem, bucket, product);
    question asked = {device, &problem, bucket->m, .answer = ranking};
    const char *name = request->schedule_name ? request->schedule_name : "schedule";
    mx_script script = {name, request->schedule};
    mxjit_status status = script.source ? ask(&script, &asked) : ask_built_in(&asked);
    if (status == MXJIT_BAD_SCHEDULE)
        mx_set_error("%s (for m = %lld)", mxjit_last_error(), (long long)bucket->m);
    return status;
}

bool mx_schedule_recorded(const mx_device_facts *device, const mx_request *request,
                          const mx_m_range *bucket, int product, mx_config *config) {
    const mx_record *record = mx_tuned_at(&request->tuned, bucket->m, product);
    mxjit_problem problem = narrowed(request->problem, bucket, product);
    return record && mx_config_from_json(record->config, config) == MXJIT_OK &&
           mx_check_config(device, &problem, config, &(mx_resources){0}) == MXJIT_OK;
}

static mxjit_status check_record(const mx_request *request, const mx_m_range *bucket, int product) {
    const mx_record *record = mx_tuned_at(&request->tuned, bucket->m, product);
    if (!record || !record->strict_file)
        return MXJIT_OK;
    char name[MX_PROBLEM_LINE_BYTES];
    MX_TRY(mx_record_name(request->problem, name));
    return mx_config_from_json(record->config, &(mx_config){0}) == MXJIT_OK
               ? MXJIT_OK
               : mx_record_blame(record->strict_file, name);
}

/* Replaces a configuration whose loop has failed with the best candidate of another loop, if there
 * is one. The built-in schedules need not propose one, so they have the portable loop in
 * reserve. */
static void avoid_failed_loops(const mx_device_facts *device, const mx_request *request,
                               const mx_m_range *bucket, int product, mx_config *config) {
    uint64_t failed = mx_failed_loops(request->failures, bucket->min_m, bucket->max_m);
    if (!(failed >> config->loop & 1))
        return;
    mx_ranking other = {.configs = config, .capacity = 1, .without_loops = failed};
    (void)mx_schedule_rank(device, request, bucket, product, &other);
    mx_request portable = {request->problem, .schedule = mx_schedule_file_source("pipelined")};
    if (other.count == 0 && !request->schedule)
        (void)mx_schedule_rank(device, &portable, bucket, product, &other);
}

static void append(mx_choices *chosen, const mx_choice *choice) {
    mx_choice *next = &chosen->choices[chosen->count];
    if (chosen->count && memcmp(next[-1].configs, choice->configs, sizeof choice->configs) == 0) {
        next[-1].max_m = choice->max_m;
        next[-1].is_recorded |= choice->is_recorded;
        return;
    }
    *next = *choice;
    chosen->count++;
}

mxjit_status mx_schedule_select(const mx_device_facts *device, const mx_request *request,
                                mx_choices *chosen) {
    const mxjit_problem *problem = request->problem;
    mx_m_range buckets[MX_MAX_BUCKETS];
    int count = mx_schedule_buckets(problem, buckets);
    int products = problem->flags & MXJIT_PROBLEM_UNPACK ? 0 : mx_traits_of(problem->op)->products;
    chosen->count = 0;
    for (const mx_m_range *bucket = buckets; bucket < buckets + count; bucket++) {
        mx_choice choice = {.min_m = mx_max(bucket->min_m, problem->min_m),
                            .max_m = mx_min(bucket->max_m, problem->max_m)};
        for (int product = 0; product < products; product++) {
            mx_ranking best = {.configs = &choice.configs[product], .capacity = 1};
            MX_TRY(check_record(request, bucket, product));
            if (mx_schedule_recorded(device, request, bucket, product, best.configs))
                choice.is_recorded = true;
            else
                MX_TRY(mx_schedule_rank(device, request, bucket, product, &best));
            avoid_failed_loops(device, request, bucket, product, best.configs);
        }
        append(chosen, &choice);
    }
    return MXJIT_OK;
}
