"""Checks that the given C files include only what their folders may depend on."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path


def under(top: str, names: str) -> list[str]:
    return [f"{top}/{name}" for name in names.split()]


# A folder may include the public headers, its own, and those of the folders before it.
LIBRARY = [
    *under("runtime", "include base expression problem program drivers host reference"),
    *under("runtime", "store device launch workload plan checkpoint"),
    *under("compiler", "ir targets planning"),
    *under("templates", "common weights quantize gemm moe"),
    "simulator",
    *under("compiler", "lua driver tuning experiment"),
]
COMMAND = [*under("cli", "common report run bench"), "cli"]

# These know nothing of mxjit and keep no state, so the command may have them too.
UTILITIES = {
    f"runtime/base/{name}.h" for name in ("arithmetic", "clock", "files", "lfs", "parallel")
}


def complaints(path: Path) -> Iterator[str]:
    folder = path.parent.as_posix()
    layers = COMMAND if path.parts[0] == "cli" else LIBRARY
    if folder not in layers:
        yield f"{path}: {folder} has no place among the layers of cmake/check_layers.py"
        return
    allowed = layers[: layers.index(folder) + 1]
    for number, line in enumerate(path.read_text().splitlines(), start=1):
        found = re.match(r'\s*#\s*include\s*["<](.*?/.*?)[">]', line)
        if not found or not (Path(found[1]).exists() or found[1].startswith(".")):
            continue
        header = found[1]
        if header.endswith(".c"):
            yield f"{path}:{number}: {header} is a source, not a header"
        elif Path(header).parent.as_posix() not in allowed and header not in UTILITIES:
            yield f"{path}:{number}: {folder} may not depend on {header}"


def main() -> None:
    tops = {folder.split("/")[0] for folder in LIBRARY + COMMAND}
    paths = [path for path in map(Path, sys.argv[1:]) if path.parts[0] in tops]
    sys.exit("\n".join(line for path in paths for line in complaints(path)) or None)


if __name__ == "__main__":
    main()
