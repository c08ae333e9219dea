-- What version_1.pack was built from, --with-ir for sm_90a. That file is never built again: it
-- stands for the packs that users keep, and every release must run it.
local schedule = [[return function(problem)
    if problem.m <= 16 then
        return { loop = "direct", tile_m = 8, tile_n = 16, warps = 2, stages = 2 }
    end
    return { loop = "specialized", tile_m = 16, tile_n = 64, warps = 4, stages = 2, split_k = 2 }
end]]
gemm { weights = "nvfp4", global_scale = "tensor", bias = "bf16", n = 80, k = 256,
       schedule = schedule }
moe { weights = "mxfp4", groups = 3, top_k = 2, n = 64, k = 64, max_m = 8, schedule = schedule }
