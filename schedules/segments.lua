-- A product with segments of K: the dense product's configurations, bent to the rules for segments.
local ceil_div = require("sizes").ceil_div

local STEP = 128 -- MXJIT_SEGMENT_STEP
local SHORT_K = 2048
local MOST_STAGES = 16

local function with(original, changes)
    local copy = {}
    for _, fields in ipairs({ original, changes }) do
        for name, value in pairs(fields) do
            copy[name] = value
        end
    end
    return copy
end

-- Shorter steps leave room for more of them.
local function deepen(config, usual)
    if config.loop == "specialized" then
        config.stages = math.min(usual.stages * usual.tile_k // config.tile_k, MOST_STAGES)
        while config.stages > usual.stages and not mxjit.check(config) do
            config.stages = config.stages - 1
        end
    end
    return config
end

return function(problem, device, dense_schedule)
    -- As many tiles as there will be, and as long, if even segments lay side by side.
    local steps = ceil_div(problem.k // STEP, problem.segments)
    local dense = with(problem, { n = problem.n * problem.segments, k = steps * STEP })
    local is_short = problem.k <= SHORT_K * problem.segments
    local ranked = {}
    for _, usual in ipairs(dense_schedule(dense, device)) do
        if usual.loop ~= "direct" then
            local config = with(usual, {
                tile_k = math.min(usual.tile_k, STEP), split_k = 1, split_gain = 0, cluster_k = 1,
            })
            -- Short sums leave the stores a large share of the time.
            if is_short and usual.loop == "specialized" then
                ranked[#ranked + 1] = deepen(with(config, { store = "staged" }), usual)
            end
            ranked[#ranked + 1] = deepen(config, usual)
        end
    end
    return ranked
end
