-- The dense product on a GPU with wgmma: lists the configurations that ever win, and ranks them by
-- a model of their time. Nothing here knows any particular shape.
local estimate = require("hopper_time")

local TOKEN_TILES = { 8, 16, 32, 48, 64, 96, 128, 192, 256 }
local SPLITS = { 1, 2, 4, 16 }
local RESERVED_BYTES = 1024 -- of shared memory, for each resident block

local DIRECT = {
    { tile_n = 16, warps = 8, stages = 4, occupancy = 3 },
    { tile_n = 16, warps = 16, stages = 4, occupancy = 1 },
    { tile_n = 32, warps = 8, stages = 4, occupancy = 2 },
    { tile_n = 32, warps = 16, stages = 4, occupancy = 1 },
    { tile_n = 48, warps = 16, stages = 3, occupancy = 1 },
    { tile_n = 64, warps = 16, stages = 2, occupancy = 1 },
}

-- `tokens` is the range of tile_m in which the shape has the registers, and is of use.
local SPECIALIZED = {
    { tile_n = 64, warps = 4, tokens = { 8, 256 } },
    { tile_n = 64, warps = 8, tokens = { 8, 128 } },
    { tile_n = 64, warps = 16, tokens = { 8, 64 } },
    { tile_n = 128, warps = 8, tokens = { 8, 256 } },
    { tile_n = 128, warps = 8, tokens = { 8, 32 }, blocks = 2 },
    { tile_n = 128, warps = 16, tokens = { 8, 64 } },
    { tile_n = 192, warps = 12, tokens = { 8, 192 } },
    { tile_n = 256, warps = 8, tokens = { 96, 128 } },
    { tile_n = 256, warps = 16, tokens = { 8, 64 } },
}

local function room(device, occupancy)
    return (device.shared_bytes + RESERVED_BYTES) // occupancy - RESERVED_BYTES
end

local function direct(work, device, shape, tile_m)
    local stages = shape.stages * 4 // work.weight_bits -- the same registers for wider codes
    stages = math.min(stages, room(device, shape.occupancy) // (shape.warps * tile_m * 128))
    if stages < 2 then
        return nil
    end
    return {
        loop = "direct", tile_m = tile_m, tile_n = shape.tile_n, warps = shape.warps,
        stages = stages, occupancy = shape.occupancy, blocks = 0,
    }
end

-- Long steps spare barriers, and the rest of shared memory goes to stages.
local function specialized(work, device, shape, tile_m, split_k)
    local blocks = shape.blocks or 1
    local teams = math.max(shape.warps * 16 // shape.tile_n, 1)
    local bytes = room(device, blocks) - (teams - 1) * tile_m * shape.tile_n * 4
    local chunk_bytes = tile_m * 128 + shape.tile_n * work.row_bytes
    local chunks = teams * ((tile_m <= 32 and shape.tile_n <= 128 and teams < 4) and 4 or 2)
    while chunks > teams and (chunks > work.chunks or chunks * chunk_bytes * 3.1 > bytes) do
        chunks = chunks // 2
    end
    return {
        loop = "specialized", tile_m = tile_m, tile_n = shape.tile_n, warps = shape.warps,
        tile_k = chunks * work.chunk_k, stages = math.min(bytes // (chunks * chunk_bytes + 16), 16),
        blocks = blocks, occupancy = blocks, split_k = split_k,
    }
end

local function candidates(work, device, m)
    local found = {}
    for _, tile_m in ipairs(TOKEN_TILES) do
        if tile_m < math.max(1.5 * m, 9) and tile_m * 8 >= math.min(m, 256) then
            for _, shape in ipairs(tile_m <= 32 and m <= 64 and DIRECT or {}) do
                found[#found + 1] = direct(work, device, shape, tile_m)
            end
            for _, shape in ipairs(SPECIALIZED) do
                local fits = shape.tokens[1] <= tile_m and tile_m <= shape.tokens[2]
                for _, split_k in ipairs(fits and SPLITS or {}) do
                    found[#found + 1] = specialized(work, device, shape, tile_m, split_k)
                end
            end
        end
    end
    return found
end

return function(problem, device)
    local work = estimate.work(problem, device)
    -- Engines pad to round sizes, so the bucket's end counts double.
    local middle = (problem.min_m + problem.m) // 2
    local ranked, times, seen = {}, {}, {}
    for _, config in ipairs(candidates(work, device, problem.m)) do
        if config.split_k and config.split_k > 1 then
            config.split_gain = estimate.split_gain(work, config)
        end
        local time = estimate.time(work, config, problem.m) * 2
            + estimate.time(work, config, middle)
        -- A split that changes nothing gives the time of the one before it.
        if not seen[time] then
            ranked[#ranked + 1], times[config], seen[time] = config, time, true
        end
    end
    table.sort(ranked, function(a, b)
        return times[a] < times[b]
    end)
    return ranked
end
