# What `cmake --install` and `cpack` deliver. The installed tree may be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set_target_properties(mxjit_rt PROPERTIES EXPORT_NAME rt)
install(TARGETS mxjit mxjit_rt EXPORT mxjit INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY runtime/include/ TYPE INCLUDE)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(cli PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
install(TARGETS cli)

# find_package(mxjit) gives the targets mxjit::mxjit and mxjit::rt.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/mxjit)
install(EXPORT mxjit NAMESPACE mxjit:: FILE mxjit-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(mxjit-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/mxjit-config-version.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(library mxjit mxjit_rt)
  configure_file(cmake/library.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

set(CPACK_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
include(CPack)
