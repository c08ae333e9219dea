-- Are these layers worth tuning? Holds the built-in choice against the fastest of its runners-up.
-- The default layers are of Qwen3, of DeepSeek-V3, and of Llama-3-70B on eight ranks. The model
-- that ranks configurations was fitted to none of them.
local weights = experiment.option("weights", "mxfp4")
local depth = experiment.option("depth", 12)
local batches = experiment.option("m", "3,24,100,700")
local shapes = experiment.option("shapes", "10240x5120,5120x8192,5120x25600,19456x2560,"
    .. "7168x16384,4096x7168,32768x512,1280x8192,8192x1024,7168x8192,8192x3584")

local function numbers_in(text)
    local numbers, start = {}, 1
    for i = 1, #text + 1 do
        if not tonumber(text:sub(i, i)) then
            numbers[#numbers + 1], start = tonumber(text:sub(start, i - 1)), i + 1
        end
    end
    return numbers
end

local trials, sizes = {}, numbers_in(shapes)
for i = 1, #sizes, 2 do
    local layer = gemm { weights = weights, n = sizes[i], k = sizes[i + 1] }
    for _, m in ipairs(numbers_in(batches)) do
        for rank, config in ipairs(experiment.rank(layer, m)) do
            if rank <= depth then
                trials[#trials + 1] = { problem = layer, m = m, config = config, rank = rank }
            end
        end
    end
end

-- A row for each first choice.
local rows = {}
for _, row in ipairs(experiment.run(trials)) do
    if row.rank == 1 then
        rows[#rows + 1], row.shape = row, row.n .. "x" .. row.k
        row.best_rank, row.over_best = "", ""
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
        mean = mean * (tonumber(row.over_best) or 0 / 0) ^ (1 / #rows)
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
