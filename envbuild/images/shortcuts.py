"""/envbuild: paths that are the same in every image, wherever its Python keeps things."""

import shlex
from dataclasses import dataclass

from envbuild.buildkit.context import Generated
from envbuild.foundation.descriptions import Python
from envbuild.foundation.file_tree import is_inside
from envbuild.images.placement import Placement
from envbuild.model.names import ENVIRONMENT

LOGIN_SCRIPT = "/etc/profile.d/zz-envbuild.sh"


@dataclass(frozen=True)
class Shortcuts:
    # By path from /envbuild.
    entries: dict[str, Generated]
    # A login shell resets PATH.
    login_script: Generated
    # As a matrix would write them.
    variables: dict[str, str]


def shortcuts_for(placement: Placement, python: Python, path_variable: str) -> Shortcuts:
    # The base's own lib folder is not linked whole: on LD_LIBRARY_PATH, conda's would break the system's programs.
    entries = _data_links(placement, python) | _commands(placement, python)
    entries[f"lib/python{python.minor_version}/site-packages"] = Generated(link=python.scheme["platlib"])
    entries["lib64"] = Generated(link="lib")

    first = f"{ENVIRONMENT}/bin"
    variables = {}
    if python.venv:
        first = f"{python.venv}/bin:{first}"
        variables["VIRTUAL_ENV"] = python.venv
    # For the commands of a later `pip install`.
    scripts = python.scheme["scripts"]
    last = "" if scripts in f"{first}:{path_variable}".split(":") else f":{scripts}"
    variables["PATH"] = f"{first}:$PATH{last}"
    if python.is_externally_managed:
        variables["PIP_BREAK_SYSTEM_PACKAGES"] = "1"
    return Shortcuts(entries, Generated(f'export PATH="{first}:${{PATH#{first}:}}{last}"\n'), variables)


def _commands(placement: Placement, python: Python) -> dict[str, Generated]:
    tree, scripts = placement.tree, python.scheme["scripts"]
    commands = {name: Generated(link=path) for name, path in python.commands.items() if tree.get(tree.real(path))}

    interpreter = Generated(link=python.executable)
    if python.venv:
        # Python finds its virtual environment by the path that it was started by, so a link would lose it.
        interpreter = Generated(f'#!/bin/sh\nexec {shlex.quote(python.executable)} "$@"\n', 0o755)
    commands |= dict.fromkeys(("python3", f"python{python.minor_version}"), interpreter)
    commands |= {name: Generated(link=f"{scripts}/{name}") for name in placement.names_in(tree.real(scripts))}
    commands["python"] = interpreter
    return {f"bin/{name}": entry for name, entry in commands.items()}


def _data_links(placement: Placement, python: Python) -> dict[str, Generated]:
    """To what wheels put beside the packages, such as mkl's libraries and Jupyter's share folder."""
    prefix = python.scheme["data"]
    not_data = (*(python.scheme[kind] for kind in ("purelib", "platlib", "scripts")), f"{prefix}/bin")
    links = {}
    for wheel in placement.wheels:
        for folder, names in wheel.files.items():
            if not is_inside(folder, prefix) or any(is_inside(folder, other) for other in not_data):
                continue
            for name in names:
                top = "/".join(f"{folder}/{name}".removeprefix(f"{prefix}/").split("/")[:2])
                links[top.replace("lib64/", "lib/", 1)] = Generated(link=f"{prefix}/{top}")
    links.pop(f"lib/python{python.minor_version}", None)
    return links
