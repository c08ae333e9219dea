-- The MoE layer that skips the sort: each pair of a token and an expert is a tile of the direct
-- loop. The schedule is asked about the two products apart, and must say the same for both.
local ceil_div = require("sizes").ceil_div
local tiles = require("hopper_tiles")

local M = {}

-- In microseconds, and in bytes of weights for each of them. These lie between an H100 and an H200.
local UNSORTED = { start = 3.3, rate = 3.35e6 }
local SORTED = { start = 13, rate = 3.65e6 }
local MOST_PAIRS = 256 -- however small the experts are, since each pair has blocks of its own

-- The sort costs two more kernels, but decodes each expert only once.
function M.pays(problem, work)
    local is_first = problem.activation ~= "none"
    local expert_bytes = problem.n * problem.k / 64 * work.row_bytes * (is_first and 1.5 or 3)
    local idle_share = math.max(1 - problem.top_k / problem.groups, 0) ^ problem.m
    local experts = problem.groups * (1 - idle_share)
    return problem.rows <= MOST_PAIRS
        and UNSORTED.start + problem.rows * expert_bytes / UNSORTED.rate
            < SORTED.start + experts * expert_bytes / SORTED.rate
end

-- The fewer strips there are, the more warps divide each one's K.
local function first_shapes(problem, work)
    local strips = problem.rows * ceil_div(problem.n, 16) / work.units
    local shapes = {
        { tile_n = 32, warps = 8, stages = 2, occupancy = 4 },
        { tile_n = 16, warps = 8, stages = 4, occupancy = 4 },
        { tile_n = 16, warps = 16, stages = 4, occupancy = 2 },
        { tile_n = 64, warps = 8, stages = 2, occupancy = 2 },
        { tile_n = 32, warps = 4, stages = 4, occupancy = 5 },
    }
    local best = strips <= 1.3 and work.chunks >= 64 and 3 or strips <= 6 and 2 or 1
    table.insert(shapes, 1, table.remove(shapes, best))
    return shapes
end

-- `resident` is the warps on a compute unit.
local SECOND = {
    { tile_n = 32, stages = 2, resident = 32 },
    { tile_n = 48, stages = 3, resident = 20 },
    { tile_n = 32, stages = 4, resident = 24 },
    { tile_n = 16, stages = 4, resident = 32 },
    { tile_n = 64, stages = 2, resident = 20 },
}

-- With a token or two, one wave of blocks fetches all the weights while the first product runs.
local function second_shapes(problem, work)
    local is_one_wave = problem.m <= 2
    local most_warps = is_one_wave and 16 or 12
    local slices = math.max(math.min(most_warps // problem.top_k, work.chunks // 4), 1)
    local warps = problem.top_k * slices
    local shapes, best = {}, nil
    for i, shape in ipairs(SECOND) do
        shapes[i] = {
            tile_n = shape.tile_n, warps = warps,
            stages = math.min(shape.stages, math.max(ceil_div(work.chunks, slices), 2)),
            occupancy = math.min(math.max(shape.resident // warps, 1), 8),
        }
        local fills = problem.m * problem.n / shape.tile_n >= 0.95 * work.units
        best = best or (not is_one_wave or (i > 1 and fills) or shape.tile_n == 16) and i
    end
    table.insert(shapes, 1, table.remove(shapes, best))
    return shapes
end

-- The best first.
function M.configs(problem, work, device)
    local found = {}
    local shapes = (problem.activation ~= "none" and first_shapes or second_shapes)(problem, work)
    for _, shape in ipairs(shapes) do
        local config = tiles.direct(work, device, shape, 8)
        if config then
            config.sort, config.group_m = 0, 1024
            found[#found + 1] = config
        end
    end
    return found
end

return M
