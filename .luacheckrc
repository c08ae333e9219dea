std = "lua54"
read_globals = { "mxjit" }
max_line_length = 100
