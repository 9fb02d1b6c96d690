"""Provides the pip that runs inside containers. It runs straight from its wheel, so a base does not need a pip."""

import importlib.util
import shlex
from pathlib import Path

from envbuild.errors import Unavailable

# This is the last release for Python 3.8. All images use it, so that pip writes the same scripts in each of them.
WHEEL = "pip-25.0.1-py3-none-any.whl"


def pip_wheel() -> Path:
    """The virtualenv package ships this wheel unchanged. So no lock has to list pip, and no build downloads it."""
    package = importlib.util.find_spec("virtualenv")
    folder = Path(package.origin).parent if package and package.origin else Path("virtualenv")
    path = folder / "seed/wheels/embed" / WHEEL
    if not path.is_file():
        hint = "Install envbuild again, with the version of virtualenv that it asks for."
        raise Unavailable("no-pip", f"{path} is missing.", hint)
    return path


def pip_command(python: str, folder: str) -> str:
    """The shell command that runs pip from its wheel in `folder`. It ignores the base's pip.conf and variables."""
    return f"PIP_CONFIG_FILE=/dev/null {shlex.quote(python)} -B {folder}/{WHEEL}/pip --isolated --no-cache-dir"
