std = "lua54"
read_globals = { "mxjit" }
max_line_length = 100

local ops = { "gemm", "bmm", "grouped", "masked", "moe", "quantize", "dequantize" }
files["examples/from_pack.lua"] = { read_globals = ops }
files["tests/stored/*.lua"] = { read_globals = ops }
files["schedules/experiments"] = { read_globals = { "experiment", "gemm" } }
files["schedules/annotations"] = { ignore = { "111", "112", "113", "121", "122", "212" } }
