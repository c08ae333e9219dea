-- The `experiment` library, around the functions of functions.c, and the rules of a report.
-- luacheck: globals experiment

-- The script shares the globals, and may assign to any of them.
local error, ipairs, pairs, tonumber, type = error, ipairs, pairs, tonumber, type
local concat = table.concat

-- These may be asked for even if no row has them, since that depends on the device.
local RESULTS = { "registers", "spill_bytes", "us", "tflops", "gb_per_s", "reason" }

local function refuse(form, ...)
    error(form:format(...), 0)
end

local function expect(value, kind, name)
    if type(value) ~= kind then
        refuse("%s must be a %s, not %s", name, kind, type(value))
    end
    return value
end

-- Copies the named fields that a table can show.
local function add_plain(row, fields)
    for name, value in pairs(fields) do
        if type(name) == "string" and type(value) ~= "table" and type(value) ~= "function" then
            row[name] = value
        end
    end
    return row
end

-- `kinds` gives each field's type, with a "?" if it is optional.
local function read_fields(given, name, kinds)
    local read, names = {}, {}
    expect(given, "table", name)
    for field in pairs(kinds) do
        names[#names + 1] = field
    end
    for field in pairs(given) do
        if not kinds[field] then
            refuse("%s has no field '%s'; it has %s", name, field, concat(names, ", "))
        end
    end
    for field, kind in pairs(kinds) do
        if given[field] ~= nil or kind:sub(-1) ~= "?" then
            read[field] = expect(given[field], kind:match("%a+"), name .. "'s " .. field)
        end
    end
    return read
end

local function read_report(given)
    local report = read_fields(given, "a report", {
        title = "string", about = "string?", rows = "table", columns = "table",
        heat_map = "table?", roofline = "table?",
    })
    local rows, known = {}, {}
    for _, name in ipairs(RESULTS) do
        known[name] = true
    end
    for i, row in ipairs(report.rows) do
        rows[i] = add_plain({}, expect(row, "table", "a row"))
        for name in pairs(rows[i]) do
            known[name] = true
        end
    end
    local function column(name)
        if not known[expect(name, "string", "a column's name")] then
            refuse("no row has the column '%s'", name)
        end
        return name
    end
    local columns = {}
    for i, name in ipairs(report.columns) do
        columns[i] = column(name)
    end
    if #rows == 0 or #columns == 0 then
        refuse("a report needs at least one row and one column")
    end
    report.rows, report.columns = rows, columns

    if report.heat_map then
        report.heat_map = read_fields(report.heat_map, "heat_map",
            { x = "string", y = "string", value = "string", higher_is_better = "boolean?" })
        for _, axis in ipairs({ "x", "y", "value" }) do
            column(report.heat_map[axis])
        end
    end
    if report.roofline then
        report.roofline = read_fields(report.roofline, "roofline",
            { series = "string?", tflops = "number?", gb_per_s = "number?" })
        column(report.roofline.series or columns[1])
    end
    return report
end

return function(script, host, device, settings)
    local asked = {}
    local function check_settings()
        for name in pairs(settings) do
            if not asked[name] then
                refuse("the experiment has no option '%s'", name)
            end
        end
    end

    experiment = { device = device, rank = host.rank, check = host.check }

    function experiment.option(name, default)
        asked[expect(name, "string", "an option's name")] = true
        local given = settings[name]
        if given and type(default) == "number" then
            return tonumber(given) or refuse("the option %s takes a number, not '%s'", name, given)
        end
        return given or default
    end

    function experiment.run(trials)
        check_settings()
        local rows = {}
        for i, result in ipairs(host.run(expect(trials, "table", "the list of trials"))) do
            local trial = trials[i]
            local row = add_plain({}, trial.config or host.rank(trial.problem, trial.m)[1])
            add_plain(row, host.check(trial) or {})
            row.registers = nil -- that was the limit, and the result has what is used
            rows[i] = add_plain(add_plain(add_plain(row, trial.problem), trial), result)
        end
        return rows
    end

    local report = read_report(script())
    check_settings()
    return report
end
