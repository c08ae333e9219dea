-- A model of a kernel's time on Hopper, in microseconds. It is good enough to rank configurations.
-- The constants are a least-squares fit to sweeps on an H100 (docs/performance.md).
local M = {}

local SPECIALIZED = {
    start = 1.49,
    memory_rate = 3.39e6, -- bytes; rates are asymptotes, since `blend` keeps part of the rest
    l2_rate = 1.58e7,
    fill_rate = 1.55e5, -- of one unit's rings, at the start
    multiply = 0.00109, -- a chunk of a panel, for each token
    decode = 0.0403, -- 64 k of a panel,
    decode_byte = 0.000597, -- and each byte that a row has of the chunk
    latency = 0.0277, -- a warp's chunk of one strip, when nothing hides it
    step = 0.121,
    tile = 0.0342,
    store = 3.38e-5, -- for each sum
    unite = 0.105, -- a further team's sums,
    unite_token = 0.00269, -- and for each token
    share = 1.68, -- a tile among blocks,
    ragged = 0.878, -- more if a block's run meets two tiles,
    share_sum = 2.39e-5, -- and for each sum that is written
    share_read = 4.94e-5, -- and read
    drift = 1.05, -- blocks at different k do not ask L2 for the same lines at once,
    far_drift = 2.2, -- and fetch x again from memory if a wave has more of it
    l2_bytes = 2.5e7, -- than this
    unit_blend = 1.99,
    memory_blend = 3.84,
}

local DIRECT = {
    start = 1.17,
    memory_rate = 3.49e6,
    l2_rate = 2.33e7,
    multiply = 0.000378, -- a chunk of a strip, for each token
    decode_byte = 4.7e-5,
    copy = 0.000103, -- a token's chunk of x
    lone = 13.5, -- one warp's time for a chunk, over its share of the unit's
    latency = 0.503, -- of a round of loads
    wave = 0.667,
    unite = 3.63e-5, -- each sum of each warp
    memory_blend = 2.18,
}

local function ceil_div(a, b)
    return (a + b - 1) // b
end

-- The time of jobs that overlap, though not perfectly: a little more than the longest.
local function blend(power, ...)
    local sum = 0
    for _, time in ipairs({ ... }) do
        sum = sum + time ^ power
    end
    return sum ^ (1 / power)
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
    }
end

local function count_tiles(work, config, m)
    return ceil_div(m, config.tile_m) * ceil_div(work.n, config.tile_n)
end

-- All the work in a compute unit, beside all that must come from memory and from L2.
local function with_traffic(c, work, config, tiles, computing)
    local tile_bytes = work.chunks * (config.tile_m * 128 + config.tile_n * work.row_bytes)
    return blend(c.memory_blend, computing, work.weight_bytes / c.memory_rate,
        tiles * tile_bytes / c.l2_rate)
end

local function direct_time(work, config, m)
    local c = DIRECT
    local tiles = count_tiles(work, config, m)
    local unit_tiles = ceil_div(tiles, work.units)
    local strip = c.decode_byte * work.row_bytes + c.multiply * config.tile_m
    local chunk = config.tile_n / 16 * strip + c.copy * config.tile_m
    local turns = math.max(unit_tiles / config.occupancy, 1) * ceil_div(work.chunks, config.warps)
    local computing = unit_tiles * work.chunks * chunk
        + turns * (c.latency / config.stages + c.lone * chunk)
    local finishing = (ceil_div(unit_tiles, config.occupancy) - 1) * c.wave
        + unit_tiles * c.unite * config.warps * config.tile_m * config.tile_n
    return c.start + finishing + with_traffic(c, work, config, tiles, computing)
end

-- One step along K, while `busy` blocks share a compute unit.
local function step_time(work, config, busy)
    local c = SPECIALIZED
    local chunks = config.tile_k // work.chunk_k
    local panels = chunks * busy * config.tile_n / 64
    return blend(c.unit_blend, panels * config.tile_m * c.multiply,
        panels * (c.decode * work.chunk_k / 64 + c.decode_byte * work.row_bytes),
        chunks * config.tile_n / 16 / config.warps * c.latency + c.step)
end

local function sharing_time(config, ragged, ways, busy)
    local c = SPECIALIZED
    local sums = config.tile_m * config.tile_n * busy
    return c.share + ragged * c.ragged + sums * ((1 + ragged) * c.share_sum + ways * c.share_read)
end

-- The k that sharing a tile must spare a block, to pay for itself.
function M.split_gain(work, config)
    local steps = sharing_time(config, 0, 2, 1) / step_time(work, config, 1)
    return math.floor(steps) * config.tile_k
end

-- Follows the walker: whole waves, and then a last one whose tiles may be shared.
local function specialized_time(work, config, m)
    local c = SPECIALIZED
    local blocks = work.units * config.blocks
    local chunks = config.tile_k // work.chunk_k
    local steps = ceil_div(work.chunks, chunks)
    local tiles = count_tiles(work, config, m)
    local waves, left = tiles // blocks, tiles % blocks
    local ring_chunks = config.blocks * math.min(config.stages * chunks, work.chunks)
    local computing = ring_chunks * config.tile_n * work.row_bytes / c.fill_rate
        + waves * steps * step_time(work, config, config.blocks)
    local more_teams = math.max(config.warps * 16 // config.tile_n - 1, 0)
    local finishing = ceil_div(tiles, blocks) * (c.tile + c.store * config.tile_m * config.tile_n
        + more_teams * (c.unite + c.unite_token * config.tile_m))
    if left > 0 then
        local run = math.max(ceil_div(left * steps, blocks), ceil_div(steps, config.split_k))
        run = (steps - run) * config.tile_k > (config.split_gain or 0) and run or steps
        local busy = ceil_div(ceil_div(left * steps, run), work.units)
        local ragged = steps % run > 0 and 1 or 0
        local wave_x_bytes = math.min(m, 8 * config.tile_m) * work.chunks * 128
        local drift = wave_x_bytes > c.l2_bytes and c.far_drift or c.drift
        computing = computing + run * step_time(work, config, busy) * drift ^ ragged
        if run < steps then
            local ways = ceil_div(steps, run) + ragged
            finishing = finishing + sharing_time(config, ragged, ways, busy)
        end
    end
    return c.start + finishing + with_traffic(c, work, config, tiles, computing)
end

function M.time(work, config, m)
    return (config.loop == "direct" and direct_time or specialized_time)(work, config, m)
end

return M
