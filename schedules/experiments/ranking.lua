-- Is this layer worth tuning? Holds the built-in schedule's ranking against the clock.
local depth = experiment.option("depth", 6)
local layer = gemm {
    weights = experiment.option("weights", "mxfp4"),
    n = experiment.option("n", 5120),
    k = experiment.option("k", 5120),
}

local trials = {}
for _, m in ipairs({ 8, 32, 128, 512, 2048 }) do
    for rank, config in ipairs(experiment.rank(layer, m)) do
        if rank <= depth then
            trials[#trials + 1] = { problem = layer, m = m, config = config, rank = rank }
        end
    end
end

local rows, best = experiment.run(trials), {}
for _, row in ipairs(rows) do
    best[row.m] = math.min(best[row.m] or math.huge, row.us or math.huge)
end
for _, row in ipairs(rows) do
    row.over_best = row.us and row.us / best[row.m] or ""
end

return {
    title = ("The ranking for %s, N=%d K=%d"):format(layer.weights, layer.n, layer.k),
    about = "Rank 1 is what an untuned plan runs. Its time over the best is what tuning can gain.",
    rows = rows,
    columns = {
        "m", "rank", "loop", "tile_m", "tile_n", "warps", "split_k", "status", "registers", "us",
        "over_best",
    },
    heat_map = {
        x = "rank", y = "m", value = experiment.device.can_time and "over_best" or "registers",
    },
    roofline = { series = "m" },
}
