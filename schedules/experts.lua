-- Routed experts on a GPU with wgmma: the MoE layer's two products, and the grouped product. The
-- rows of an expert are known only on the device, so configurations are ranked by expected time.
local ceil_div = require("sizes").ceil_div
local estimate = require("hopper_time")
local expected_time = require("experts_time")
local tiles = require("hopper_tiles")
local unsorted = require("unsorted")

-- `tokens` is the range of tile_m in which the shape has the registers, and is of use. `chunks` is
-- its longest step. Threads that gather x need more registers than `by_tma` leaves them.
local SHAPES = {
    { tile_n = 64, warps = 4, tokens = { 8, 64 }, chunks = 4, blocks = 3 },
    { tile_n = 128, warps = 4, tokens = { 8, 32 }, chunks = 2, blocks = 3, by_tma = true },
    { tile_n = 128, warps = 8, tokens = { 8, 48 }, chunks = 4, blocks = 2 },
    { tile_n = 128, warps = 8, tokens = { 48, 256 }, chunks = 2 },
    { tile_n = 192, warps = 12, tokens = { 8, 64 }, chunks = 4 },
    { tile_n = 192, warps = 12, tokens = { 80, 160 }, chunks = 3 },
    { tile_n = 192, warps = 12, tokens = { 176, 192 }, chunks = 2 },
    { tile_n = 256, warps = 8, tokens = { 8, 32 }, chunks = 2, blocks = 2, by_tma = true },
    { tile_n = 256, warps = 8, tokens = { 80, 160 }, chunks = 3 },
    { tile_n = 256, warps = 16, tokens = { 8, 64 }, chunks = 4 },
    { tile_n = 384, warps = 12, tokens = { 8, 64 }, chunks = 2, by_tma = true },
    { tile_n = 512, warps = 16, tokens = { 8, 32 }, chunks = 2, by_tma = true },
}

local LEAST_STAGES = 3
local STAGED_BYTES = 20000 -- at most, for the buffers of a staged store
local SPLIT_TOKENS = 64 -- taller tiles lose more to the fixup than a last wave gains

-- The least height that holds nearly every expert, in as few tiles as the tallest would.
local function height_for(mean, tallest)
    local rows = mean + 2.8 * math.sqrt(mean)
    local each = math.ceil(rows / math.ceil(rows / tallest))
    local step = each <= 48 and 8 or 16
    return math.min(ceil_div(each, step) * step, tallest)
end

local function configure(problem, work, device, shape, tile_m, chunks)
    local blocks = shape.blocks or 1
    -- A lane has just one column of a gated tile, which is too little to store well by itself.
    local stages_y = problem.activation ~= "none" and tile_m > SPLIT_TOKENS and problem.n % 16 == 0
        and not problem.unaligned
    local bytes = tiles.room(work, device, blocks) - 8 * tile_m
        - (stages_y and STAGED_BYTES or 0)
    local stages = bytes // (chunks * (tile_m * 128 + shape.tile_n * work.row_bytes) + 16)
    local config = {
        loop = "specialized", tile_m = tile_m, tile_n = shape.tile_n,
        tile_k = chunks * work.chunk_k, warps = shape.warps, stages = math.min(stages, 16),
        blocks = blocks, occupancy = blocks, group_m = 1, split_k = 1,
        store = stages_y and "staged" or "direct", loader = work.gathers and "threads" or "auto",
    }
    tiles.add_heights(config)
    return stages >= LEAST_STAGES and config or nil
end

local function add_steps(found, problem, work, device, shape, tile_m)
    for chunks = 1, math.min(shape.chunks, work.chunks) do
        found[#found + 1] = configure(problem, work, device, shape, tile_m, chunks)
        local split = tile_m <= SPLIT_TOKENS and not shape.blocks and work.chunks >= 8 * chunks
            and configure(problem, work, device, shape, tile_m, chunks)
        if split then
            split.split_k, split.lookahead, split.split_gain = 16, 2, 4 * work.chunk_k
            found[#found + 1] = split
        end
    end
end

local function candidates(problem, work, device)
    local found, mean = {}, problem.rows / problem.groups
    -- Wider codes, and the FP8 path's longer chunks, take registers from the accumulators.
    local is_heavy = problem.weight_bits > 4 or problem.operand_bits == 8
    for _, shape in ipairs(SHAPES) do
        local lowest, tallest = table.unpack(shape.tokens)
        tallest = is_heavy and tallest < 256 and tallest - (tallest > 64 and 32 or 16) or tallest
        local even, uneven = height_for(mean, tallest), height_for(2.5 * mean, tallest)
        for _, tile_m in ipairs(work.gathers and shape.by_tma and {} or { even, uneven }) do
            if tile_m >= lowest then
                add_steps(found, problem, work, device, shape, tile_m)
            end
        end
    end
    return found
end

return function(problem, device)
    local work = estimate.work(problem, device)
    work.gathers = problem.op == "moe" and problem.activation ~= "none"
    local time_of = expected_time(problem, work)
    local ranked = tiles.rank(candidates(problem, work, device), time_of)
    if problem.op ~= "moe" or not unsorted.pays(problem, work) then
        return ranked
    end
    for i, config in ipairs(unsorted.configs(problem, work, device)) do
        table.insert(ranked, i, config)
    end
    return ranked
end
