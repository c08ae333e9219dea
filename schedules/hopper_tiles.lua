-- From the shape of a tile to a whole configuration, on a GPU with wgmma. `work` is that of
-- hopper_time.lua.
local ceil_div = require("sizes").ceil_div
local estimate = require("hopper_time")

local M = {}

local RESERVED_BYTES = 1024 -- of shared memory, for each resident block
local BARRIER_BYTES = 8
local DIRECT_BYTES = 128000 -- loads return in order, so more on their way would hold up the first x
local LOOKAHEADS = { 3, 4, 6, 9, 16 }

function M.room(work, device, occupancy)
    return (device.shared_bytes + RESERVED_BYTES) // occupancy - RESERVED_BYTES - work.decoder_bytes
end

function M.direct(work, device, shape, tile_m)
    local stages = (shape.stages * 4 + 2) // work.weight_bits -- wider codes take more registers
    local round_bytes = shape.warps * (shape.tile_n * work.row_bytes + tile_m * 128)
    stages = math.min(stages, math.max(DIRECT_BYTES // round_bytes, 2),
        M.room(work, device, shape.occupancy) // (shape.warps * tile_m * 128))
    if stages < 2 then
        return nil
    end
    return {
        loop = "direct", tile_m = tile_m, tile_n = shape.tile_n, warps = shape.warps,
        stages = stages, occupancy = shape.occupancy, blocks = 0,
    }
end

-- Long steps spare barriers, and the rest of shared memory goes to stages.
local function specialized(work, device, shape, tile_m, cluster_k)
    local blocks = shape.blocks or 1
    local k_slices = math.max(shape.warps * 16 // shape.tile_n, 1)
    local sum_bytes = tile_m * shape.tile_n * 4
    local dsmem_bytes = sum_bytes - sum_bytes // cluster_k + BARRIER_BYTES
    local bytes = M.room(work, device, blocks) - (k_slices - 1) * sum_bytes - dsmem_bytes
    local chunk_bytes = tile_m * 128 + shape.tile_n * work.row_bytes
    local own_chunks = work.chunks // cluster_k
    -- Sixteen warps on a unit lack the registers for four chunks, and ptxas would serialize them.
    local is_light = tile_m <= 64 and shape.tile_n <= 128 and shape.warps <= 8 and blocks == 1
    local chunks = k_slices * (shape.chunks or is_light and 4 or 2)
    while chunks > k_slices and (chunks > own_chunks or chunks * chunk_bytes * 3.1 > bytes) do
        chunks = chunks // 2
    end
    -- A last step that is short costs as much as a whole one.
    if k_slices == 1 and chunks > 1 and work.chunks % chunks > 0 and work.chunks % 3 == 0
        and 3 * chunk_bytes * 3.1 <= bytes and own_chunks >= 3 then
        chunks = 3
    end
    local stages = math.min(bytes // (chunks * chunk_bytes + 2 * BARRIER_BYTES), 16)
    return {
        loop = "specialized", tile_m = tile_m, tile_n = shape.tile_n, warps = shape.warps,
        tile_k = chunks * work.chunk_k, stages = stages, lookahead = 2,
        blocks = cluster_k > 1 and 0 or blocks, occupancy = blocks, split_k = 1,
        cluster_k = cluster_k, cluster_n = 1,
    }
end

-- Lets the products of a tile shrink to the few tokens that an expert may have.
function M.add_heights(config)
    local tile_m = config.tile_m
    config.m_step = (tile_m <= 48 or tile_m % 16 > 0) and 8 or 16
    config.min_tile_m = tile_m == 8 and 0 or tile_m < 96 and config.m_step or 32
end

local function has_tokens(shape, tile_m)
    return shape.tokens[1] <= tile_m and tile_m <= shape.tokens[2]
end

-- Adds each split of each shape whose range of `tokens` has this tile_m.
function M.add_specialized(found, work, device, shapes, tile_m, splits, m)
    for _, shape in ipairs(shapes) do
        for _, split_k in ipairs(has_tokens(shape, tile_m) and splits or {}) do
            local config = specialized(work, device, shape, tile_m, 1)
            if config.stages >= 2 then
                config.split_k = split_k
                config.split_gain = split_k > 1 and estimate.split_gain(work, config, m) or nil
                found[#found + 1] = config
            end
        end
    end
end

-- Adds the clusters that divide K, where all of them run at once.
function M.add_clusters(found, work, device, shapes, tile_m, m)
    for _, shape in ipairs(shapes) do
        local tiles = ceil_div(m, tile_m) * ceil_div(work.n, shape.tile_n)
        local is_of_use = has_tokens(shape, tile_m) and not shape.blocks
        for _, cluster_k in ipairs(is_of_use and { 2, 4 } or {}) do
            local config = specialized(work, device, shape, tile_m, cluster_k)
            if tiles <= estimate.resident_clusters(work, config) and config.stages >= 3 then
                found[#found + 1] = config
            end
        end
    end
end

-- A longer lookahead delays the start, and then hides more of each copy.
local function choose_lookahead(config, time_of)
    local time = time_of(config)
    for _, longer in ipairs(config.lookahead and LOOKAHEADS or {}) do
        local shorter = config.lookahead
        config.lookahead = math.min(longer, config.stages)
        local new_time = time_of(config)
        if new_time >= time then
            config.lookahead = shorter
            break
        end
        time = new_time
    end
end

-- The fastest first. A split that changes nothing has the time of the one before it, and goes.
-- `usual_time` is a quicker measure, by which to choose the lookahead, if any.
function M.rank(configs, time_of, usual_time)
    local ranked, times, seen = {}, {}, {}
    for _, config in ipairs(configs) do
        if usual_time then
            choose_lookahead(config, usual_time)
        end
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
