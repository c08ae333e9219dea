# Sources that the build writes.
set(generated_dir ${PROJECT_BINARY_DIR}/generated)

# Runs at every build, and touches the header only when the digest has changed.
add_custom_target(generator_identity
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DLLVM_VERSION=${llvm_version}
          -DOUTPUT=${generated_dir}/generator_identity.h
          -P ${CMAKE_CURRENT_LIST_DIR}/write_identity.cmake
  BYPRODUCTS ${generated_dir}/generator_identity.h
  COMMENT "Checking the generator's identity" VERBATIM)

file(GLOB schedules CONFIGURE_DEPENDS schedules/*.lua compiler/*/*.lua)
set(embedded_schedules ${generated_dir}/schedule_files.c)
add_custom_command(OUTPUT ${embedded_schedules}
  COMMAND ${CMAKE_COMMAND} "-DFILES=${schedules}" -DOUTPUT=${embedded_schedules}
          -P ${CMAKE_CURRENT_LIST_DIR}/embed_schedules.cmake
  DEPENDS ${schedules} ${CMAKE_CURRENT_LIST_DIR}/embed_schedules.cmake
  COMMENT "Embedding the schedules" VERBATIM)
