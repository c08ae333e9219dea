-- What a script may use: the part of Lua's library whose results depend on the arguments alone and
-- whose running time is bounded. Metatables are left out, since finalizers run beyond any limit.
-- luacheck: globals math string table
local load_embedded = ...
local error, next, rawlen, select, type = error, next, rawlen, select, type
local find, gsub, match = string.find, string.gsub, string.match
local format, rep = string.format, string.rep
local insert, remove, unpack = table.insert, table.remove, table.unpack
local globals, setmetatable, tostring = _G, setmetatable, tostring

local MAX_STEPS = 10000000 -- of one call into C, where instructions are not counted

local function refuse(reason)
    error(reason, 0)
end

local function expect(value, kind, name)
    if type(value) ~= kind then
        refuse(name .. " needs a " .. kind .. ", not " .. type(value))
    end
end

local function keep(library, names)
    for name in next, library do
        if not find(names, " " .. name .. " ", 1, true) then
            library[name] = nil
        end
    end
end

keep(string, " byte char len lower reverse sub upper ")
keep(table, " concat pack unpack ")
keep(globals, " assert error ipairs math pcall select string table tonumber type ")
math.random, math.randomseed = nil, nil

-- A stable merge sort. Lua's own seeds its pivots from the clock, which would reorder ties.
local function sort(list, less, first, last)
    if first >= last then
        return
    end
    local middle = (first + last) // 2
    sort(list, less, first, middle)
    sort(list, less, middle + 1, last)
    local left, i, j = { unpack(list, first, middle) }, 1, middle + 1
    for to = first, last do
        if to == j then
            break
        elseif j <= last and less(list[j], left[i]) then
            list[to], j = list[j], j + 1
        else
            list[to], i = left[i], i + 1
        end
    end
end

function table.sort(list, less)
    expect(list, "table", "table.sort")
    sort(list, less or function(a, b) return a < b end, 1, #list)
end

-- Visits numbers in rising order, then strings. Lua's own order changes from process to process.
function globals.pairs(map)
    expect(map, "table", "pairs")
    local keys, at = {}, 0
    for key in next, map do
        if type(key) ~= "number" and type(key) ~= "string" then
            refuse("pairs needs keys that are numbers or strings")
        end
        keys[#keys + 1] = key
    end
    sort(keys, function(a, b)
        if type(a) == type(b) then
            return a < b
        end
        return type(a) == "number"
    end, 1, #keys)
    return function()
        at = at + 1
        local key = keys[at]
        return key, key and map[key]
    end
end

-- A sparse table can claim any length, and these two would walk all of it.
for name, shift in next, { insert = insert, remove = remove } do
    table[name] = function(list, ...)
        expect(list, "table", "table." .. name)
        if rawlen(list) > MAX_STEPS then
            refuse("table." .. name .. " needs a list without holes")
        end
        return shift(list, ...)
    end
end

-- Each repetition in a pattern multiplies the worst case by the length of the text.
for name, search in next, { find = find, match = match } do
    string[name] = function(text, pattern, start, plain)
        expect(text, "string", "string." .. name)
        expect(pattern, "string", "string." .. name)
        local repetitions = 0
        if not (plain and search == find) then
            local operators = gsub(gsub(pattern, "%%[^b%d]", ""), "%%", "*")
            repetitions = select(2, gsub(operators, "[-*+?]", ""))
        end
        if (#text + 1) ^ (repetitions + 1) * #pattern > MAX_STEPS then
            refuse("this pattern could take too long on a text of " .. #text .. " bytes")
        end
        return search(text, pattern, start, plain)
    end
end

function string.rep(text, count, separator)
    expect(count, "number", "string.rep")
    if count > MAX_STEPS then
        refuse("string.rep makes at most " .. MAX_STEPS .. " copies")
    end
    return rep(text, count, separator)
end

-- Addresses change from process to process, so tables and functions show only their type.
local function without_address(value)
    local kind = type(value)
    return (kind == "table" or kind == "function") and kind or value
end

function globals.tostring(value)
    return tostring(without_address(value))
end

function string.format(form, ...)
    expect(form, "string", "string.format")
    if find(gsub(form, "%%%%", ""), "%%[-+ #.%d]*p") then
        refuse("string.format has no %p here")
    end
    local values = { ... }
    for i = 1, select("#", ...) do
        values[i] = without_address(values[i])
    end
    return format(form, unpack(values, 1, select("#", ...)))
end

local modules = {}

function globals.require(name)
    modules[name] = modules[name] or load_embedded(name)()
    return modules[name]
end

setmetatable(globals, {
    __index = function(_, name)
        refuse(format("'%s' is not defined (and scripts have no files, clock or output)", name))
    end,
})
