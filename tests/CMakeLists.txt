set(MXJIT_VECTORS "" CACHE PATH "The folder of conformance vectors; tests skip without it")
set(MXJIT_SAMPLE 0 CACHE STRING "The seed that picks which kernel tests run on the other targets")

mxjit_static_dependency(check check.h . libcheck_pic.a libcheck.a)
find_library(subunit_LIBRARY libsubunit.a) # Debian's Check is built against it
if(subunit_LIBRARY)
  target_link_libraries(deps::check INTERFACE ${subunit_LIBRARY})
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support OBJECT ${support_sources})
target_compile_definitions(test_support INTERFACE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC deps::check deps::jansson Threads::Threads
                      ${CMAKE_DL_LIBS} m rt)

function(mxjit_test_program name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
  add_executable(${name} ${sources})
  add_dependencies(${name} generator_identity)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(${name} PRIVATE test_support ${ARGN})
  foreach(shard 1 2)
    add_test(NAME ${name}_${shard} COMMAND ${name} --shard ${shard}/2 ${vectors_option})
    # A sanitizer's usual exit status, 1, would pass for a program's own refusal.
    set_property(TEST ${name}_${shard} PROPERTY ENVIRONMENT_MODIFICATION
      ASAN_OPTIONS=string_prepend:exitcode=99: UBSAN_OPTIONS=string_prepend:exitcode=99:
      # ASan can misjudge where a loaded library keeps its thread-local data, and LSan then crashes.
      ASAN_OPTIONS=string_prepend:intercept_tls_get_addr=0:
      LSAN_OPTIONS=string_prepend:print_suppressions=0:
      "LSAN_OPTIONS=string_prepend:suppressions='${PROJECT_SOURCE_DIR}/tests/leaks.supp':")
  endforeach()
endfunction()

if(MXJIT_VECTORS)
  set(vectors_option --vectors ${MXJIT_VECTORS})
endif()
mxjit_test_program(unit_tests unit runtime_objects jit_objects)
mxjit_test_program(op_tests ops mxjit cli_parts)
target_compile_definitions(test_support PUBLIC LLVM_PROGRAMS="${llvm_program_dir}")

# A different sample of the op tests on each other target. `op_tests --target NAME` runs them all.
set(kernel_tests gemm_ groups_ quantize_ training batch_ activations.)
set(sample ${MXJIT_SAMPLE})
foreach(target sm_80 sm_120a gfx942 gfx950 sm_100a)
  math(EXPR sample "${sample} % 23 + 1")
  add_test(NAME op_tests_${target} COMMAND op_tests --target ${target} --shard ${sample}/23
           ${vectors_option} ${kernel_tests})
endforeach()
foreach(target gfx950 sm_120a sm_100a)
  add_test(NAME op_tests_scaled_${target} COMMAND op_tests --target ${target} any_count_of_tokens)
endforeach()

# `ctest -C full` adds the longer sweeps, and all the kernels' tests on every target.
foreach(name unit_tests op_tests)
  add_test(NAME full_${name} CONFIGURATIONS full COMMAND ${name} --full ${vectors_option})
endforeach()
foreach(target sm_80 sm_100a sm_100f sm_103a sm_110a sm_120a sm_121a gfx942 gfx950)
  add_test(NAME full_op_tests_${target} CONFIGURATIONS full
           COMMAND op_tests --target ${target} ${vectors_option} ${kernel_tests})
endforeach()

# These test the files that we ship, which sanitized ones are not.
if(NOT MXJIT_SANITIZE)
  mxjit_test_program(binary_tests binaries mxjit_rt)
  add_dependencies(binary_tests mxjit cli)
  file(GLOB shared_llvm ${llvm_library_dir}/libLLVM-22.so)
  target_include_directories(binary_tests SYSTEM PRIVATE ${llvm_include_dir})
  target_compile_definitions(binary_tests PRIVATE SHARED_LLVM="${shared_llvm}"
                             BUILD_DIR="${PROJECT_BINARY_DIR}"
                             CMAKE="${CMAKE_COMMAND}" CPACK="${CMAKE_CPACK_COMMAND}")
endif()

# A stand-in for NVIDIA's driver, in a folder where nothing finds it by accident.
add_library(mock_cuda SHARED mock_cuda/mock_cuda.c)
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mock)
add_library(mock_hip SHARED mock_hip/mock_hip.c) # and one for AMD's
set_target_properties(mock_hip PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 7
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mock)
add_dependencies(unit_tests mock_cuda mock_hip)

find_path(cuda_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(cuda_INCLUDE_DIR)
  target_include_directories(unit_tests SYSTEM PRIVATE ${cuda_INCLUDE_DIR})
endif()

# The op tests run the command and the examples, and spoil launches to see their checks fail.
add_library(sabotage MODULE sabotage/sabotage.c)
add_library(mock_cublas SHARED sabotage/cublas.c)
set_target_properties(mock_cublas PROPERTIES OUTPUT_NAME cublas SOVERSION 13)
set_target_properties(sabotage mock_cublas PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mock)
add_dependencies(op_tests mock_hip sabotage mock_cublas cli checkpoint_layer from_pack linear_layer minimal)
configure_file(stored/version_1.pack ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/version_1.pack COPYONLY)
