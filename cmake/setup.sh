# shellcheck shell=bash
# Finds what ./dev and CI need, and installs what is missing after saying so. What does not come
# from the distribution goes into .deps/. Sourced from the root of the checkout.

deps=$PWD/.deps

say() { echo "dev: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

# pip's build names its own Python here. Nobody expects pip to change the system or to ask for root.
under_pip() { [[ ${MXJIT_PIP_PYTHON-} ]]; }

apt_get() {
    under_pip && die "pip's build does not install system packages; as root, run: apt-get $*"
    local as_root=()
    if ((EUID != 0)); then
        have sudo || die "installing needs root, and there is no sudo; as root, run: apt-get $*"
        as_root=(sudo)
    fi
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -y -qq "$@" >&2
}

refresh_package_lists() {
    # One unreachable source fails the update, though the others may have all that is needed.
    [[ ${refreshed-} ]] || apt_get update || true
    refreshed=yes
}

# Each argument is a Debian package, or PACKAGE:COMMAND if that command will do from anywhere.
missing_packages() {
    local wanted
    for wanted; do
        [[ $wanted == *:* ]] && have "${wanted#*:}" && continue
        [[ $(dpkg-query -W -f '${Status}' "${wanted%:*}" 2>/dev/null) == *"ok installed"* ]] ||
            echo "${wanted%:*}"
    done
}

need_packages() {
    local missing
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]})) || return 0
    if ! have apt-get; then
        say "this is not Debian or Ubuntu; if the next step fails, install the like of: ${missing[*]}"
        return 0
    fi
    say "missing, and about to be installed with apt-get: ${missing[*]}"
    refresh_package_lists
    apt_get install --no-install-recommends "${missing[@]}"
}

