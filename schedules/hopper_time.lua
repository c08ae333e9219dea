-- A model of a kernel's time on Hopper, in microseconds. It is good enough to rank configurations.
-- The constants are a least-squares fit to sweeps, by bench/fit_time_model.lua. Three were set
-- by hand afterwards: branch, search and halving.
local ceil_div = require("sizes").ceil_div

local M = {}

local SPECIALIZED = {
    start = 0.977,
    memory_rate = 3.37e6, -- bytes; rates are asymptotes, since `blend` keeps part of the rest
    l2_rate = 1.48e7,
    fill_rate = 4.72e4, -- of the weights that one unit asks for before its first x
    starving = 4.32e3, -- memory's time doubles if a unit has only so many bytes on their way
    trip = 0.282, -- of a stage's copies
    multiply = 0.0011, -- a chunk of a panel, for each token
    decode = 0.0489, -- 64 k of a panel,
    decode_byte = 0.000343, -- and each byte that a row has of the chunk
    branch = 0.007, -- and the choice of its height
    latency = 0.0149, -- a warp's chunk of one strip, when nothing hides it,
    latency_byte = 0.000913, -- and for each byte
    search = 0.022, -- and for the branches that find a lower height
    halving = 0.03, -- a step's only chunk, which then takes two waits
    step = 0.0963,
    step_warp = 0.000273,
    tile = 0.0381,
    store = 5.49e-5, -- for each sum
    reduce = 0.186, -- a further k-slice's partial sums,
    reduce_token = 0.000206, -- and for each token
    join = 0.0732, -- a cluster's sums,
    join_sum = 6.66e-5, -- and for each of them
    share = 1.64, -- a tile among blocks, through the workspace,
    ragged = 0.553, -- more if a block's run spans two tiles,
    share_sum = 9.7e-5, -- and for each sum that is written
    share_read = 2.41e-5, -- and read
    drift = 1.06, -- blocks at different k do not ask L2 for the same lines at once,
    far_drift = 1.4, -- and fetch x again from memory if a wave has more of it
    l2_bytes = 2.5e7, -- than this
    unit_blend = 2.81,
    stall_blend = 1.68,
    memory_blend = 5.82,
}

local DIRECT = {
    start = 0.504,
    memory_rate = 3.69e6,
    l2_rate = 3.21e8,
    multiply = 0.000204, -- a chunk of a strip, for each token
    decode_byte = 0.000156,
    copy = 0.000262, -- a token's chunk of x
    lone = 14.9, -- one warp's time for a chunk, over its share of the unit's
    latency = 0.185, -- of a round of loads
    crowd = 0.581, -- the share of its spare room that the fullest unit fills, as blocks come and go
    wave = 0.822,
    reduce = 1.76e-5, -- each sum of each warp
    memory_blend = 3.09,
}

-- These were measured apart, on dense products, since the fit is too coarse for them.
local SHARED_X = 0.985
local SCATTER = 0.01 -- of memory's time past one wave, for each further panel that a unit reads

local HIDING_HEIGHT = 256 -- at which half a unit's products outlast the wait for the other half

M.constants = { specialized = SPECIALIZED, direct = DIRECT }

-- The time of jobs that overlap, though not perfectly: a little more than the longest.
local function blend(power, first, second, third)
    return (first ^ power + second ^ power + (third or 0) ^ power) ^ (1 / power)
end

-- The stages of weights that are on their way at once.
local function lookahead_of(config)
    return (config.lookahead or 0) > 0 and config.lookahead or config.stages
end

-- What the model needs to know of a problem. A chunk is the k that fill 128 bytes of x.
function M.work(problem, device)
    local chunk_k = 1024 // problem.operand_bits
    local row_bytes = chunk_k * problem.weight_bits // 8 + chunk_k // math.min(problem.block, 32)
    local chunks = ceil_div(problem.k, chunk_k)
    return {
        n = problem.n, units = device.compute_units, weight_bits = problem.weight_bits,
        chunk_k = chunk_k, chunks = chunks, row_bytes = row_bytes,
        weight_bytes = problem.n * chunks * row_bytes,
        decoder_bytes = problem.decoder_bytes,
        scatter = problem.op == "gemm" and SCATTER or 0,
    }
