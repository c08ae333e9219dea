"""Puts the C library and the command into a wheel, as mxjit/prefix."""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise ValueError("to run from a checkout, use ./dev python")
        self.staging = tempfile.TemporaryDirectory()
        prefix = Path(self.staging.name)
        environment = {**os.environ, "MXJIT_PIP_PYTHON": sys.executable}
        command = ["bash", str(Path(self.root) / "dev"), "install", str(prefix)]
        subprocess.run(command, check=True, env=environment)
        # A wheel holds no links, so each file goes in once, under the name that is looked for.
        shared = [str(p.relative_to(prefix)) for p in prefix.glob("share/**/*") if p.is_file()]
        for path in ("bin/mxjit", "lib/libmxjit.so.0", *shared):
            build_data["force_include"][str((prefix / path).resolve())] = f"mxjit/prefix/{path}"
        for name, path in self._borrowed_libraries():
            build_data["force_include"][os.path.realpath(path)] = f"mxjit/prefix/lib/{name}"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"

    def _borrowed_libraries(self) -> list[tuple[str, str]]:
        """The shared libraries that came from conda-forge, and would go away with the checkout."""
        if "_PYTHON_HOST_PLATFORM" in os.environ:  # a cross build, which links archives alone
            return []
        built = Path(self.root, os.environ.get("MXJIT_BUILD_FOLDER", "build"), "lib/libmxjit.so")
        listing = subprocess.run(["ldd", built], check=True, capture_output=True, text=True)
        return re.findall(r"(\S+) => (.*/\.deps/libraries/.*) \(", listing.stdout)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.staging.cleanup()
