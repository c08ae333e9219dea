-- Batches, masked or not, on a GPU with wgmma. Their tiles of x lie side by side as if they were
-- one, against a longer matrix of weights, and so the dense product's model can rank the choices.
local ceil_div = require("sizes").ceil_div
local estimate = require("hopper_time")
local tiles = require("hopper_tiles")

local TOKEN_TILES = { 8, 16, 24, 32, 40, 48, 64, 80, 96, 112, 128, 136, 144, 192, 256 }

-- What the dense model leaves out, and a short K does not hide, in microseconds. The first is an
-- estimate, and the others are a coarse fit to 128 groups of five shapes on an H200.
local LIST_TIME = 0.6 -- in which a block of the direct loop finds its tile
local LONE_TIME = 0.3 -- for a block that fills its unit, so that nothing overlaps its start
local CROWD_TIME = 0.3 -- for each free place on a unit, since blocks then spread unevenly
local LOAD_TIME = 3e-8 -- for each byte that a tile loads

-- `resident` is the warps on a compute unit. A short K takes fewer to a block.
local DIRECT = {
    { tile_n = 16, warps = 4, stages = 4, resident = 24 },
    { tile_n = 32, warps = 8, stages = 4, resident = 16 },
    { tile_n = 64, warps = 4, stages = 2, resident = 16 },
    { tile_n = 64, warps = 8, stages = 2, resident = 16 },
}

local SPECIALIZED = {
    { tile_n = 64, warps = 4, tokens = { 8, 64 }, blocks = 3 },
    { tile_n = 64, warps = 4, tokens = { 32, 64 }, blocks = 4, chunks = 1 },
    { tile_n = 128, warps = 8, tokens = { 8, 256 } },
    { tile_n = 128, warps = 8, tokens = { 8, 64 }, blocks = 2 },
    { tile_n = 192, warps = 12, tokens = { 8, 192 } },
    { tile_n = 256, warps = 8, tokens = { 80, 144 } },
    { tile_n = 256, warps = 16, tokens = { 8, 64 } },
}

local function time_at(problem, work, config, m)
    local rows = problem.groups * m
    local count = problem.groups * ceil_div(m, config.tile_m)
    local across = ceil_div(problem.n, config.tile_n)
    work.n = count * across * config.tile_n
    work.weight_bytes = problem.groups * problem.n * work.chunks * work.row_bytes
    local tokens = math.min(ceil_div(rows, count), config.tile_m)
    local time = estimate.time(work, config, tokens)
    local each = ceil_div(count * across, work.units)
    if config.loop == "direct" then
        return time + (problem.op == "bmm" and 0 or LIST_TIME * ceil_div(each, config.occupancy))
    end
    local tile_bytes = work.chunks * (tokens * 128 + config.tile_n * work.row_bytes)
    return time + LOAD_TIME * count * across * tile_bytes
        + (config.occupancy == 1 and LONE_TIME or 0)
        + (each > 1 and CROWD_TIME * math.max(config.occupancy - each, 0) or 0)
end

local function direct(work, device, shape, tile_m)
    local warps = math.min(shape.warps, work.chunks)
    local config = tiles.direct(work, device, {
        tile_n = shape.tile_n, warps = warps, occupancy = math.min(shape.resident // warps, 16),
        stages = shape.stages,
    }, tile_m)
    if config then
        config.stages = math.min(config.stages, ceil_div(work.chunks, warps))
        config.group_m = 1
    end
    return config
end

local function candidates(problem, work, device)
    local most = problem.m
    local found = {}
    for _, tile_m in ipairs(TOKEN_TILES) do
        if tile_m < math.max(1.5 * most, 9) and tile_m * 4 >= math.min(most, 256) then
            for _, shape in ipairs(most <= 8 and DIRECT or {}) do
                found[#found + 1] = direct(work, device, shape, tile_m)
            end
            tiles.add_specialized(found, work, device, SPECIALIZED, tile_m, { 1, 8 }, tile_m)
        end
    end
    -- A mask may leave any part of a tile unused.
    for _, config in ipairs(problem.op == "masked" and found or {}) do
        if config.loop == "specialized" then
            tiles.add_heights(config)
        end
    end
    return found
end

-- The bucket's end counts twice. The first bucket's start counts as much, since one token is the
-- commonest batch of all.
return function(problem, device)
    local work = estimate.work(problem, device)
    local is_first = problem.min_m == 1
    local inner = is_first and 1 or (problem.min_m + problem.m) // 2
    return tiles.rank(candidates(problem, work, device), function(config)
        return time_at(problem, work, config, inner) ^ (is_first and 2 or 1)
            * time_at(problem, work, config, problem.m) ^ 2
    end, function(config)
        return time_at(problem, work, config, problem.m)
    end)
end
