-- The built-in schedule.
return function(problem)
    return { loop = "direct", tile_m = math.min(problem.m, 16), tile_n = 64, warps = 4, stages = 2 }
end
