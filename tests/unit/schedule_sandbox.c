/* The Lua sandbox: what a script can reach, and how it is stopped. */
#include "compiler/lua/sandbox.h"

#include "runtime/base/arithmetic.h"
#include "tests/support/harness.h"

static const mx_sandbox_limits small = {.bytes = 1 << 20, .instructions = 200000, .seconds = 100};

static void call_script(lua_State *L, void *context) {
    (void)context;
    lua_call(L, 0, 0);
}

static mxjit_status run_within(const mx_sandbox_limits *limits, const char *source) {
    return mx_sandbox_run(&(mx_script){"my.lua", source}, limits, call_script, NULL);
}

static mxjit_status run(const char *source) {
    return run_within(&small, source);
}

TEST(a_script_reaches_nothing_outside) {
    const char *const names[] = {"io",     "os",   "debug",        "package",        "load",
                                 "dofile", "warn", "loadfile",     "collectgarbage", "print",
                                 "xpcall", "next", "setmetatable", "getmetatable",   "coroutine"};
    for (int i = 0; i < MX_COUNT(names); i++)
        ASSERT_REFUSED(run(test_format("\nreturn %s", names[i])), MXJIT_BAD_SCHEDULE,
                       test_format("my.lua:2: '%s' is not defined", names[i]));
    ASSERT_OK(run("assert(not (math.random or math.randomseed or string.dump or ('').dump))"));
}

static const char *const passing[] = {
    "assert(math.max(2 ^ 3 // 1, 5) == 8 and ('%s-%03d%%p'):format('a', 7) == 'a-007%p')",
    "assert(('NVIDIA H100 80GB HBM3'):match('H(%d+)') == '100' and ('a+b'):find('+', 1, true))",
    "assert(tostring({}) == 'table' and ('%s'):format(tostring) == 'function')",
    "assert(not pcall(error, 'caught'))",
    "local t = {2}; table.insert(t, 1, 7); assert(table.remove(t) == 2 and t[1] == 7)",
    "\xEF\xBB\xBF-- saved on Windows\r\nlocal x = 1\r\nassert(x == 1)\r\n",

    "local seen = {}\n"
    "for k, v in pairs{z = 1, b = false, [10] = 3, a = 4, [2] = 5, y = 6} do\n"
    "  seen[#seen + 1] = k .. '=' .. tostring(v)\n"
    "end\n"
    "assert(table.concat(seen, ' ') == '2=5 10=3 a=4 b=false y=6 z=1')",

    "local list = {}\n"
    "for i = 1, 300 do list[i] = {key = i * 7919 % 11, place = i} end\n"
    "table.sort(list, function(a, b) return a.key < b.key end)\n"
    "for i = 2, 300 do\n"
    "  local a, b = list[i - 1], list[i]\n"
    "  assert(a.key < b.key or a.key == b.key and a.place < b.place)\n"
    "end",
};

LOOP_TEST(a_script_computes_the_same_every_time, MX_COUNT(passing)) {
    ASSERT_OK(run(passing[_i]));
}

static const struct {
    const char *source;
    const char *message;
} failing[] = {
    {"local x = 1\r\nlocal = 2", "my.lua:2: <name> expected"},
    {"local t\n\nreturn t.x", "my.lua:3: attempt to index a nil value"},
    {"\nerror('no', 0)", "my.lua:2: no"},
    {"\nerror({})", "my.lua:2: error with a table"},
    {"\nfor _ in pairs(nil) do end", "my.lua:2: pairs needs a table"},
    {"\x1bLua", "my.lua:1: attempt to load a binary chunk"},
    {"\xFF\xFEr", "my.lua:1: the file is UTF-16"},
    {"require('tests/unit/x')", "my.lua:1: require finds only built-in files"},
    {"return ('%p'):format('')", "my.lua:1: string.format has no %p"},
    {"for _ in pairs{[{}] = 1} do end", "my.lua:1: pairs needs keys"},

    {"\nwhile true do end", "my.lua:2: the script runs too long"},
    {"local function f() return f() end return f()", "runs too long"},
    {"while true do pcall(function() while true do end end) end", "runs too long"},
    {"return pcall(function() while true do end end)", "runs too long"},
    {"local function f() while true do pcall(f) end end f()", "runs too long"},
    {"return ('a'):rep(40):find(('a*'):rep(20) .. 'b')", "could take too long"},
    {"return ('a'):rep(40):match(('a?'):rep(40) .. ('a'):rep(40))", "could take too long"},
    {"return ('('):rep(99999):find('%b()')", "could take too long"},
    {"return (''):rep(math.maxinteger)", "string.rep makes at most"},
    {"local t = {}; for i = 61, 0, -1 do t[1 << i] = 1 end; table.insert(t, 1, 1)", "holes"},

    {"local s = 'x'\nwhile true do s = s .. s end",
     "my.lua:2: the script needs more than 1024 KiB"},
    {"return ('x'):rep(2000000)", "needs more than"},
    {"local function f() return 1 + f() end return f()", "needs more than"},
};

LOOP_TEST(a_bad_script_is_stopped_with_its_line_and_the_reason, MX_COUNT(failing)) {
    ASSERT_REFUSED(run(failing[_i].source), MXJIT_BAD_SCHEDULE, failing[_i].message);
}

TEST(slow_instructions_meet_the_clock) {
    mx_sandbox_limits limits = {.bytes = 1 << 20, .instructions = INT64_MAX, .seconds = 0.05};
    ASSERT_REFUSED(run_within(&limits, "local s = ('x'):rep(99999) while s:upper() do end"),
                   MXJIT_BAD_SCHEDULE, "runs too long");
}

TEST(running_out_of_memory_anywhere_is_only_an_error) {
    mx_sandbox_limits limits = small;
    const char *source = "local t = {}; for i = 1, 500 do t[i] = ('%d'):format(i) end";
    int refusals = 0;
    for (limits.bytes = 0; run_within(&limits, source) != MXJIT_OK; limits.bytes += 101) {
        ASSERT_CONTAINS(mxjit_last_error(), "memory");
        refusals++;
    }
    ck_assert_int_gt(refusals, 100);
}

TEST(a_long_file_name_is_kept_whole) {
    const char *name = test_format("/%0200d/my.lua", 0);
    ASSERT_REFUSED(mx_sandbox_run(&(mx_script){name, "error('no')"}, &small, call_script, NULL),
                   MXJIT_BAD_SCHEDULE, test_format("%s:1: no", name));
}
