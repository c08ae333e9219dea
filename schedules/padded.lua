-- A grouped product with padded groups, on a GPU with wgmma. The last bucket stands for any larger
-- M, and its own would leave each of many groups a few rows. But only groups of several steps are
-- worth padding, so there the tile of large dense products goes before the experts' list.
local ceil_div = require("sizes").ceil_div
local estimate = require("hopper_time")
local experts = require("experts")
local tiles = require("hopper_tiles")

local LAST_BUCKET = 8192
local TILE_M, TILE_N = 256, 128

local function tallest(problem, device)
    local work = estimate.work(problem, device)
    local stage_bytes = TILE_M * 128 + TILE_N * work.row_bytes + 16
    -- TMA loads all of tile_m for a shorter tile too, and multicast halves that.
    local shares_x = not problem.unaligned and device.compute_units > 1
        and ceil_div(problem.n, TILE_N) % 2 == 0
    local config = {
        loop = "specialized", tile_m = TILE_M, tile_n = TILE_N, tile_k = work.chunk_k, warps = 8,
        stages = (tiles.room(work, device, 1) - 8 * TILE_M) // stage_bytes, group_m = 1,
        cluster_n = shares_x and 2 or 1,
    }
    tiles.add_heights(config)
    return config
end

return function(problem, device)
    local ranked = experts(problem, device)
    if problem.m >= LAST_BUCKET then
        table.insert(ranked, 1, tallest(problem, device))
    end
    return ranked
end
