"""Plans /envbuild: links that give Python, its commands and its libraries the same paths in every image."""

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
    # The links and scripts, by their paths relative to /envbuild.
    entries: dict[str, Generated]
    # A login shell resets PATH, and this script sets it again.
    login_script: Generated
    # The values may refer to other variables, as in a matrix's `env`.
    variables: dict[str, str]


def shortcuts_for(placement: Placement, python: Python, path_variable: str) -> Shortcuts:
    # The base's own lib folder is not linked whole: on LD_LIBRARY_PATH, conda's would break the system's programs.
    entries = _data_links(placement, python) | _commands(placement, python)
    entries[f"lib/python{python.minor_version}/site-packages"] = Generated(link=python.scheme["platlib"])
    entries["lib64"] = Generated(link="lib")

    path_prefix, path_suffix = _path_additions(python, path_variable)
    variables = {}
    if python.venv:
        variables["VIRTUAL_ENV"] = python.venv
    variables["PATH"] = f"{path_prefix}:$PATH{path_suffix}"
    if python.is_externally_managed:
        variables["PIP_BREAK_SYSTEM_PACKAGES"] = "1"
    # `${PATH#prefix:}` drops the prefix if PATH still starts with it, so that it is not there twice.
    login_script = Generated(f'export PATH="{path_prefix}:${{PATH#{path_prefix}:}}{path_suffix}"\n')
    return Shortcuts(entries, login_script, variables)


def _path_additions(python: Python, path_variable: str) -> tuple[str, str]:
    """Return the text that goes before the image's PATH, and the text that goes after it."""
    prefix = f"{ENVIRONMENT}/bin"
    if python.venv:
        prefix = f"{python.venv}/bin:{prefix}"
    # A later `pip install` puts its commands in this folder.
    scripts = python.scheme["scripts"]
    if scripts in f"{prefix}:{path_variable}".split(":"):
        return prefix, ""
    return prefix, f":{scripts}"


def _commands(placement: Placement, python: Python) -> dict[str, Generated]:
    """Return the entries of /envbuild/bin. Where two commands have the same name, the later step here wins."""
    tree = placement.tree
    scripts = python.scheme["scripts"]
    interpreter = _interpreter(python)
    commands = {}
    for name, path in python.commands.items():
        # The base's command may have been removed with its package.
        if tree.get(tree.real(path)):
            commands[name] = Generated(link=path)
    commands["python3"] = interpreter
    commands[f"python{python.minor_version}"] = interpreter
    for name in placement.names_in(tree.real(scripts)):
        commands[name] = Generated(link=f"{scripts}/{name}")
    commands["python"] = interpreter
    return {f"bin/{name}": entry for name, entry in commands.items()}


def _interpreter(python: Python) -> Generated:
    if python.venv:
        # Python finds its virtual environment from the path that started it, so a link would lose the environment.
        return Generated(f'#!/bin/sh\nexec {shlex.quote(python.executable)} "$@"\n', mode=0o755)
    return Generated(link=python.executable)


def _data_links(placement: Placement, python: Python) -> dict[str, Generated]:
    """Link to the files that wheels put outside site-packages, such as mkl's libraries and Jupyter's share folder."""
    prefix = python.scheme["data"]
    links = {}
    for wheel in placement.wheels:
        for folder, names in wheel.files.items():
            if not _is_data_folder(folder, python):
                continue
            for name in names:
                # Each link is at most two levels deep, such as lib/libmkl.so or share/jupyter.
                parts = f"{folder}/{name}".removeprefix(f"{prefix}/").split("/")
                target = "/".join(parts[:2])
                # /envbuild/lib64 is itself a link to lib.
                links[target.replace("lib64/", "lib/", 1)] = Generated(link=f"{prefix}/{target}")
    # This must be a real folder, because it holds the link to site-packages.
    links.pop(f"lib/python{python.minor_version}", None)
    return links


def _is_data_folder(folder: str, python: Python) -> bool:
    scheme = python.scheme
    if not is_inside(folder, scheme["data"]):
        return False
    code_folders = (scheme["purelib"], scheme["platlib"], scheme["scripts"], f"{scheme['data']}/bin")
    return not any(is_inside(folder, code_folder) for code_folder in code_folders)
