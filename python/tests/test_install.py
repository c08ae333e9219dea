"""The package as pip installs it, used from outside the checkout."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
OUTSIDE = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "MXJIT_LIBRARY")}
PROBLEM = ["--weights", "mxfp4", "--m", "3", "--n", "16", "--k", "64", "--device", "sim"]
CHECKED_GEMM = ["run", *PROBLEM, "--check", "--json"]

USE = """
import mxjit, pathlib
device = mxjit.Device("sim", cache=False)
device.plan(mxjit.Problem(weights="mxfp4", n=16, k=64, max_m=1))
assert device.info.compiled > 0
assert (pathlib.Path(mxjit.__file__).parent / "py.typed").exists()
assert __import__("importlib.metadata").metadata.version("mxjit") == mxjit.__version__
print(pathlib.Path("/proc/self/maps").read_text())
"""


def run(folder, *command):
    path = f"{folder / 'programs'}:{OUTSIDE['PATH']}"
    options = {
        "cwd": folder,
        "env": {**OUTSIDE, "PATH": path},
        "text": True,
        "stdout": subprocess.PIPE,
    }
    return subprocess.run(command, check=True, **options).stdout


def install_and_use(folder, *source):
    """Gives the files that the package maps."""
    home = folder / "a place"
    run(folder, sys.executable, "-m", "venv", "--without-pip", home)
    run(folder, sys.executable, "-m", "pip", "--python", home / "bin/python", "install", *source)
    report = run(folder, home / "bin/mxjit", *CHECKED_GEMM)
    assert json.loads(report)["target"] == "sm_90a"
    installed = {path.name for path in home.glob("lib/*/*/mxjit/prefix/share/mxjit/experiments/*")}
    assert installed == {path.name for path in (ROOT / "schedules/experiments").iterdir()}
    mapped = re.findall(r" (/.*\.so.*)", run(folder, home / "bin/python", "-c", USE))
    assert not [path for path in mapped if "LLVM" in path]
    return {Path(path).name for path in mapped if path.startswith(str(home))}


def run_on_old_glibc(folder, program, *arguments):
    """The wheel's compilers come with all of glibc 2.28. Any Linux has the other two libraries."""
    tools = ROOT / ".deps/manylinux"
    (glibc,) = tools.glob("*/sysroot/lib64")
    for name in ("libz.so.1", "libgcc_s.so.1"):
        (folder / name).symlink_to(tools / "lib" / name)
    loader = [glibc / "ld-2.28.so", "--inhibit-cache", "--library-path", f"{glibc}:{folder}"]
    assert f"libc.so.6 => {glibc}/" in run(folder, *loader, "--list", program)
    return run(folder, *loader, program, *arguments)


@pytest.mark.slow
def test_the_wheel_is_self_contained_and_runs_on_glibc_2_28(tmp_path):
    run(tmp_path, ROOT / "dev", "wheel", "wheels")
    (wheel,) = tmp_path.glob("wheels/*.whl")
    (plugin,) = tmp_path.glob("wheels/vllm/mxjit_vllm-*.whl")
    version, inside = wheel.name.split("-")[1], zipfile.Path(plugin)
    assert (inside / "mxjit_vllm/engine.py").is_file()
    needs = (inside / f"mxjit_vllm-{version}.dist-info/METADATA").read_text().splitlines()
    assert f"Requires-Dist: mxjit=={version}" in needs
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "vllm" in name]
    assert "py3-none-manylinux_2_28" in wheel.name
    own = install_and_use(tmp_path, "--no-index", wheel)
    names = {re.match("lib([a-z]+)", name)[1] for name in own}
    assert names == {"mxjit", "jansson", "lua", "pcre", "zstd"}
    (command,) = tmp_path.glob("*/lib/python3.??/*/mxjit/prefix/bin/mxjit")
    assert json.loads(run_on_old_glibc(tmp_path, command, *CHECKED_GEMM))["check"]["passed"]


@pytest.mark.slow
def test_pip_installs_from_a_git_url_without_root_or_system_packages(tmp_path):
    """Here dpkg knows of no package, and asking for one leaves a trace."""
    (tmp_path / "programs").mkdir()
    for name in ("sudo", "apt-get", "apt-cache", "dpkg-query"):
        program = tmp_path / "programs" / name
        program.write_text(f'#!/bin/sh\necho {name} >>"{tmp_path}/called"\nexit 1\n')
        program.chmod(0o755)
    own = install_and_use(tmp_path, f"git+{ROOT.as_uri()}")
    assert {"libmxjit.so.0", "liblua.so.5.4"} <= own
    assert set((tmp_path / "called").read_text().split()) == {"dpkg-query"}
