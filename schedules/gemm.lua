-- The dense product on a GPU with wgmma: lists the configurations that ever win, and ranks them by
-- a model of their time. Nothing here knows any particular shape.
local ceil_div = require("sizes").ceil_div
local estimate = require("hopper_time")
local tiles = require("hopper_tiles")

local TOKEN_TILES = { 8, 16, 24, 32, 48, 64, 96, 112, 128, 144, 160, 192, 256 }
local SPLITS = { 1, 2, 4, 16 }
local LARGE_BYTES = 2e7 -- of FP4; wider codes leave less to decode in each byte
local AMPLE_BYTES = 64000 -- of weights on their way to one unit

local DIRECT = {
    { tile_n = 16, warps = 8, stages = 4, occupancy = 3 },
    { tile_n = 16, warps = 16, stages = 4, occupancy = 1 },
    { tile_n = 32, warps = 16, stages = 4, occupancy = 1 },
    { tile_n = 48, warps = 16, stages = 2, occupancy = 1 },
    { tile_n = 64, warps = 8, stages = 2, occupancy = 2 },
}

-- `tokens` is the range of tile_m in which the shape has the registers, and is of use.
local SPECIALIZED = {
    { tile_n = 64, warps = 4, tokens = { 8, 256 } },
    { tile_n = 64, warps = 4, tokens = { 8, 64 }, blocks = 3 },
    { tile_n = 64, warps = 8, tokens = { 8, 160 } },
    { tile_n = 64, warps = 16, tokens = { 8, 64 } },
    { tile_n = 128, warps = 8, tokens = { 8, 256 } },
    { tile_n = 128, warps = 8, tokens = { 8, 64 }, blocks = 2 },
    { tile_n = 192, warps = 12, tokens = { 8, 192 } },
    { tile_n = 256, warps = 8, tokens = { 96, 160 } },
    { tile_n = 256, warps = 16, tokens = { 8, 64 } },
}

-- Pairs of blocks that multicast x draw less power. That pays from a few waves of the tallest tile.
local function shares_x(problem, device, config)
    local across = ceil_div(problem.n, config.tile_n)
    return config.tile_m == 256 and config.tile_n == 128 and not problem.unaligned
        and device.compute_units > 1 and (across % 2 == 0 or across > 100)
        and across * ceil_div(problem.m, config.tile_m) >= 3 * device.compute_units
end

-- The same, with products that shrink to the tokens that a tile has, down to half.
local function with_heights(config)
    local step = config.tile_m < 128 and 8 or 16
    local copy = { m_step = step, min_tile_m = config.tile_m - config.tile_m // 2 // step * step }
    for name, value in pairs(config) do
        copy[name] = value
    end
    return copy
end

-- The direct loop cannot divide K among blocks. On a large layer it keeps up with the memory of an
-- H200 only if it has one block on nearly every unit.
local function suits_direct(work, shape)
    local filled = ceil_div(work.n, shape.tile_n) / work.units
    local is_large = work.weight_bytes > LARGE_BYTES * work.weight_bits / 4
    return not is_large or (0.95 <= filled and filled <= 1)
end

local function candidates(problem, work, device)
    local found, m = {}, problem.m
    for _, tile_m in ipairs(TOKEN_TILES) do
        if tile_m < math.max(1.5 * m, 9) and tile_m * 8 >= math.min(m, 256) then
            local is_small = m <= 64 and tile_m <= 32 and tile_m >= math.min(m, 16)
            for _, shape in ipairs(is_small and DIRECT or {}) do
                found[#found + 1] = suits_direct(work, shape)
                    and tiles.direct(work, device, shape, tile_m) or nil
            end
            tiles.add_specialized(found, work, device, SPECIALIZED, tile_m, SPLITS, m)
            tiles.add_clusters(found, work, device, SPECIALIZED, tile_m, m)
        end
    end
    for i = 1, #found do
        local config = found[i]
        config.cluster_n = shares_x(problem, device, config) and 2 or 1
        found[#found + 1] = config.tile_m >= 64 and with_heights(config) or nil
    end
    return found
end

-- Engines meet every M, and pad many to round sizes. So a cost is the weighted mean of log time at
-- several places in the bucket, and at its end. A few places could all miss a cliff, so the leaders
-- are ranked again by many.
local END_WEIGHT = 0.3
local FEW_PLACES, MANY_PLACES, LEADERS = 4, 24, 10
local OFFSET = 0.4 -- keeps the places off round sizes

local function cost_in_bucket(problem, work, places)
    local span = problem.m - problem.min_m
    return function(config)
        local sum = 0
        for i = 0, places - 1 do
            local m = problem.min_m + math.floor((i + OFFSET) / places * span)
            sum = sum + math.log(estimate.time(work, config, m))
        end
        return (1 - END_WEIGHT) * sum / places
            + END_WEIGHT * math.log(estimate.time(work, config, problem.m))
    end
end

-- In the model a longer lookahead always helps a large layer. Past a point it costs up to 4%.
-- This comes after the ranking, which the model's fit gets right only with the longer one.
local function limit_lookahead(work, config)
    if config.lookahead then
        local rows = config.occupancy * config.tile_n
        local stage_bytes = rows * work.row_bytes * config.tile_k // work.chunk_k
        local ample = math.max(ceil_div(AMPLE_BYTES, stage_bytes), 2)
        config.lookahead = math.min(config.lookahead, ample)
    end
end

return function(problem, device)
    local work = estimate.work(problem, device)
    local found = candidates(problem, work, device)
    local ranked = tiles.rank(found, cost_in_bucket(problem, work, FEW_PLACES), function(config)
        return estimate.time(work, config, problem.m)
    end)
    local leaders = { table.unpack(ranked, 1, math.min(LEADERS, #ranked)) }
    local again = tiles.rank(leaders, cost_in_bucket(problem, work, MANY_PLACES))
    for i = LEADERS + 1, #ranked do
        again[#again + 1] = ranked[i]
    end
    for _, config in ipairs(again) do
        limit_lookahead(work, config)
    end
    return again
end
