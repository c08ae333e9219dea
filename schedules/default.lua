-- The built-in schedule: hands each problem to the schedule that is made for it.
return function(problem, device)
    if device.multiplies_codes and device.has_copy_engine then
        return require("blackwell")(problem, device)
    elseif not device.has_warpgroup_mma then
        return require("pipelined")(problem, device)
    end
    return require(problem.op == "gemm" and "gemm" or "groups")(problem, device)
end
