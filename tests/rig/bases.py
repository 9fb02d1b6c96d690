"""The kinds of Python that bases have. Each base holds toy 1, installed by that Python's own pip."""

import pytest

from tests.rig import packages
from tests.rig.engine import BASE, CACHE

KINDS = ("debian", "venv", "conda")
SITES = {
    "debian": packages.SITE,
    "venv": "/opt/py/lib/python3.11/site-packages",
    "conda": "/opt/conda/lib/python3.8/site-packages",
}
PYTHONS = {"debian": "/usr/bin/python3", "venv": "/opt/py/bin/python", "conda": "/opt/conda/bin/python"}
COMMAND = "[console_scripts]\ntoy = toy:main\n"


def toy_files(version):
    """Each version has files and folders that the other lacks."""
    return {
        "toy/__init__.py": f"VERSION = {version!r}\ndef main(): print(VERSION)\n",
        f"toy/only_in_{version}/__init__.py": "",
        f"toy/only_in_{version}.txt": "",
        "toy/folder_or_file" + ("/inner.txt" if version == "1" else ""): "",
        f"toy-{version}.data/data/share/toy/{version}.txt": "",
    }


def with_toy(engine, kind, folder):
    tag = f"rig/{kind}-with-toy:1"
    if engine.inspect(tag):
        return tag
    if kind == "conda" and not (CACHE / "conda").is_dir():
        pytest.skip("a conda base needs micromamba")
    packages.wheel(folder, "toy", "1", files=toy_files("1"), entry_points=COMMAND + "old-toy = toy:main")
    install = "-m pip install --no-index /mnt/toy-1-py3-none-any.whl"
    steps = {
        # As Debian's python3-pip would be: outside the folder that pip installs to.
        "debian": "python3 -m zipfile -e /usr/share/python-wheels/pip-*.whl /usr/lib/python3/dist-packages"
        f" && python3 {install} --break-system-packages",
        "venv": f"python3 -m venv /opt/py && /opt/py/bin/python {install}",
        "conda": f"python {install}",
    }
    lines = [f"FROM {engine.with_conda_base() if kind == 'conda' else BASE}"]
    lines += [f"RUN --mount=type=bind,target=/mnt {steps[kind]}"]
    lines += ["ENV PATH=/opt/py/bin:$PATH"] if kind == "venv" else []
    engine.docker("build", "--network=none", "-t", tag, "-f", "-", folder, stdin="\n".join(lines))
    return tag
