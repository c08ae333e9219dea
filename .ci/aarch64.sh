#!/usr/bin/env bash
# Builds for aarch64, and runs a sample of the tests and then the wheel under qemu-user.
set -euo pipefail
cd -P "$(dirname "$0")/.."
source cmake/setup.sh

need_build_tools
need_aarch64_tools
python_root=$deps/aarch64/python
unpack_arm64 "$python_root" python3.11-minimal libpython3.11-{minimal,stdlib} \
    libc6 libstdc++6 libgcc-s1 libexpat1 libffi8 zlib1g

# ./dev wheel builds in the same folder, and finds its objects there.
build=$PWD/build-wheel-aarch64
cmake -S . -B "$build" -G Ninja --log-level=WARNING "${cmake_options[@]}" \
    -DMXJIT_TESTS=ON -DMXJIT_WERROR=ON >/dev/null
cmake --build "$build" --parallel "$(nproc)" --target unit_tests op_tests

# qemu's default CPU signs return addresses, which is slow to emulate.
export QEMU_CPU=neoverse-n1
on_old_glibc() {
    qemu-aarch64 -L "${aarch64_glibc%/*}" -E LD_LIBRARY_PATH="$aarch64_libgcc" "$@"
}
# Pages of 64 KiB, as on Grace. With those, qemu cannot start any program on glibc 2.28.
on_large_pages() { qemu-aarch64 -L "$python_root" -p 65536 "$@"; }

# No test here starts an aarch64 program, which would need binfmt_misc.
unit_tests=(host_{check,floats,quantize,vectors}. simulator_{cdna,cluster,device,tensor_memory}.
    activation_text. problem_text. safetensors_files. schedule_sandbox. stored_kernels.)
vectors=()
if [[ -d ../shared/vectors ]]; then
    vectors=(--vectors ../shared/vectors)
fi
op_tests() { on_large_pages "$build/bin/op_tests" --target "$1" --shard "$2" "${@:3}"; }

on_old_glibc "$build/bin/unit_tests" "${vectors[@]}" "${unit_tests[@]}" &
status=0
op_tests sm_90a 1/23 gemm_{decode,fp8,values}. groups_{random,routing}. || status=1
op_tests sm_100a 2/28 gemm_scaled. || status=1
op_tests sm_121a 1/28 gemm_scaled. || status=1
wait $! || status=1
((status == 0)) || die "a test failed on aarch64"

# The wheel, outside the checkout: the demo by its command, and a checked GEMM by its package.
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
./dev wheel --aarch64 "$outside"
cp examples/own_buffers.py "$outside"
cd "$outside"
export MXJIT_CACHE_DIR=$outside/cache
PIP_ROOT_USER_ACTION=ignore "$deps/python/bin/pip" --disable-pip-version-check install -q \
    --no-compile --target packages --platform manylinux_2_28_aarch64 --python-version 3.11 \
    --only-binary :all: ./*manylinux_2_28_aarch64.whl numpy==2.4.6
on_old_glibc packages/mxjit/prefix/bin/mxjit run --op gemm --weights mxfp4 --m 128 --n 256 \
    --k 512 --check
PYTHONPATH=packages on_large_pages "$python_root/usr/bin/python3.11" own_buffers.py
