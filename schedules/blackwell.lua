-- The built-in schedule for Blackwell. It follows from counting registers, memories and blocks, and
-- has not been tuned.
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

-- The taller the tile, the less shared memory each product reads. Warps that need not finish
-- decode, and beside a low tile a longer step keeps more weights in flight.
local function tensor_shapes(problem, device, rows)
    -- Storing y element by element takes more registers.
    local is_tight = problem.unaligned and not device.multiplies_codes
    local tallest = fills_device(problem, device, rows, 256, 128) and not is_tight and 256 or 128
    local tile_m = sizes.height_for(rows, tallest, LOW_STEP)
    local shape = { loop = "tensor", tile_m = tile_m, tile_n = 128, warps = 8, fewest_stages = 2 }
    if not device.multiplies_codes and tile_m <= 128 then
        shape.warps = is_tight and tile_m > 64 and 8 or 4
        shape.chunks = tile_m <= 64 and problem.k > 1024 and 2 or 1
    end
    return { shape }
end

-- With few tokens, a longer step makes for fewer and larger copies.
local function streamed_shapes(problem, device, rows)
    local found = {}
    local tile_m = sizes.height_for(rows, 128, LOW_STEP)
    local all_chunks = ceil_div(problem.k, device.tile_k_step)
    local function add(tile_n, warps, chunks)
        -- Only decoded weights can end in a partial step, which costs as much as a whole one.
        local may_overhang = all_chunks > 8 * chunks and not device.multiplies_codes
        if all_chunks % chunks == 0 or may_overhang then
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

-- Gathering spares a MoE layer the kernel that copies its tokens, unless that must pack them.
local function gathers(problem, device)
    return problem.op == "moe" and problem.activation ~= "none" and not device.multiplies_codes
end

-- Beside a decoder they are short in the widest tiles, and where each role reads a list of tiles.
local function has_registers_to_split(problem, device, shape)
    local is_listed = problem.op ~= "gemm" and problem.op ~= "bmm"
    return device.multiplies_codes
        or shape.tile_n <= 128 and not (shape.loop == "tensor" and is_listed)
end

local function add_configs(ranked, problem, device, shapes)
    for _, shape in ipairs(shapes(problem, device, rows_of_group(problem))) do
        -- Sharing a tile spares less than its K. Where that cannot pay, the code for it is left
        -- out, since its registers would make the largest tiles spill.
        local split_gain = 32 * shape.tile_m
        local splits = not problem.batch_invariant and problem.k > split_gain
            and has_registers_to_split(problem, device, shape)
        for stages = MOST_STAGES, shape.fewest_stages, -1 do
            ranked[#ranked + 1] = {
                loop = shape.loop, tile_m = shape.tile_m, tile_n = shape.tile_n,
                tile_k = (shape.chunks or 1) * device.tile_k_step,
                warps = shape.warps, stages = stages,
                loader = gathers(problem, device) and "threads" or "auto",
                split_k = splits and 8 or 1, split_gain = splits and split_gain or 0,
            }
        end
    end
end

local function add_portable(ranked, problem, device, loop)
    for _, config in ipairs(require("pipelined")(problem, device)) do
        ranked[#ranked + 1] = config.loop == loop and config or nil
    end
end

return function(problem, device)
    local ranked = {}
    if device.multiplies_codes then
        add_configs(ranked, problem, device,
            device.has_tensor_memory and tensor_shapes or streamed_shapes)
        return ranked
    end
    add_portable(ranked, problem, device, "direct")
    -- With few tokens most instructions decode, and tcgen05 would spare none of those.
    if device.has_tensor_memory and rows_of_group(problem) > 32 and not problem.batch_invariant then
        add_configs(ranked, problem, device, tensor_shapes)
    end
    add_configs(ranked, problem, device, streamed_shapes)
    add_portable(ranked, problem, device, "pipelined")
    return ranked
end