# A Python, and then each package that it needs as NAME==VERSION.
pip_install() {
    local pip=("$1" -I -m pip --disable-pip-version-check) place=${1%/bin/*} wanted installed
    shift
    installed=$("${pip[@]}" list --format=freeze)
    for wanted; do
        grep -qxF "${wanted/-/_}" <<<"${installed//-/_}" && continue
        say "installing $wanted from PyPI into ${place#"$PWD"/}"
        PIP_ROOT_USER_ACTION=ignore "${pip[@]}" install -q --no-cache-dir "$wanted" >&2
    done
}

need_python_packages() {
    if ! "$deps/python/bin/pip" --version &>/dev/null; then
        python3 -I -c 'import ensurepip' 2>/dev/null || need_packages python3-venv ca-certificates
        python3 -I -m venv --clear "$deps/python"
    fi
    pip_install "$deps/python/bin/python" "$@"
}

conda_install() {
    local prefix=$1 tool
    shift
    say "installing $* from conda-forge into ${prefix#"$PWD"/}"
    rm -rf "$prefix" # what an interrupted attempt left
    for tool in micromamba mamba conda; do
        if have $tool; then
            $tool create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >&2
            return
        fi
    done
    under_pip || need_python_packages py-rattler==0.30.0
    "${MXJIT_PIP_PYTHON:-$deps/python/bin/python}" cmake/conda_install.py "$prefix" "$@"
}

need_conda() {
    [[ -e $1/complete ]] && return
    conda_install "$@"
    touch "$1/complete"
}

# Sets LLVM_CONFIG to the first candidate that is LLVM 22 and has its static libraries.
find_llvm() {
    local candidate
    for candidate in "${LLVM_CONFIG-}" llvm-config-22 llvm-config "$deps/llvm/bin/llvm-config"; do
        if [[ $("$candidate" --version 2>/dev/null) == 22.* ]] &&
            "$candidate" --link-static --libfiles nvptx &>/dev/null; then
            LLVM_CONFIG=$(command -v "$candidate")
            return 0
        fi
    done
    return 1
}

need_llvm() {
    find_llvm && return
    say "LLVM 22 is missing"
    ! under_pip && have apt-get && refresh_package_lists
    if ! under_pip && [[ $(LC_ALL=C apt-cache policy llvm-22-dev 2>/dev/null) == *Candidate:\ [0-9]* ]]; then
        need_packages llvm-22-dev lld-22
    else
        conda_install "$deps/llvm" llvmdev=22 lld=22
    fi
    find_llvm || die "found no LLVM 22 with static libraries; set LLVM_CONFIG to its llvm-config"
}

build_libraries=(liblua5.4-dev libjansson-dev libjson-c-dev libpcre2-dev libxxhash-dev zlib1g-dev
    libzstd-dev)
conda_libraries=(lua=5.4 jansson json-c pcre2 xxhash zlib zstd)

# Some of conda-forge's libraries are only shared, so the wheel carries them beside our own.
need_build_tools_without_root() {
    have c++ || die "building needs a C and C++ compiler, and there is no c++"
    if ! have cmake || ! have ninja; then
        need_conda "$deps/tools" cmake ninja
        PATH=$deps/tools/bin:$PATH
    fi
    if [[ $(missing_packages "${build_libraries[@]}") ]]; then
        need_conda "$deps/libraries" "${conda_libraries[@]}"
        # shellcheck disable=SC2016 # the loader expands it
        cmake_options+=(-DCMAKE_PREFIX_PATH="$deps/libraries" -DCMAKE_INSTALL_RPATH='$ORIGIN')
    fi
}

# Sets cmake_options.
need_build_tools() {
    if under_pip; then
        cmake_options=(-DMXJIT_TESTS=OFF)
        need_build_tools_without_root
    else
        cmake_options=(-DMXJIT_TESTS=ON)
        need_packages g++:c++ cmake:cmake ninja-build:ninja pkg-config:pkg-config check \
            "${build_libraries[@]}"
    fi
    need_llvm
}

# Sets cmake_options for a build that runs on glibc 2.28. All that it links must have been built
# for one as old, which conda-forge's packages are. LLVM needs a newer libstdc++ than such systems
# have, so that goes inside.
need_manylinux_tools() {
    local prefix=$deps/manylinux machine
    machine=$(uname -m)
    local platform=linux-${machine#x86_} tool=$prefix/bin/$machine-conda-linux-gnu
    need_conda "$prefix" "gxx_$platform=14" "sysroot_$platform=2.28" llvmdev=22 lld=22 \
        "${conda_libraries[@]}"
    cmake_options=(-DCMAKE_C_COMPILER="$tool-gcc" -DCMAKE_CXX_COMPILER="$tool-g++"
        -DCMAKE_PREFIX_PATH="$prefix" -DLLVM_CONFIG="$prefix/bin/llvm-config"
        -DCMAKE_INSTALL_RPATH="$prefix/lib" -DCMAKE_INSTALL_LIBDIR=lib
        -DMXJIT_CXX_LIBRARY=-l:libstdc++.a -DMXJIT_TESTS=OFF)
}

# unpack_arm64 FOLDER PACKAGE...
# Unpacks Debian's packages without installing them. apt gets lists of its own for that, so the
# system's packages and architectures stay as they are.
unpack_arm64() {
    local place=$1 package
    shift
    [[ $(cat "$place/complete" 2>/dev/null) == "$*" ]] && return
    have apt-get || die "building for aarch64 on another machine needs Debian 12"
    say "unpacking $* for arm64 into ${place#"$PWD"/}"
    rm -rf "$place"
    mkdir -p "$place/apt/lists/partial"
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State::lists="$place/apt/lists" -o Dir::State::status=/dev/null
        -o Dir::Cache="$place/apt" -o APT::Sandbox::User="$(id -un)")
    "${apt[@]}" update >&2 || true # as in refresh_package_lists
    (cd "$place/apt" && "${apt[@]}" download "$@" >&2)
    for package in "$place"/apt/*.deb; do dpkg-deb --extract "$package" "$place"; done
    rm -rf "$place/apt"
    echo "$*" >"$place/complete"
}

# Sets cmake_options for aarch64 and glibc 2.28 on another machine, and the folders of that system's
# libraries. The compilers and glibc are conda-forge's, and the rest is Debian's. The second line of
# packages is llvm-config and what it needs.
# shellcheck disable=SC2034 # the callers use the folders
need_aarch64_tools() {
    need_packages qemu-user:qemu-aarch64
    need_conda "$deps/aarch64/tools" gxx_linux-aarch64=14 sysroot_linux-aarch64=2.28 lld=22
    unpack_arm64 "$deps/aarch64/debian" llvm-22-dev "${build_libraries[@]}" check libsubunit-dev \
        llvm-22 libc6 libstdc++6 libgcc-s1 libtinfo6 libz3-4 zlib1g libzstd1
    cmake_options=(--toolchain "$PWD/cmake/aarch64.cmake" -DCMAKE_INSTALL_LIBDIR=lib
        -DMXJIT_TESTS=OFF)
    local tool=$deps/aarch64/tools/bin/aarch64-conda-linux-gnu-gcc
    aarch64_glibc=$("$tool" -print-sysroot)/lib64
    aarch64_libgcc=$(dirname "$("$tool" -print-file-name=libgcc_s.so.1)")
}

# PyPI's torch brings gigabytes of CUDA with it, and conda-forge has one for the CPU alone.
torch_python=$deps/pytorch/bin/python
need_torch() {
    need_conda "$deps/pytorch" python=3.12 pip "pytorch ==2.9.1 cpu_generic*"
    pip_install "$torch_python" pytest==9.2.0 transformers==5.17.0 peft==0.22.0
}

# need_apart NAME PIP_ARGUMENT...
# Installs packages into .deps/NAME, where they disturb no others.
need_apart() {
    local place=$deps/$1
    shift
    need_torch
    [[ $(cat "$place/complete" 2>/dev/null) == "$*" ]] && return
    say "installing $* from PyPI into ${place#"$PWD"/}"
    rm -rf "$place"
    PIP_ROOT_USER_ACTION=ignore "$torch_python" -I -m pip --disable-pip-version-check install -q \
        --no-cache-dir --no-compile --no-warn-conflicts --target "$place" "$@" >&2
    echo "$*" >"$place/complete"
}

# python_with NAME PIP_ARGUMENT... -- ARGUMENT...
# Runs ./dev python with such packages in front of its own.
python_with() {
    local wanted=()
    while [[ $1 != -- ]]; do
        wanted+=("$1")
        shift
    done
    need_apart "${wanted[@]}"
    PYTHONPATH=$deps/${wanted[0]} ./dev python "${@:2}"
}

# Puts a program of NVIDIA's toolkit on the PATH, from the given PyPI package if need be. Only the
# tests that inspect cubins need these.
need_cuda_tool() {
    have "$1" && return
    PATH=$PATH:/usr/local/cuda/bin
    have "$1" && return
    need_python_packages "$2"
    PATH=$PATH:$(dirname "$(find "$deps/python" -name "$1" -type f -print -quit)")
    have "$1" || die "$2 brought no $1"
}
