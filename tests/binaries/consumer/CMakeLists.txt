# A user's project, which the tests build against the installed package.
cmake_minimum_required(VERSION 3.22)
project(consumer C)
find_package(mxjit 0.1 REQUIRED)

add_executable(with_compiler main.c)
target_link_libraries(with_compiler PRIVATE mxjit::mxjit)

add_executable(runtime_only main.c)
target_link_libraries(runtime_only PRIVATE mxjit::rt)
