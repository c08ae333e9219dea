-- Which tile suits one layer? Tries each shape with as many stages as shared memory holds.
local m = experiment.option("m", 1024)
local layer = gemm {
    weights = experiment.option("weights", "mxfp4"),
    n = experiment.option("n", 4096),
    k = experiment.option("k", 4096),
}
local loop = experiment.device.has_warpgroup_mma and "specialized" or "pipelined"

local trials = {}
for _, tile_n in ipairs({ 64, 128, 192, 256 }) do
    for _, tile_m in ipairs({ 32, 64, 128, 192, 256 }) do
        local config = {
            loop = loop, tile_m = tile_m, tile_n = tile_n, stages = 8,
            warps = tile_n == 256 and 8 or tile_n // 16,
        }
        local trial = { problem = layer, m = m, config = config }
        while config.stages > 2 and not experiment.check(trial) do
            config.stages = config.stages - 1
        end
        trials[#trials + 1] = trial
    end
end

return {
    title = ("Tiles for %s, M=%d N=%d K=%d"):format(layer.weights, m, layer.n, layer.k),
    about = "Large tiles load and decode less for each product, but leave compute units idle "
        .. "in the last wave.",
    rows = experiment.run(trials),
    columns = {
        "tile_m", "tile_n", "warps", "stages", "status", "registers", "spill_bytes",
        "shared_bytes", "us", "tflops",
    },
    heat_map = {
        x = "tile_m", y = "tile_n", value = experiment.device.can_time and "us" or "registers",
    },
    roofline = { series = "tile_n" },
}
