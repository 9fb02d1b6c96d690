"""Writes under ROOT/envbuild the bytecode that `install_wheels.py --no-bytecode` leaves out, and nothing else.

usage: compile_wheels.py ROOT FOLDER [SHA256:FILE ...]
"""

import os
import sys
import tempfile
import zipfile

from install_wheels import PREFIX, compile_all, extract, fix_times, verify  # type: ignore[import-not-found]


def main(root: str, folder: str, *wheels: str) -> None:
    os.umask(0o022)
    os.makedirs(root + PREFIX)
    modules = []
    with tempfile.TemporaryDirectory() as sources:
        for sha256, _, name in (wheel.partition(":") for wheel in wheels):
            verify(os.path.join(folder, name), sha256)
            with zipfile.ZipFile(os.path.join(folder, name)) as wheel:
                modules += [extract(wheel, one, sources) for one in wheel.infolist() if one.filename.endswith(".py")]
        fix_times(root, [PREFIX, *compile_all(modules, sources, root)])


if __name__ == "__main__":
    main(*sys.argv[1:])
