"""The pip that runs inside images. It runs from its own wheel, so a base needs none."""

import importlib.util
import shlex
from pathlib import Path

from envbuild.errors import Unavailable

# The last release for Python 3.8. One release for all images keeps the scripts that pip writes the same.
WHEEL = "pip-25.0.1-py3-none-any.whl"


def pip_wheel() -> Path:
    """virtualenv ships it unchanged, which lets a lock that names no pip build with no network."""
    package = importlib.util.find_spec("virtualenv")
    path = Path(package.origin if package and package.origin else "virtualenv").parent / "seed/wheels/embed" / WHEEL
    if not path.is_file():
        hint = "Install envbuild again, with the version of virtualenv that it asks for."
        raise Unavailable("no-pip", f"{path} is missing.", hint)
    return path


def pip_command(python: str, folder: str) -> str:
    """Shell words. No pip.conf or variable of the base can change what it does."""
    return f"PIP_CONFIG_FILE=/dev/null {shlex.quote(python)} -B {folder}/{WHEEL}/pip --isolated --no-cache-dir"
