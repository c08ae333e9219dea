# Everything is linked statically, so that the libraries need only libc, libstdc++, zlib and zstd.
find_package(Threads REQUIRED)

function(mxjit_static_dependency target header suffix)
  find_path(${target}_INCLUDE_DIR ${header} PATH_SUFFIXES ${suffix} REQUIRED)
  find_library(${target}_LIBRARY NAMES ${ARGN} REQUIRED)
  add_library(deps::${target} INTERFACE IMPORTED)
  target_include_directories(deps::${target} INTERFACE ${${target}_INCLUDE_DIR})
  target_link_libraries(deps::${target} INTERFACE ${${target}_LIBRARY})
endfunction()

mxjit_static_dependency(lua lua.h lua5.4 liblua5.4.a)
mxjit_static_dependency(jansson jansson.h . libjansson.a)
mxjit_static_dependency(xxhash xxhash.h . libxxhash.a)

find_program(LLVM_CONFIG NAMES llvm-config-22 REQUIRED)
execute_process(COMMAND ${LLVM_CONFIG} --includedir OUTPUT_VARIABLE llvm_include
                OUTPUT_STRIP_TRAILING_WHITESPACE)
execute_process(COMMAND ${LLVM_CONFIG} --link-static --libfiles nvptx native orcjit passes
                OUTPUT_VARIABLE llvm_libraries OUTPUT_STRIP_TRAILING_WHITESPACE)
separate_arguments(llvm_libraries)
list(FILTER llvm_libraries EXCLUDE REGEX "Polly")
add_library(deps::llvm INTERFACE IMPORTED)
target_include_directories(deps::llvm INTERFACE ${llvm_include})
target_link_libraries(deps::llvm INTERFACE ${llvm_libraries} z zstd stdc++ m)
add_link_options(-fuse-ld=lld -B/usr/lib/llvm-22/bin)
execute_process(COMMAND ${LLVM_CONFIG} --version OUTPUT_VARIABLE llvm_version
                OUTPUT_STRIP_TRAILING_WHITESPACE)
