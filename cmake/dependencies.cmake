# Everything is linked statically, so that the libraries need only libc, libstdc++, zlib and zstd.
# The exceptions are those of which conda-forge, where pip's build may have to turn, has no archive.
find_package(Threads REQUIRED)

function(mxjit_static_dependency target header suffix)
  find_path(${target}_INCLUDE_DIR ${header} PATH_SUFFIXES ${suffix} REQUIRED)
  find_library(${target}_LIBRARY NAMES ${ARGN} NAMES_PER_DIR REQUIRED)
  add_library(deps::${target} INTERFACE IMPORTED)
  target_include_directories(deps::${target} INTERFACE ${${target}_INCLUDE_DIR})
  target_link_libraries(deps::${target} INTERFACE ${${target}_LIBRARY})
endfunction()

mxjit_static_dependency(lua lua.h lua5.4 liblua5.4.a liblua.so.5.4)
mxjit_static_dependency(jansson jansson.h . libjansson.a libjansson.so)
mxjit_static_dependency(json_c json-c/json_object.h . libjson-c.a)
mxjit_static_dependency(pcre2 pcre2.h . libpcre2-8.a libpcre2-8.so)
mxjit_static_dependency(xxhash xxhash.h . libxxhash.a)

# Debian compiles these three for programs, and the way they refer to the standard streams cannot be
# linked into a library. We never let them use one, so our copies refer to placeholders.
add_library(no_streams STATIC cmake/no_streams.c)
# json-c and Jansson have two names in common, which we do not call in json-c.
set(json_c_renames --redefine-sym json_object_get=json_c_object_get
                   --redefine-sym json_object_iter_next=json_c_object_iter_next)
foreach(name lua jansson json_c)
  if(NOT ${name}_LIBRARY MATCHES "\\.a$")
    continue()
  endif()
  set(copy ${PROJECT_BINARY_DIR}/lib${name}_no_streams.a)
  add_custom_command(OUTPUT ${copy} DEPENDS ${${name}_LIBRARY}
    COMMAND ${CMAKE_OBJCOPY} --redefine-sym stdin=mx_no_stdin --redefine-sym stdout=mx_no_stdout
            --redefine-sym stderr=mx_no_stderr ${${name}_renames} ${${name}_LIBRARY} ${copy}
    VERBATIM)
  add_custom_target(${name}_no_streams DEPENDS ${copy})
  add_dependencies(deps::${name} ${name}_no_streams)
  set_target_properties(deps::${name} PROPERTIES INTERFACE_LINK_LIBRARIES "${copy};no_streams;m")
endforeach()

find_program(LLVM_CONFIG NAMES llvm-config-22 llvm-config REQUIRED DOC "LLVM 22's llvm-config")

function(mxjit_ask_llvm answer)
  execute_process(COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} ${LLVM_CONFIG} ${ARGN}
                  OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${answer} "${output}" PARENT_SCOPE)
endfunction()

mxjit_ask_llvm(llvm_version --version)
if(NOT llvm_version MATCHES "^22\\.")
  message(FATAL_ERROR "mxjit needs LLVM 22, and ${LLVM_CONFIG} is ${llvm_version}. "
                      "Run ./dev build, or set LLVM_CONFIG.")
endif()
mxjit_ask_llvm(llvm_include_dir --includedir)
mxjit_ask_llvm(llvm_library_dir --libdir)
mxjit_ask_llvm(llvm_program_dir --bindir)

# By name rather than by path, since the answer is split at spaces.
mxjit_ask_llvm(llvm_libraries --link-static --libnames nvptx amdgpu native orcjit passes)
separate_arguments(llvm_libraries)
list(FILTER llvm_libraries EXCLUDE REGEX "Polly")
list(TRANSFORM llvm_libraries PREPEND ${llvm_library_dir}/)

set(MXJIT_CXX_LIBRARY stdc++ CACHE STRING "The C++ library that LLVM is linked with")
find_library(zlib_LIBRARY z REQUIRED)
find_library(zstd_LIBRARY zstd REQUIRED)
add_library(deps::llvm INTERFACE IMPORTED)
target_include_directories(deps::llvm INTERFACE ${llvm_include_dir})
target_link_libraries(deps::llvm INTERFACE ${llvm_libraries} ${zlib_LIBRARY} ${zstd_LIBRARY}
                      ${MXJIT_CXX_LIBRARY} m)

option(MXJIT_OLD_GLIBC "The dependencies were built for a later glibc than ours" OFF)
if(MXJIT_OLD_GLIBC)
  add_library(old_glibc STATIC cmake/old_glibc.c)
  target_include_directories(old_glibc PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(deps::llvm INTERFACE old_glibc)
  target_link_libraries(deps::json_c INTERFACE old_glibc)
endif()

# lld links LLVM several times faster than the default linker does.
if(EXISTS ${llvm_program_dir}/ld.lld)
  add_link_options(-fuse-ld=lld -B${llvm_program_dir})
endif()
