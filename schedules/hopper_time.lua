-- A model of a kernel's time on Hopper, in microseconds. It is good enough to rank configurations.
-- The constants are a least-squares fit to sweeps on an H100 (docs/performance.md).
local M = {}

local SPECIALIZED = {
    start = 0.365,
    memory_rate = 4.97e6, -- bytes; an asymptote, since `blend` keeps part of the other terms
    l2_rate = 1.48e5, -- bytes into one compute unit
    multiply = 0.00116, -- a chunk of a panel, for each token
    decode = 0.0714, -- a chunk of a panel
    latency = 0.127, -- a warp's chunk of one strip, when nothing hides it
    step = 0.0673,
    tile = 0.385,
    store = 6.5e-5, -- for each sum
    unite = 0.3, -- the sums of a block's teams
    share = 3.62, -- a tile among blocks,
    share_sum = 5.96e-6, -- and for each sum that is written
    share_read = 4.24e-5, -- and read
    drift = 1.08, -- blocks at different k do not ask L2 for the same lines at once,
    far_drift = 2.2, -- and fetch x again from memory if a wave has more of it
    l2_bytes = 2.5e7, -- than this
    unit_blend = 3.96,
    memory_blend = 2.15,
}

local DIRECT = {
    start = 1.13,
    memory_rate = 3.4e6,
    l2_rate = 3.51e5,
    multiply = 0.00337,
    decode = 0.0154,
    latency = 1.67, -- of a round of loads
    wave = 0.62,
    unit_blend = 3.96,
    memory_blend = 2.83,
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

local function chunk_traffic(work, config, m)
    return math.min(config.tile_m, m) * 128 + config.tile_n * work.row_bytes
end

local function direct_time(work, config, m)
    local c = DIRECT
    local unit_tiles = ceil_div(count_tiles(work, config, m), work.units)
    local waves = ceil_div(unit_tiles, config.occupancy)
    local issue = config.tile_n / 64 * (c.decode + c.multiply * config.tile_m)
    local chunk = blend(c.unit_blend, issue, chunk_traffic(work, config, m) / c.l2_rate)
    local rounds = waves * ceil_div(work.chunks, config.warps) / config.stages
    return c.start + waves * c.wave + blend(c.memory_blend, unit_tiles * work.chunks * chunk,
        rounds * c.latency, work.weight_bytes / c.memory_rate)
end

-- One step along K, while `busy` blocks share a compute unit.
local function step_time(work, config, m, busy)
    local c = SPECIALIZED
    local chunks = config.tile_k // work.chunk_k
    local panels = busy * config.tile_n / 64
    return chunks * blend(c.unit_blend, panels * config.tile_m * c.multiply,
        panels * c.decode * work.chunk_k / 64,
        config.tile_n / 16 / config.warps * c.latency + c.step / chunks,
        busy * chunk_traffic(work, config, m) / c.l2_rate)
end

local function sharing_time(config, writes, ways, busy)
    local c = SPECIALIZED
    local sums = config.tile_m * config.tile_n
    return c.share + sums * busy * (writes * c.share_sum + ways * c.share_read)
end

-- The k that sharing a tile must spare a block, to pay for itself.
function M.split_gain(work, config)
    local steps = sharing_time(config, 1, 2, 1) / step_time(work, config, config.tile_m, 1)
    return math.floor(steps) * config.tile_k
end

-- Follows the walker: whole waves, and then a last one whose tiles may be shared.
local function specialized_time(work, config, m)
    local c = SPECIALIZED
    local blocks = work.units * config.blocks
    local steps = ceil_div(work.chunks, config.tile_k // work.chunk_k)
    local tiles = count_tiles(work, config, m)
    local waves, left = tiles // blocks, tiles % blocks
    local computing = waves * steps * step_time(work, config, m, config.blocks)
    local finishing = ceil_div(tiles, blocks) * (c.tile + c.store * config.tile_m * config.tile_n
        + (config.warps * 16 > config.tile_n and c.unite or 0))
    if left > 0 then
        local run = math.max(ceil_div(left * steps, blocks), ceil_div(steps, config.split_k))
        run = (steps - run) * config.tile_k > (config.split_gain or 0) and run or steps
        local busy = ceil_div(ceil_div(left * steps, run), work.units)
        local ragged = steps % run > 0 and 1 or 0
        local wave_x_bytes = math.min(m, 8 * config.tile_m) * work.chunks * 128
        local drift = wave_x_bytes > c.l2_bytes and c.far_drift or c.drift
        computing = computing + run * step_time(work, config, m, busy) * drift ^ ragged
        if run < steps then
            local ways = ceil_div(steps, run) + ragged
            finishing = finishing + sharing_time(config, 1 + ragged, ways, busy)
        end
    end
    return c.start + finishing + blend(c.memory_blend, computing, work.weight_bytes / c.memory_rate)
end

function M.time(work, config, m)
    return (config.loop == "direct" and direct_time or specialized_time)(work, config, m)
end

return M
