cmake_minimum_required(VERSION 3.22)
project(mxjit VERSION 0.1.0 LANGUAGES C CXX) # C++ only to link LLVM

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

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -ffunction-sections -fdata-sections)
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime/include)

file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.c runtime/host/*.c)
list(FILTER runtime_sources EXCLUDE REGEX "no_jit\\.c$")
add_library(runtime_objects OBJECT ${runtime_sources})
target_link_libraries(runtime_objects PUBLIC deps::jansson deps::xxhash Threads::Threads
                      ${CMAKE_DL_LIBS} m)

file(GLOB jit_sources CONFIGURE_DEPENDS compiler/*.c templates/*.c simulator/*.c)
add_library(jit_objects OBJECT ${jit_sources})
target_link_libraries(jit_objects PUBLIC deps::llvm deps::lua)

add_library(mxjit SHARED)
target_link_libraries(mxjit PRIVATE runtime_objects jit_objects)
target_link_options(mxjit PRIVATE LINKER:--gc-sections LINKER:--exclude-libs,ALL)
