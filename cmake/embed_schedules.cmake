# Writes OUTPUT, the C file that implements compiler/lua/schedule_files.h for FILES.
cmake_minimum_required(VERSION 3.22)

set(lookups "")
foreach(path IN LISTS FILES)
  cmake_path(GET path STEM name)
  file(READ ${path} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND lookups "    if (strcmp(name, \"${name}\") == 0)\n        return \"${bytes}\";\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"compiler/lua/schedule_files.h\"\n\n#include <string.h>\n\n"
     "const char *mx_schedule_file_source(const char *name) {\n${lookups}    return NULL;\n}\n")
