"""The `mxjit` command, which is a program inside the package."""

import os
import sys

from ._c import PREFIX


def main() -> None:
    program = str(PREFIX / "bin" / "mxjit")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
