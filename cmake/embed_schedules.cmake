# Writes OUTPUT, the C file that defines mx_schedule_files from FILES.
cmake_minimum_required(VERSION 3.22)
set(texts "")
set(rows "")
set(index 0)
foreach(path IN LISTS FILES)
  cmake_path(GET path STEM name)
  file(READ ${path} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(APPEND texts "static const unsigned char text${index}[] = {${bytes}0};\n")
  string(APPEND rows "    {\"${name}\", (const char *)text${index}},\n")
  math(EXPR index "${index} + 1")
endforeach()

file(WRITE ${OUTPUT} "#include \"compiler/schedule_files.h\"\n\n${texts}\n"
     "const mx_schedule_file mx_schedule_files[] = {\n${rows}    {0, 0},\n};\n")
