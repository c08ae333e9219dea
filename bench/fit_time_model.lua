#!/usr/bin/env lua5.4
-- Fits the constants of schedules/hopper_time.lua to an H100. From the repository's root:
--
--     bench/fit_time_model.lua lines > sweep.txt
--     mxjit bench --sweep sweep.txt --replays 3 --variants mxjit -o sweep.csv
--     bench/fit_time_model.lua fit < sweep.csv
package.path = "schedules/?.lua;bench/?.lua"
local estimate = require("hopper_time")
local least_squares = require("least_squares")

local H100 = { compute_units = 132, shared_bytes = 232448 }
local REGRET_WEIGHT = 6
local WEIGHT_BITS = { mxfp4 = 4, nvfp4 = 4, mxfp6_e2m3 = 6, mxfp8_e4m3 = 8 }

-- The benchmark's layers and a dozen more. Those of schedules/experiments/ranking.lua are kept out.
local LAYERS = {
    { 6144, 4096 }, { 4096, 4096 }, { 28672, 4096 }, { 4096, 14336 }, { 57344, 8192 },
    { 8192, 28672 }, { 3584, 3584 }, { 18944, 3584 }, { 3584, 18944 }, { 2304, 2304 },
    { 1536, 4096 }, { 14336, 4096 }, { 4096, 1792 }, { 12288, 1536 }, { 24576, 768 },
    { 2560, 9728 }, { 768, 6144 }, { 9216, 3072 },
}
local GRIDS = {
    { format = "mxfp4", layers = #LAYERS, ms = { 8, 16, 32, 64, 128, 256, 512, 1024, 4096 } },
    { format = "nvfp4", layers = 10, ms = { 8, 16, 64, 256 } },
    { format = "mxfp6_e2m3", layers = 10, ms = { 8, 16, 64, 256 } },
    { format = "mxfp8_e4m3", layers = 10, ms = { 8, 16, 64, 256 } },
}

local function problem_of(format, m, n, k)
    return {
        op = "gemm", m = m, min_m = m, n = n, k = k, block = format == "nvfp4" and 16 or 32,
        weight_bits = WEIGHT_BITS[format], operand_bits = 16, decoder_bytes = 0,
    }
end

local function print_line(format, problem, config)
    local fields = {}
    for name, value in pairs(config) do
        fields[#fields + 1] = ("%s=%q"):format(name, value)
    end
    table.sort(fields)
    print(format, problem.m, problem.n, problem.k, "{" .. table.concat(fields, ",") .. "}")
end

-- The best candidates of a cell, and the very best with other lookaheads too.
local function print_cell(format, problem)
    local depth = problem.m * problem.n * problem.k > 5e10 and 6 or 16
    for rank, config in ipairs(require("gemm")(problem, H100)) do
        if rank <= depth then
            print_line(format, problem, config)
        end
        local chosen = rank <= 3 and problem.m <= 256 and config.lookahead
        for _, lookahead in ipairs(chosen and { 2, 3, 4, 6 } or {}) do
            if lookahead ~= chosen and lookahead <= config.stages then
                config.lookahead = lookahead
                print_line(format, problem, config)
            end
        end
    end
end

local function print_lines()
    for _, grid in ipairs(GRIDS) do
        for _, layer in ipairs({ table.unpack(LAYERS, 1, grid.layers) }) do
            for _, m in ipairs(grid.ms) do
                print_cell(grid.format, problem_of(grid.format, m, layer[1], layer[2]))
            end
        end
    end
end

-- The timed lines of a sweep, as a list for each cell.
local function read_cells(file)
    local cells, by_name = {}, {}
    for row in file:lines() do
        local name, format, m, n, k, us, text =
            row:match('^%d+,(([%w_]+),(%d+),(%d+),(%d+)),ok,([%d.]+),[%d.]*,"(%b{})"')
        if WEIGHT_BITS[format] then
            if not by_name[name] then
                by_name[name] = { name = name, fastest = math.huge }
                cells[#cells + 1] = by_name[name]
            end
            local cell = by_name[name]
            local problem = problem_of(format, tonumber(m), tonumber(n), tonumber(k))
            cell[#cell + 1] = {
                work = estimate.work(problem, H100), m = problem.m, us = tonumber(us),
                config = assert(load("return " .. text:gsub('""', '"'), "table", "t", {}))(),
            }
            cell.fastest = math.min(cell.fastest, tonumber(us))
        end
    end
    return assert(cells[1] and cells, "the sweep has no timed lines")
end

local function modelled(line)
    return estimate.time(line.work, line.config, line.m)
end

-- The errors of log time. Only the order of a cell's fastest lines matters, so slow lines weigh
-- little, and so does an error that all the lines of a cell share. Long cells weigh more, since
-- their races are closer.
local function add_errors(found, cell, times)
    local errors, weights, mean, total = {}, {}, 0, 0
    for i, line in ipairs(cell) do
        errors[i], weights[i] = math.log(times[i] / line.us), (cell.fastest / line.us) ^ 4
        mean, total = mean + weights[i] * errors[i], total + weights[i]
    end
    local importance = (math.min(cell.fastest, 300) / 10) ^ 0.25
    for i = 1, #cell do
        found[#found + 1] = importance * weights[i] ^ 0.5 * (errors[i] - 0.7 * mean / total)
    end
end

-- What the model's choice loses, blurred over the lines that it rates within about 1% of that.
local function blurred_regret(cell, times)
    local least, sum, total = math.min(table.unpack(times)), 0, 0
    for i, line in ipairs(cell) do
        local chance = (least / times[i]) ^ 100
        sum, total = sum + chance * math.log(line.us / cell.fastest), total + chance
    end
    return sum / total
end

local function residuals(cells)
    local found = {}
    for _, cell in ipairs(cells) do
        local times = {}
        for i, line in ipairs(cell) do
            times[i] = modelled(line)
        end
        add_errors(found, cell, times)
        found[#found + 1] = REGRET_WEIGHT * blurred_regret(cell, times)
    end
    return found
end

-- The time of the model's choice over that of the fastest line.
local function print_regret(cells)
    local mean, worst, worst_name = 1, 0, nil
    for _, cell in ipairs(cells) do
        local choice = cell[1]
        for _, line in ipairs(cell) do
            choice = modelled(line) < modelled(choice) and line or choice
        end
        local regret = choice.us / cell.fastest
        mean = mean * regret ^ (1 / #cells)
        if regret > worst then
            worst, worst_name = regret, cell.name
        end
    end
    print(("the choice takes %.4f of the best time; at worst %.3f, in %s"):format(mean, worst,
        worst_name))
end

local function fit()
    local cells = read_cells(io.stdin)
    local unknowns = {}
    for loop, constants in pairs(estimate.constants) do
        for name in pairs(constants) do
            table.insert(unknowns, { owner = constants, name = name, label = loop .. "." .. name })
        end
    end
    table.sort(unknowns, function(a, b)
        return a.label < b.label
    end)
    print_regret(cells)
    least_squares(unknowns, function()
        return residuals(cells)
    end)
    for _, unknown in ipairs(unknowns) do
        print(("%s = %.3g"):format(unknown.label, unknown.owner[unknown.name]))
    end
    print_regret(cells)
end

assert(({ lines = print_lines, fit = fit })[arg[1]], "usage: fit_time_model.lua lines|fit")()
