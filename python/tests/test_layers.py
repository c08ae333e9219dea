"""The check of the C sources' layers, which ./dev lint runs."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / "cmake/check_layers.py"


@pytest.mark.parametrize(
    ("source", "header", "complaint"),
    [
        ("runtime/plan/a.c", '"runtime/device/b.h"', ""),
        ("cli/bench/a.c", '"runtime/base/parallel.h"', ""),
        ("runtime/device/a.h", '"runtime/plan/b.h"', "runtime/device may not depend on"),
        ("runtime/device/a.h", "<runtime/plan/b.h>", "runtime/device may not depend on"),
        ("runtime/device/a.h", '"../plan/b.h"', "runtime/device may not depend on"),
        ("cli/bench/a.c", '"runtime/device/b.h"', "cli/bench may not depend on"),
        ("cli/a.c", '"runtime/base/files.c"', "is a source"),
        ("runtime/new/a.c", '"runtime/base/b.h"', "has no place"),
    ],
)
def test_only_downward_includes_pass(tmp_path, source, header, complaint):
    for path in (source, header[1:-1].replace("..", "runtime")):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"#include <sys/stat.h>\n#include {header}\n")
    result = subprocess.run(
        [sys.executable, CHECK, source], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert result.returncode == bool(complaint)
    assert complaint in result.stderr
