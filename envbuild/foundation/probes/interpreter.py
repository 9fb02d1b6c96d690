"""What choosing wheels for this Python, and installing them where pip would, needs to know."""

from __future__ import annotations

import importlib.util
import json
import os
import platform
import subprocess
import sys
import sysconfig
from typing import Any

from .inventory import installed, live_distributions

_IS_VENV = sys.prefix != sys.base_prefix or hasattr(sys, "real_prefix")


def _scheme() -> dict[str, str]:
    """`headers` is the folder in which each package gets one of its own."""
    paths = sysconfig.get_paths()
    scheme = {key: paths[key] for key in ("purelib", "platlib", "scripts", "data")}
    scheme["headers"] = paths["include"]
    if sys.version_info < (3, 10):
        scheme = _distutils_scheme() or _debian_scheme() or scheme
    if _IS_VENV:
        scheme["headers"] = f"{sys.prefix}/include/site/python{sysconfig.get_python_version()}"
    return {key: os.path.normpath(path) for key, path in scheme.items()}


def _distutils_scheme() -> dict[str, str] | None:
    """Before 3.10 pip asks distutils, and that is what distributions patched."""
    # setuptools would put its own distutils there, and its vendored packages on the search path.
    sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__name__ != "DistutilsMetaFinder"]
    try:
        distribution = importlib.import_module("distutils.dist").Distribution({"name": "package"})
    except ImportError:
        return None
    install = distribution.get_command_obj("install")
    install.finalize_options()
    scheme = {key: getattr(install, f"install_{key}") for key in ("purelib", "platlib", "scripts", "data")}
    return {**scheme, "headers": os.path.dirname(install.install_headers)}


def _debian_scheme() -> dict[str, str] | None:
    """Only Debian and Ubuntu ship a Python without distutils. This is what theirs would say."""
    if _IS_VENV or sys.prefix != "/usr":
        return None
    python = f"python{sysconfig.get_python_version()}"
    site = f"/usr/local/lib/{python}/dist-packages"
    others = {"scripts": "/usr/local/bin", "data": "/usr/local", "headers": f"/usr/local/include/{python}"}
    return {"purelib": site, "platlib": site, **others}


def _search_path(sites: list[str]) -> list[str]:
    """Python leaves out a site folder that does not exist yet. This container is thrown away."""
    if all(map(os.path.isdir, sites)):
        # The first is the probes' own folder.
        return sys.path[1:]
    for site in sites:
        os.makedirs(site, exist_ok=True)
    output = subprocess.check_output([sys.executable, "-Bc", "import json, sys; print(); print(json.dumps(sys.path))"])
    return list(json.loads(output.splitlines()[-1])[1:])


def _commands(folders: list[str]) -> dict[str, str]:
    """The scripts, such as pip and torchrun, that start this Python. By name."""
    found = {}
    for folder in filter(os.path.isdir, folders):
        for name in sorted(os.listdir(folder)):
            path = os.path.join(folder, name)
            if os.path.isfile(path) and os.access(path, os.X_OK) and _starts_this_python(path):
                found[name] = path
    return found


def _starts_this_python(script: str) -> bool:
    with open(script, "rb") as stream:
        first = stream.readline(256)
    words = first[2:].split() if first.startswith(b"#!") else []
    return bool(words) and os.path.realpath(os.fsdecode(words[0])) == os.path.realpath(sys.executable)


def describe(_: dict[str, Any]) -> dict[str, Any]:
    scheme = _scheme()
    library, library_version = platform.libc_ver()
    stdlib = sysconfig.get_path("stdlib")
    return {
        "version": platform.python_version(),
        "build": " ".join(sys.version.split()),
        "abi": "cp" + (sysconfig.get_config_var("SOABI") or "-").split("-")[1],
        "machine": platform.machine(),
        "glibc": library_version if library == "glibc" else None,
        "executable": sys.executable,
        "venv": sys.prefix if _IS_VENV else None,
        "is_externally_managed": not _IS_VENV and os.path.isfile(f"{stdlib}/EXTERNALLY-MANAGED"),
        "bytecode_suffix": os.path.basename(importlib.util.cache_from_source("a.py"))[1:],
        "bytecode_magic": importlib.util.MAGIC_NUMBER.hex(),
        "optimize": sys.flags.optimize,
        "scheme": scheme,
        "stdlib": stdlib,
        "search_path": _search_path([scheme["purelib"], scheme["platlib"]]),
        "commands": _commands([os.path.dirname(sys.executable), scheme["scripts"]]),
        "packages": {one.name: {"version": one.version, "requires": one.requires} for one in live_distributions()},
        "package_files": installed({})["package_files"],
    }
