-- The built-in schedule for Blackwell's block-scaled products. It follows from counting registers,
-- memories and blocks, and has not been tuned.
local sizes = require("sizes")

local ceil_div = sizes.ceil_div

local MOST_STAGES = 8
local LOW_STEP = 16

-- A router deals rows out at random, so leave room for an expert that gets more than its share.
local function rows_of_group(problem)
    local mean = problem.rows / problem.groups
    local most = sizes.is_routed(problem) and mean + 2 * math.sqrt(mean) or mean
    return math.min(math.ceil(most), problem.rows)
end

local function fills_device(problem, device, rows, tile_m, tile_n)
    local tiles = ceil_div(rows, tile_m) * ceil_div(problem.n, tile_n) * problem.groups
    return tiles >= device.compute_units
end

-- The taller the tile, the less shared memory each product reads.
local function tensor_shapes(problem, device, rows)
    local tallest = fills_device(problem, device, rows, 256, 128) and 256 or 128
    local tile_m = sizes.height_for(rows, tallest, LOW_STEP)
    return { { loop = "tensor", tile_m = tile_m, tile_n = 128, warps = 8, fewest_stages = 2 } }
end

-- With few tokens, a longer step makes for fewer and larger copies.
local function streamed_shapes(problem, device, rows)
    local found = {}
    local tile_m = sizes.height_for(rows, 128, LOW_STEP)
    local function add(tile_n, warps, chunks)
        if ceil_div(problem.k, device.tile_k_step) % chunks == 0 then
            found[#found + 1] = {
                loop = "streamed", tile_m = tile_m, tile_n = tile_n, warps = warps,
                chunks = chunks, fewest_stages = 3,
            }
        end
    end
    if tile_m > 64 and fills_device(problem, device, rows, tile_m, 256) then
        add(256, 8, 1)
    end
    for chunks = tile_m <= 32 and 4 or 2, 1, -1 do
        add(128, tile_m <= 32 and 8 or 4, chunks)
    end
    return found
end

return function(problem, device)
    local shapes = device.has_tensor_memory and tensor_shapes or streamed_shapes
    local ranked = {}
    for _, shape in ipairs(shapes(problem, device, rows_of_group(problem))) do
        -- Sharing a tile spares less than its K. Where that cannot pay, the code for it is left
        -- out, since its registers would make the largest tiles spill.
        local split_gain = 32 * shape.tile_m
        local splits = not problem.batch_invariant and problem.k > split_gain
        for stages = MOST_STAGES, shape.fewest_stages, -1 do
            ranked[#ranked + 1] = {
                loop = shape.loop, tile_m = shape.tile_m, tile_n = shape.tile_n,
                tile_k = (shape.chunks or 1) * device.tile_k_step,
                warps = shape.warps, stages = stages,
                split_k = splits and 8 or 1, split_gain = splits and split_gain or 0,
            }
        end
    end
    return ranked
end
