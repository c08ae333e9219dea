-- From the shape of a tile to a whole configuration, on a GPU with wgmma. `work` is that of
-- hopper_time.lua.
local estimate = require("hopper_time")

local M = {}

local RESERVED_BYTES = 1024 -- of shared memory, for each resident block

local function room(device, occupancy)
    return (device.shared_bytes + RESERVED_BYTES) // occupancy - RESERVED_BYTES
end

function M.direct(work, device, shape, tile_m)
    local stages = (shape.stages * 4 + 2) // work.weight_bits -- wider codes take more registers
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
    -- Sixteen warps on a unit lack the registers for four chunks, and ptxas would serialize them.
    local is_light = tile_m <= 32 and shape.tile_n <= 128 and shape.warps <= 8 and blocks == 1
    local chunks = teams * (is_light and 4 or 2)
    while chunks > teams and (chunks > work.chunks or chunks * chunk_bytes * 3.1 > bytes) do
        chunks = chunks // 2
    end
    -- A last step that is short costs as much as a whole one.
    if teams == 1 and chunks > 1 and work.chunks % chunks > 0 and work.chunks % 3 == 0
        and 3 * chunk_bytes * 3.1 <= bytes then
        chunks = 3
    end
    return {
        loop = "specialized", tile_m = tile_m, tile_n = shape.tile_n, warps = shape.warps,
        tile_k = chunks * work.chunk_k, stages = math.min(bytes // (chunks * chunk_bytes + 16), 16),
        blocks = blocks, occupancy = blocks, split_k = split_k,
    }
end

-- Adds each split of each shape whose range of `tokens` has this tile_m.
function M.add_specialized(found, work, device, shapes, tile_m, splits)
    for _, shape in ipairs(shapes) do
        local fits = shape.tokens[1] <= tile_m and tile_m <= shape.tokens[2]
        for _, split_k in ipairs(fits and splits or {}) do
            local config = specialized(work, device, shape, tile_m, split_k)
            config.split_gain = split_k > 1 and estimate.split_gain(work, config) or nil
            found[#found + 1] = config
        end
    end
end

-- The fastest first. A split that changes nothing has the time of the one before it, and goes.
function M.rank(configs, time_of)
    local ranked, times, seen = {}, {}, {}
    for _, config in ipairs(configs) do
        local time = time_of(config)
        if not seen[time] then
            ranked[#ranked + 1], times[config], seen[time] = config, time, true
        end
    end
    table.sort(ranked, function(a, b)
        return times[a] < times[b]
    end)
    return ranked
end

return M
