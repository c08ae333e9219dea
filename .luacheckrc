std = "lua54"
read_globals = { "mxjit" }
max_line_length = 100
<<<<<<< HEAD

local ops = { "gemm", "bmm", "grouped", "masked", "moe", "quantize", "dequantize" }
files["examples/from_pack.lua"] = { read_globals = ops }
files["tests/stored/*.lua"] = { read_globals = ops }
=======
files["schedules/experiments"] = { read_globals = { "experiment", "gemm" } }
>>>>>>> 7598985 (Add experiments: Lua scripts that compile, check and time trials)
files["schedules/annotations"] = { ignore = { "111", "112", "113", "121", "122", "212" } }
