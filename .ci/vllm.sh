#!/usr/bin/env bash
# Tests the plugin against vLLM's real package, with no GPU. Its arguments go to pytest.
set -euo pipefail
cd -P "$(dirname "$0")/.."
source cmake/setup.sh

plugin=$PWD/python/mxjit-vllm
python=$deps/vllm/bin/python

# vLLM does not import with the torch of the other tests, and its own dependencies take gigabytes.
# The plugin is installed for its entry point alone: PYTHONPATH puts this checkout's code first.
need_conda "$deps/vllm" python=3.12 pip "pytorch ==2.13.0 cpu_generic*"
PIP_ROOT_USER_ACTION=ignore "$python" -I -m pip --disable-pip-version-check install -q \
    --no-cache-dir --no-compile --no-deps --requirement "$plugin/tests/requirements.txt" "$plugin"

./dev install build/installed >/dev/null
PYTHONPATH=$PWD/python:$plugin:$PWD/bench MXJIT_LIBRARY=$PWD/build/installed/lib/libmxjit.so \
    "$python" -m pytest -q -p no:cacheprovider "$plugin/tests" "$@"
