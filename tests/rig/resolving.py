"""Locks a matrix's Python packages with no engine, for a Python that is only described."""

import os

from envbuild.downloads.downloader import Downloader
from envbuild.home.store import Store
from envbuild.matrix.load import load_matrix
from envbuild.packages.project_sources import ProjectSources
from envbuild.packages.target import Target
from envbuild.packages.wheelhouse import Wheelhouse
from envbuild.packages.wheels import WheelLocker
from envbuild.progress import Progress


class Transcript(Progress):
    def __init__(self):
        super().__init__()
        self.lines = []

    def say(self, message):
        self.lines.append(message)


def set_pip_and_proxies(monkeypatch, **variables):
    """These variables, and none of this machine's."""
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in ({"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1"} | variables).items():
        monkeypatch.setenv(name, value)


def resolve(project, *, base=None, previous=(), upgraded=(), sources=None, progress=None, builder=None):
    """`base` maps the name of each package that the base has to its version. `builder` takes source builds."""
    spec = load_matrix(project.folder / "envbuild.yaml", sources).specs["default"]
    installed = {name: {"version": version, "requires": []} for name, version in (base or {}).items()}
    target = Target("3.11.2", "cp311", "x86_64", "2.36", installed)
    progress = progress or Progress()
    downloader = Downloader(Store(project.home / "store"), progress, offline=False)
    locker = WheelLocker(spec, target, Wheelhouse(downloader), ProjectSources(downloader, progress), builder, progress)
    return locker.lock(previous, upgraded, same_foundation=True)


def pins(resolution):
    return {wheel.name: wheel.version for wheel in resolution.wheels}
