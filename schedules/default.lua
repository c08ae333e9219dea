-- The built-in schedule: hands each problem to the schedule that is made for it.
return function(problem, device)
    return require("gemm")(problem, device)
end
