cmake_minimum_required(VERSION 3.22)
project(mxjit VERSION 0.1.0 LANGUAGES C CXX # C++ only to link LLVM
        DESCRIPTION "A JIT compiler for block-scaled matrix products")

option(MXJIT_TESTS "Build the tests" ON)
option(MXJIT_WERROR "Treat warnings as errors" OFF)
option(MXJIT_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

include(cmake/dependencies.cmake)
include(cmake/generated.cmake)

add_compile_definitions(_GNU_SOURCE MXJIT_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -ffunction-sections -fdata-sections)
# On aarch64 compilers fuse products into sums, and the host would round differently there. The
# reference's fp64 sums may, since they have bits to spare and need the speed.
add_compile_options(-ffp-contract=off)
set_property(SOURCE runtime/reference/sums.c PROPERTY COMPILE_OPTIONS -ffp-contract=fast)
add_link_options(LINKER:--gc-sections LINKER:--as-needed)
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime/include ${generated_dir})
if(MXJIT_WERROR)
  add_compile_options(-Werror)
endif()
if(MXJIT_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

# ---- Libraries ----

# These know nothing of mxjit, and are all that the command shares with the libraries.
add_library(utility_objects OBJECT runtime/base/files.c runtime/base/parallel.c)

file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS runtime/*.c)
list(FILTER runtime_sources EXCLUDE REGEX "/(no_jit|base/files|base/parallel)\\.c$")
add_library(runtime_objects OBJECT ${runtime_sources})
add_dependencies(runtime_objects generator_identity)
target_link_libraries(runtime_objects PUBLIC deps::jansson deps::json_c deps::pcre2 deps::xxhash
                      Threads::Threads ${CMAKE_DL_LIBS} m)
target_sources(runtime_objects INTERFACE $<TARGET_OBJECTS:utility_objects>)

file(GLOB_RECURSE jit_sources CONFIGURE_DEPENDS compiler/*.c templates/*.c simulator/*.c)
add_library(jit_objects OBJECT ${jit_sources} ${embedded_schedules})
add_dependencies(jit_objects generator_identity)
target_link_libraries(jit_objects PUBLIC deps::llvm deps::lua deps::jansson deps::xxhash)

function(mxjit_library name)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  add_library(${name} SHARED)
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic
                      LINKER:-z,defs)
  # Every release runs the programs of earlier ones, so the soname never changes.
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION} LINKER_LANGUAGE C
                        SOVERSION 0 LINK_DEPENDS ${exports})
endfunction()

mxjit_library(mxjit runtime_objects jit_objects)
mxjit_library(mxjit_rt runtime_objects)
target_sources(mxjit_rt PRIVATE runtime/plan/no_jit.c)
# The runtime is made to be copied elsewhere, so its debug information goes into a file beside it.
if(NOT MXJIT_SANITIZE)
  set(rt $<TARGET_FILE:mxjit_rt>)
  add_custom_command(TARGET mxjit_rt POST_BUILD
                     COMMAND ${CMAKE_OBJCOPY} --only-keep-debug ${rt} ${rt}.debug
                     COMMAND ${CMAKE_OBJCOPY} --strip-debug --add-gnu-debuglink=${rt}.debug ${rt})
endif()

# ---- Programs ----

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.c)
list(FILTER cli_sources EXCLUDE REGEX "/cli/main\\.c$")
add_library(cli_parts STATIC ${cli_sources} $<TARGET_OBJECTS:utility_objects>)
target_link_libraries(cli_parts PUBLIC mxjit deps::jansson Threads::Threads ${CMAKE_DL_LIBS} m)
# The command finds the example experiments from its own place, in the build tree too.
set(experiments_dir share/mxjit/experiments)
file(GLOB experiments CONFIGURE_DEPENDS schedules/experiments/*.lua)
foreach(experiment IN LISTS experiments)
  cmake_path(GET experiment FILENAME name)
  configure_file(${experiment} ${experiments_dir}/${name} COPYONLY)
endforeach()
set_property(SOURCE cli/experiment.c PROPERTY COMPILE_DEFINITIONS EXPERIMENTS="${experiments_dir}")
add_executable(cli cli/main.c)
set_target_properties(cli PROPERTIES OUTPUT_NAME mxjit)
target_link_libraries(cli PRIVATE cli_parts)

file(GLOB examples CONFIGURE_DEPENDS examples/*.c)
foreach(example IN LISTS examples)
  cmake_path(GET example STEM name)
  add_executable(${name} ${example})
  target_link_libraries(${name} PRIVATE $<IF:$<STREQUAL:${name},from_pack>,mxjit_rt,mxjit> m)
endforeach()
configure_file(examples/from_pack.lua ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/from_pack.lua COPYONLY)

include(cmake/install.cmake)

if(MXJIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
