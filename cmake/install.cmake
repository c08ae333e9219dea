# What `cmake --install` and `cpack` deliver. The installed tree may be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set_target_properties(mxjit_rt PROPERTIES EXPORT_NAME rt)
install(TARGETS mxjit mxjit_rt EXPORT mxjit INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY runtime/include/ TYPE INCLUDE)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(cli PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
install(TARGETS cli)
cmake_path(SET beside_bin NORMALIZE ${CMAKE_INSTALL_BINDIR}/../${experiments_dir})
install(FILES ${experiments} DESTINATION ${beside_bin})

# find_package(mxjit) gives the targets mxjit::mxjit and mxjit::rt.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/mxjit)
install(EXPORT mxjit NAMESPACE mxjit:: FILE mxjit-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(mxjit-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/mxjit-config-version.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(library mxjit mxjit_rt)
  configure_file(cmake/library.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

# The notices of what is linked in statically, from where its packages keep them.
function(mxjit_install_licence name)
  find_file(${name}_LICENCE NAMES ${ARGN} NO_DEFAULT_PATH DOC "The licence of ${name}"
            PATHS /usr/share/doc /usr/share/licenses /usr/share)
  if(${name}_LICENCE)
    file(REAL_PATH ${${name}_LICENCE} text)
    install(FILES ${text} DESTINATION ${CMAKE_INSTALL_DOCDIR}/licences RENAME ${name}.txt)
  else()
    install(CODE "message(WARNING \"The licence of ${name} is missing; set ${name}_LICENCE.\")")
  endif()
endfunction()

mxjit_install_licence(Lua liblua5.4-dev/copyright)
mxjit_install_licence(Jansson libjansson-dev/copyright jansson/LICENSE)
mxjit_install_licence(json-c libjson-c-dev/copyright json-c/COPYING)
mxjit_install_licence(PCRE2 libpcre2-dev/copyright pcre2/LICENCE)
mxjit_install_licence(xxHash libxxhash-dev/copyright xxhash/LICENSE)
mxjit_install_licence(Zstandard libzstd-dev/copyright zstd/LICENSE) # a wheel carries a copy
mxjit_install_licence(LLVM llvm-22-dev/copyright llvm/LICENSE.TXT)
mxjit_install_licence(Apache-2.0 common-licenses/Apache-2.0) # LLVM's notice refers to it

set(CPACK_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
include(CPack)
