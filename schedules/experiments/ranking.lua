-- Are these layers worth tuning? Holds the built-in choice against the fastest of its runners-up.
-- The default layers are of Qwen3, of DeepSeek-V3, and of Llama-3-70B on eight ranks. The model
-- that ranks configurations was fitted to none of them.
local weights = experiment.option("weights", "mxfp4")
local depth = experiment.option("depth", 12)
local batches = experiment.option("m", "3,24,100,700")
local shapes = experiment.option("shapes", "10240x5120,5120x8192,5120x25600,19456x2560,"
    .. "7168x16384,4096x7168,32768x512,1280x8192,8192x1024,7168x8192,8192x3584")

local trials = {}
for n, k in shapes:gmatch("(%d+)x(%d+)") do
    local layer = gemm { weights = weights, n = tonumber(n), k = tonumber(k) }
    for digits in batches:gmatch("%d+") do
        local m = tonumber(digits)
        for rank, config in ipairs(experiment.rank(layer, m)) do
            if rank <= depth then
                trials[#trials + 1] =
                    { problem = layer, m = m, config = config, rank = rank, shape = n .. "x" .. k }
            end
        end
    end
end

-- A row for each first choice.
local rows = {}
for _, row in ipairs(experiment.run(trials)) do
    if row.rank == 1 then
        rows[#rows + 1] = row
    end
    local first = rows[#rows]
    if first.us and row.us and row.us <= (first.best_us or row.us) then
        first.best_us, first.best_rank, first.over_best = row.us, row.rank, first.us / row.us
    end
end

local about = "Its time over the best is what tuning can gain."
if experiment.device.can_time then
    local mean = 1
    for _, row in ipairs(rows) do
        mean = mean * (row.over_best or 0 / 0) ^ (1 / #rows)
    end
    about = ("%s The geometric mean is %.3f."):format(about, mean)
end

return {
    title = "The built-in choice for " .. weights,
    about = about,
    rows = rows,
    columns = {
        "shape", "m", "loop", "tile_m", "tile_n", "warps", "split_k", "status", "registers", "us",
        "best_rank", "over_best",
    },
    heat_map = {
        x = "m", y = "shape", value = experiment.device.can_time and "over_best" or "registers",
    },
    roofline = { series = "m" },
}
