"""Compiles what `install_wheels.py --no-bytecode` left under ROOT, to the same places under TARGET.

usage: add_bytecode.py ROOT TARGET
"""

import os
import sys

from install_wheels import PREFIX, compile_all, fix_times  # type: ignore[import-not-found]


def main(root: str, target: str) -> None:
    os.umask(0o022)
    os.makedirs(target + PREFIX)
    paths = [os.path.join(folder, name)[len(root) :] for folder, _, names in os.walk(root) for name in names]
    compile_all(paths, root, target)
    fix_times(target + PREFIX)


if __name__ == "__main__":
    main(*sys.argv[1:])
