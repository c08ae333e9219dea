-- Levenberg-Marquardt, for positive unknowns of any size: it moves their logarithms.
local ROUNDS, NUDGE = 25, 1e-3

local function dot(a, b)
    local sum = 0
    for i = 1, #a do
        sum = sum + a[i] * b[i]
    end
    return sum
end

-- Gauss-Jordan, on rows that end with their right-hand side. Damping spares it the pivoting.
local function solve(rows)
    for i, pivot in ipairs(rows) do
        for j, row in ipairs(rows) do
            local factor = j == i and 0 or row[i] / pivot[i]
            for column = i, #row do
                row[column] = row[column] - factor * pivot[column]
            end
        end
    end
    local solution = {}
    for i, row in ipairs(rows) do
        solution[i] = row[#row] / row[i]
    end
    return solution
end

local function scale(unknown, logarithm)
    unknown.owner[unknown.name] = unknown.owner[unknown.name] * math.exp(logarithm)
end

local function slopes_of(unknown, residuals, current)
    scale(unknown, NUDGE)
    local slopes = residuals()
    scale(unknown, -NUDGE)
    for i = 1, #slopes do
        slopes[i] = (slopes[i] - current[i]) / NUDGE
    end
    return slopes
end

local function next_step(unknowns, residuals, current, damping)
    local slopes, rows = {}, {}
    for i, unknown in ipairs(unknowns) do
        slopes[i] = slopes_of(unknown, residuals, current)
    end
    for i = 1, #unknowns do
        rows[i] = {}
        for j = 1, #unknowns do
            rows[i][j] = dot(slopes[i], slopes[j]) + (i == j and damping or 0)
        end
        rows[i][#unknowns + 1] = -dot(slopes[i], current)
    end
    return solve(rows)
end

-- Each unknown is `owner[name]`, and is left at its fitted value. `residuals` returns a list.
return function(unknowns, residuals)
    local current, damping = residuals(), 1
    for _ = 1, ROUNDS do
        local step = next_step(unknowns, residuals, current, damping)
        for i, unknown in ipairs(unknowns) do
            scale(unknown, step[i])
        end
        local tried = residuals()
        if dot(tried, tried) < dot(current, current) then
            current, damping = tried, math.max(damping / 3, 0.01)
        else
            damping = damping * 8
            for i, unknown in ipairs(unknowns) do
                scale(unknown, -step[i])
            end
        end
    end
end
