-- The built-in schedule.
return function(problem)
    if problem.m <= 16 then
        return { loop = "direct", tile_m = problem.m, tile_n = 32, warps = 8, stages = 2, blocks = 2 }
    end
    return {
        loop = "specialized", tile_m = math.min(problem.m, 128), tile_n = 256, warps = 8, stages = 4,
        split_k = 4, split_gain = 512,
    }
end
