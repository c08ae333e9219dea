# A toolchain file: builds for aarch64 and glibc 2.28, with what need_aarch64_tools installs.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)

cmake_path(SET tools NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../.deps/aarch64/tools)
cmake_path(SET debian NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../.deps/aarch64/debian)

set(CMAKE_C_COMPILER ${tools}/bin/aarch64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${tools}/bin/aarch64-conda-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L ${debian})
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld -B\"${tools}/bin\"")
endforeach()

# Only archives come from Debian, since its shared libraries ask for its own glibc.
set(CMAKE_FIND_ROOT_PATH ${debian})
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)
set(CMAKE_C_FLAGS_INIT "-isystem \"${debian}/usr/include/aarch64-linux-gnu\"")
set(zlib_LIBRARY ${debian}/usr/lib/aarch64-linux-gnu/libz.a CACHE FILEPATH "")
set(zstd_LIBRARY ${debian}/usr/lib/aarch64-linux-gnu/libzstd.a CACHE FILEPATH "")
set(Apache-2.0_LICENCE /usr/share/common-licenses/Apache-2.0 CACHE FILEPATH "")
set(LLVM_CONFIG ${debian}/usr/lib/llvm-22/bin/llvm-config CACHE FILEPATH "")
set(MXJIT_CXX_LIBRARY -l:libstdc++.a CACHE STRING "")
set(MXJIT_OLD_GLIBC ON CACHE BOOL "")
