-- What does each format cost? Runs the built-in schedule's kernels from decoding to prefill.
local n, k = experiment.option("n", 14336), experiment.option("k", 4096)

local trials = {}
for _, weights in ipairs({ "mxfp4", "nvfp4", "mxfp6_e2m3", "mxfp8_e4m3" }) do
    local layer = gemm { weights = weights, n = n, k = k }
    for _, m in ipairs({ 1, 4, 16, 64, 256, 1024, 4096 }) do
        trials[#trials + 1] = { problem = layer, m = m }
    end
end

local rows, mxfp4_time = experiment.run(trials), {}
for _, row in ipairs(rows) do
    mxfp4_time[row.m] = mxfp4_time[row.m] or row.us
    row.over_mxfp4 = row.us and row.us / mxfp4_time[row.m] or ""
end

return {
    title = ("Formats for N=%d K=%d"):format(n, k),
    about = "A small batch waits for the weights, so its time follows their bits. A large one "
        .. "waits for the matrix units, which are the same for every format.",
    rows = rows,
    columns = {
        "weights", "m", "loop", "tile_m", "tile_n", "status", "registers", "us", "over_mxfp4",
        "gb_per_s", "tflops",
    },
    heat_map = {
        x = "m", y = "weights", value = experiment.device.can_time and "over_mxfp4" or "registers",
    },
    roofline = { series = "weights" },
}
