-- A model of the time that routed experts take in the specialized loop, in microseconds. The
-- constants are a least-squares fit to the times of single kernels on an H200.
local ceil_div = require("sizes").ceil_div
local height_for = require("hopper_time").height_for

local C = {
    memory_rate = 1e7, -- bytes; an asymptote, since `blend` keeps much of the rest
    activations = 1.22, -- what a byte of them costs beside one of the weights
    blend = 1.42,
    fill = 0.00096, -- for each row of each chunk in the first step
    decode = 0.00115, -- each byte that a panel's row has of a chunk,
    narrowing = 1.45, -- and so many times that on the FP8 path
    multiply = 0.000844, -- a chunk of a panel, for each token
    latency = 0.04, -- a chunk of a panel, which the unit's warps share; raised by hand,
    narrow_latency = 0.12, -- and on the FP8 path, with its longer decoder; set by hand
    load = 0.000341, -- a token's chunk of x
    step = 0.0608,
    tile = 0.114,
    store = 0.000165, -- each accumulator, which the unit's warps share,
    global_scale = 1.6, -- and so many times that with NVFP4,
    few_warps = 1.3, -- and again if at most eight warps store directly; set by hand
    hiding = 0.613, -- the power of the resident blocks by which steps and tiles cost less
    tail = 0.111, -- of a tile, for each further resident block
    fixup = 1.39,
    fixup_sum = 7.46e-5,
}

-- Shares of the experts, and their rows over the mean. Real routers are rarely even.
local EVEN = { { 1, 1 } }
local UNEVEN = { { 0.04, 8 }, { 0.21, 1.7 }, { 0.75, 0.43 } }

-- Adds a Poisson distribution to `counts`: pairs of rows and of the experts that have so many.
local function add_counts(counts, experts, mean)
    local spread = math.sqrt(mean)
    local stride = math.max(math.floor(spread / 3), 1)
    local chance = math.exp(-mean)
    for rows = mean < 20 and 1 or math.ceil(mean - 4 * spread), mean + 4 * spread + 3, stride do
        chance = mean < 20 and chance * mean / rows
            or stride * math.exp(-(rows - mean) ^ 2 / (2 * mean)) / math.sqrt(2 * math.pi * mean)
        counts[#counts + 1] = { rows, experts * chance }
    end
end

-- The tiles of x: how many, give or take how many, and how high on average.
local function expect_tiles(problem, routing, config)
    local tiles, squares, heights = 0, 0, 0
    for _, count in ipairs(routing.counts) do
        local rows, experts = count[1], count[2]
        local each = ceil_div(rows, config.tile_m)
        tiles, squares = tiles + experts * each, squares + experts * each * each
        heights = heights + experts * each * height_for(config, ceil_div(rows, each))
    end
    local varies = routing.is_even and routing.rows > problem.groups / 4
    local variance = varies and math.max(squares - tiles * tiles / problem.groups, 0) or 0
    return { count = tiles, deviation = math.sqrt(variance), height = heights / tiles }
end

local function routing_of(problem, work, m, classes)
    local rows = problem.rows // problem.m * m
    local routing = { rows = rows, counts = {}, tiles = {}, is_even = classes == EVEN }
    local used = 0
    for _, class in ipairs(classes) do
        local experts, mean = problem.groups * class[1], rows / problem.groups * class[2]
        add_counts(routing.counts, experts, mean)
        used = used + experts * (1 - math.exp(-mean))
    end
    local row_bytes = work.gathers and problem.n or 2 * (problem.n + problem.k)
    routing.memory = (used * work.weight_bytes + C.activations * rows * row_bytes) / C.memory_rate
    return routing
end

local function tile_time(problem, work, config, height)
    local chunks = config.tile_k // work.chunk_k
    local steps = ceil_div(work.chunks, chunks)
    local warps = config.warps * config.blocks
    local narrows = problem.operand_bits == 8
    local decode = C.decode * work.row_bytes * (narrows and C.narrowing or 1)
    local latency = narrows and C.narrow_latency or C.latency
    local loaded = work.gathers and height or (height + config.tile_m) / 2 -- TMA has one box
    local chunk = config.tile_n / 64 * (decode + C.multiply * height + latency / warps)
        + C.load * loaded
    local store = C.store * (problem.weights == "nvfp4" and C.global_scale or 1) / warps
    store = store * (config.store == "direct" and warps <= 8 and C.few_warps or 1)
    local rest = steps * C.step + C.tile + store * height * config.tile_n
    return steps * chunks * chunk + rest / config.blocks ^ C.hiding
end

local function blend(first, second)
    return (first ^ C.blend + second ^ C.blend) ^ (1 / C.blend)
end

-- Whole waves, and then a last one, which stream-K may share out.
local function waves_time(work, config, tiles, each, memory)
    local waves = tiles // work.units
    local left = tiles / work.units - waves
    local splits = config.split_k > 1 and left > 0 and left < 0.8
    local last = (splits and math.max(left, 1 / config.split_k) or math.ceil(left))
        + C.tail * (config.blocks - 1)
    local wave_memory = memory * work.units / tiles
    return waves * blend(wave_memory, each) + blend(wave_memory * left, last * each)
        + (splits and C.fixup + C.fixup_sum * config.tile_m * config.tile_n or 0)
end

local function time_under(problem, work, routing, config)
    local x = routing.tiles[config.tile_m] or expect_tiles(problem, routing, config)
    routing.tiles[config.tile_m] = x
    local each, time = tile_time(problem, work, config, x.height), 0
    for luck = -1, 1 do
        local down = math.max(math.floor(x.count + luck * x.deviation + 0.5), 1)
        local tiles = down * ceil_div(problem.n, config.tile_n)
        time = time + waves_time(work, config, tiles, each, routing.memory) / 3
    end
    return time + C.fill * config.tile_n * config.blocks * config.tile_k / work.chunk_k
end

-- Gives a function that ranks configurations for the whole bucket, under both kinds of routing.
return function(problem, work)
    local at_end = routing_of(problem, work, problem.m, EVEN)
    local inside = routing_of(problem, work, (problem.min_m + problem.m) // 2, EVEN)
    local uneven = routing_of(problem, work, problem.m, UNEVEN)
    return function(config)
        return time_under(problem, work, at_end, config) ^ 2
            * time_under(problem, work, inside, config) * time_under(problem, work, uneven, config)
    end
end
