-- The arithmetic of tiles that all the built-in schedules share.
local M = {}

function M.ceil_div(a, b)
    return (a + b - 1) // b
end

-- The least height that covers the rows in as few tiles as the tallest would. A low tile grows by
-- `low_step`, and the others by 32.
function M.height_for(rows, tallest, low_step)
    local step = rows <= 32 and low_step or 32
    return M.ceil_div(M.ceil_div(rows, M.ceil_div(rows, tallest)), step) * step
end

-- A router deals rows out at random, and a batch has M in each group.
function M.is_routed(problem)
    return problem.op == "moe" or problem.op == "grouped"
end

return M
