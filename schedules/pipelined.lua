-- The built-in schedule for GPUs without warpgroup products. It follows from counting registers,
-- shared memory and blocks, and has not been tuned on any of them.
local sizes = require("sizes")

local ceil_div = sizes.ceil_div

-- A warp takes 32 rows of a tall tile, or reading x would take longer than multiplying by it.
local function shapes(problem, device)
    local found = {}
    local rows = ceil_div(problem.rows, problem.groups)
    local tiles = ceil_div(rows, 128) * ceil_div(problem.n, 256) * problem.groups
    local tile_m = sizes.height_for(rows, 64, device.tile_m_step)
    if rows > 64 and tiles >= 2 * device.compute_units then
        -- Its accumulators leave no registers for a persistent loop over tiles.
        local tall = sizes.height_for(rows, 128, device.tile_m_step)
        found[1] = { tile_m = tall, tile_n = 256, warps = 8, occupancy = 1, blocks = 0 }
    elseif tile_m <= 32 then
        local warps = 128 // device.tile_n_step
        found[1] = { tile_m = tile_m, tile_n = 128, chunks = 2, warps = warps, occupancy = 2 }
    end
    found[#found + 1] = { tile_m = tile_m, tile_n = 128, warps = 4, occupancy = 2 }
    found[#found + 1] = { tile_m = tile_m, tile_n = 128, warps = 4, occupancy = 1 }
    return found
end

-- So few pairs seldom share an expert, and sorting them would only cost two more kernels. The
-- second product gives each of a token's experts its own warps.
local function unsorted(problem, device)
    if problem.op ~= "moe" or problem.m > 4 or 4 * problem.rows > problem.groups then
        return nil
    end
    local crews = problem.activation == "none" and problem.top_k or 1
    return {
        loop = "direct", sort = 0, blocks = 0, tile_m = device.tile_m_step, tile_n = 32,
        warps = crews * ceil_div(8, crews), stages = 2,
    }
end

-- Gathering spares a layer the kernel that copies its tokens. Warp copies find their rows once for
-- a tile, but threads at every step, which only a short tile can afford.
local function gathers(problem, device)
    return problem.op == "moe" and (device.has_warp_copies or problem.rows <= problem.groups)
end

-- The largest tile, wherever there are enough of them to fill the device.
local function add_interleaved(ranked, problem, device)
    local rows = ceil_div(problem.rows, problem.groups)
    local tile_m = ceil_div(sizes.height_for(rows, 256, 64), 64) * 64
    local tiles = ceil_div(rows, tile_m) * ceil_div(problem.n, 256) * problem.groups
    if device.multiplies_codes and rows > 128 and tiles >= device.compute_units then
        for stages = 4, 2, -1 do
            ranked[#ranked + 1] = {
                loop = "interleaved", tile_m = tile_m, tile_n = 256, tile_k = device.tile_k_step,
                warps = 4, stages = stages, blocks = 0,
            }
        end
    end
end

return function(problem, device)
    local ranked = { unsorted(problem, device) }
    add_interleaved(ranked, problem, device)
    local is_small = problem.op == "gemm" and problem.m <= 16 and problem.n * problem.k <= 1 << 24
    if is_small and device.has_async_copies then
        ranked[1] = {
            loop = "direct", tile_m = problem.m, tile_n = 32, warps = 8, stages = 2, blocks = 2,
        }
    end
    for _, shape in ipairs(shapes(problem, device)) do
        local blocks = shape.blocks or shape.occupancy
        local splits = blocks > 0 and not problem.batch_invariant
        -- Copies that pass through registers look one step ahead, however long the ring.
        for stages = (device.has_async_copies or device.has_warp_copies) and 4 or 2, 2, -1 do
            ranked[#ranked + 1] = {
                loop = "pipelined", tile_m = shape.tile_m, tile_n = shape.tile_n,
                tile_k = (shape.chunks or 1) * device.tile_k_step,
                warps = shape.warps, stages = stages,
                loader = gathers(problem, device) and "threads" or "auto",
                occupancy = shape.occupancy, blocks = blocks,
                split_k = splits and 8 or 1, split_gain = splits and 8 * shape.tile_m or 0,
            }
        end
    end
    return ranked
end
