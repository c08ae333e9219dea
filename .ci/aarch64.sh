#!/usr/bin/env bash
# Builds for aarch64, and runs a sample of the tests and then the wheel under qemu-user.
set -euo pipefail
cd -P "$(dirname "$0")/.."
source cmake/setup.sh

need_build_tools
need_aarch64_tools
python_root=$deps/aarch64/python
unpack_arm64 "$python_root" python3.11-minimal libpython3.11-{minimal,stdlib} \
    libc6 libgcc-s1 libexpat1 libffi8 zlib1g

# ./dev wheel builds in the same folder, and finds its objects there.
build=$PWD/build-wheel-aarch64
cmake -S . -B "$build" -G Ninja --log-level=WARNING "${cmake_options[@]}" \
    -DMXJIT_TESTS=ON -DMXJIT_WERROR=ON >/dev/null
cmake --build "$build" --parallel "$(nproc)" --target unit_tests op_tests

# Pages of 64 KiB, as on Grace. qemu's default CPU signs return addresses, which is slow to emulate.
qemu=(qemu-aarch64 -cpu neoverse-n1 -p 65536)
on_old_glibc() {
    "${qemu[@]}" "$aarch64_glibc/ld-2.28.so" --inhibit-cache \
        --library-path "$aarch64_glibc:$aarch64_libgcc" "$@"
}