end

-- The clusters that run at once. Each lies within one GPC, so fours leave up to an eighth idle.
function M.resident_clusters(work, config)
    local cluster_blocks = config.cluster_k * config.cluster_n
    local units = cluster_blocks > 2 and work.units * 7 // 8 or work.units
    return math.max(units * config.occupancy // cluster_blocks, 1)
end

-- How the kernel cuts M (templates/common/placement.c): the count of tiles down it, and the height
-- of their products.
local function cut_m(work, config, m)
    local fewest, least = ceil_div(m, config.tile_m), config.min_tile_m or 0
    if least == 0 then
        return fewest, config.tile_m
    end
    local down = fewest
    if config.blocks > 0 or config.cluster_k > 1 then
        local across = ceil_div(work.n, config.tile_n * config.cluster_n)
        local clusters = M.resident_clusters(work, config)
        local room = ceil_div(fewest * across, clusters) * clusters
        down = math.min(room // across, ceil_div(m, least))
        down = (config.split_k == 1 or (room - down * across) * 8 < clusters) and down or fewest
    end
    return down, M.height_for(config, ceil_div(m, down))
end

function M.height_for(config, tokens)
    local least = (config.min_tile_m or 0) > 0 and config.min_tile_m or config.tile_m
    if tokens <= least then
        return least
    end
    return least + ceil_div(tokens - least, config.m_step) * config.m_step
end

-- The work in a compute unit during a wave, beside what the wave's `tiles`, of `all_tiles`, must
-- get from memory and from L2. TMA loads all of tile_m, however low the product.
local function with_traffic(c, work, config, tiles, all_tiles, computing, waste)
    local tile_bytes = work.chunks * (config.tile_m * 128 + config.tile_n * work.row_bytes)
    return blend(c.memory_blend, computing, tiles * tile_bytes / c.l2_rate,
        (1 + waste) * tiles / all_tiles * work.weight_bytes / c.memory_rate)
end

local function direct_wave_time(work, config, tiles, all_tiles)
    local c = DIRECT
    local busy = ceil_div(tiles, work.units)
    busy = busy + c.crowd * (config.occupancy - busy)
    local strip = c.decode_byte * work.row_bytes + c.multiply * config.tile_m
    local chunk = config.tile_n / 16 * strip + c.copy * config.tile_m
    local computing = busy * work.chunks * chunk
        + ceil_div(work.chunks, config.warps) * (c.latency / config.stages + c.lone * chunk)
    return with_traffic(c, work, config, tiles, all_tiles, computing, 0)
        + c.wave + busy * c.reduce * config.warps * config.tile_m * config.tile_n
end

local function direct_time(work, config, m)
    local tiles = ceil_div(m, config.tile_m) * ceil_div(work.n, config.tile_n)
    local blocks = work.units * config.occupancy
    local waves, left = tiles // blocks, tiles % blocks
    return DIRECT.start + waves * direct_wave_time(work, config, blocks, tiles)
        + (left > 0 and direct_wave_time(work, config, left, tiles) or 0)
end

-- One step along K, while `busy` blocks share a compute unit. Products and other instructions
-- overlap only in part, a warp may have to wait for its own, and the copies make a round trip.
local function step_time(work, config, height, busy)
    local c = SPECIALIZED
    local chunks = config.tile_k // work.chunk_k
    local panels = chunks * config.tile_n / 64
    local multiplying = panels * height * c.multiply
    local decoding = panels * (c.decode * work.chunk_k / 64 + c.decode_byte * work.row_bytes)
        + config.warps * c.step_warp + ((config.min_tile_m or 0) > 0 and panels * c.branch or 0)
    local turns = panels * 4 / config.warps
    local searching = height < config.tile_m and c.search or 0
    local waiting = c.step + turns * (c.latency + c.latency_byte * work.row_bytes + searching)
        + (turns == 1 and height < HIDING_HEIGHT and c.halving or 0)
    return blend(c.stall_blend, busy * blend(c.unit_blend, multiplying, decoding), waiting,
        c.trip / math.min(lookahead_of(config), config.stages - 1))
end

local function sharing_time(config, ragged, ways, busy)
    local c = SPECIALIZED
    local sums = config.tile_m * config.tile_n * busy
    return c.share + ragged * c.ragged + sums * ((1 + ragged) * c.share_sum + ways * c.share_read)
end

-- Blocks at different k lose more if a wave's x does not fit in L2.
local function drift_of(work, config, m)
    local wave_x_bytes = math.min(m, 8 * config.tile_m) * work.chunks * 128
    return wave_x_bytes > SPECIALIZED.l2_bytes and SPECIALIZED.far_drift or SPECIALIZED.drift
end

-- The k that splitting a tile must spare a block, to pay for the fixup and for the drift.
function M.split_gain(work, config, m)
    local steps = sharing_time(config, 0, 2, 1) / step_time(work, config, config.tile_m, 1)
    local drifting = work.chunks * work.chunk_k * (1 - 1 / drift_of(work, config, m))
    return math.floor(steps + drifting / config.tile_k) * config.tile_k
end

-- What it takes to bring a tile's sums together in one warp for each strip, and to store them.
local function finishing_time(config, height)
    local c = SPECIALIZED
    local sums = config.tile_m * config.tile_n
    local more_slices = math.max(config.warps * 16 // config.tile_n - 1, 0)
    return c.tile + c.store * height * config.tile_n
        + more_slices * (c.reduce + c.reduce_token * config.tile_m)
        + (config.cluster_k > 1 and c.join + c.join_sum * sums or 0)
end

-- A last wave of `tiles`, whose steps may be shared. Returns the time of the steps, and of sharing.
local function last_wave_times(work, config, m, height, tiles, steps)
    local blocks = work.units * config.occupancy
    local run = math.max(ceil_div(tiles * steps, blocks), ceil_div(steps, config.split_k))
    run = (steps - run) * config.tile_k > (config.split_gain or 0) and run or steps
    local busy = ceil_div(ceil_div(tiles * steps, run), work.units)
    local ragged = steps % run > 0 and 1 or 0
    return run * step_time(work, config, height, busy) * drift_of(work, config, m) ^ ragged,
        run < steps and sharing_time(config, ragged, ceil_div(steps, run) + ragged, busy) or 0
end

-- Follows the tile scheduler: whole waves, and then a last one. Each block of a cluster that
-- divides K counts as a short tile.
local function specialized_time(work, config, m)
    local c = SPECIALIZED
    local blocks = work.units * config.occupancy
    local chunks = config.tile_k // work.chunk_k
    local steps = ceil_div(ceil_div(work.chunks, chunks), config.cluster_k)
    local down, height = cut_m(work, config, m)
    local all_tiles = down * ceil_div(work.n, config.tile_n)
    local tiles = all_tiles * config.cluster_k
    local waves, left = tiles // blocks, tiles % blocks
    local bytes_ahead = config.occupancy * math.min(lookahead_of(config), steps) * chunks
        * config.tile_n * work.row_bytes
    local panels = tiles > blocks and config.occupancy * config.tile_n / 64 or 1
    local waste = c.starving / bytes_ahead + work.scatter * (panels - 1)

    local filling, time = bytes_ahead / c.fill_rate, 0
    local function add_waves(count, computing)
        time = time + with_traffic(c, work, config, count / config.cluster_k, all_tiles,
            filling + computing, waste)
        filling = 0
    end
    if waves > 0 then
        add_waves(waves * blocks, waves * steps * step_time(work, config, height, config.occupancy))
    end
    if left > 0 then
        local computing, sharing = last_wave_times(work, config, m, height, left, steps)
        add_waves(left, computing)
        time = time + sharing
    end
    return c.start + ceil_div(tiles, blocks) * finishing_time(config, height)
        + time * (config.cluster_n > 1 and SHARED_X or 1)
end

function M.time(work, config, m)
    return (config.loop == "direct" and direct_time or specialized_time)(work, config, m)
end

return M
