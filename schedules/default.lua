-- The built-in schedule: hands each problem to the schedule that is made for it.
local function schedule_for(problem, device)
    if not device.has_warpgroup_mma then
        return require(device.has_copy_engine and "blackwell" or "pipelined")
    elseif require("sizes").is_routed(problem) then
        return require(problem.padded and "padded" or "experts")
    end
    return require(problem.op == "gemm" and "gemm" or "batches")
end

return function(problem, device)
    local schedule = schedule_for(problem, device)
    if problem.segments > 0 then
        return require("segments")(problem, device, schedule)
    end
    return schedule(problem, device)
end
