"""Toy packages in two versions each, and environments of them in a registry, for bisect."""

import pytest
import requests

from tests.rig.project import Project
from tests.rig.servers import Registry

PRINT_VERSIONS = "import app, lib; print(app.VERSION, lib.VERSION)"


def commands(name):
    return f"[console_scripts]\n{name} = app:main\n"


def app_files(version):
    """Each version has files and folders that the other lacks."""
    return {
        "app/__init__.py": f"VERSION = {version!r}\ndef main(): print('app', VERSION)\n",
        f"app/only_in_{version}/__init__.py": "",
        "app/folder_or_file" + ("/inner.txt" if version == "1" else ""): "",
        f"app-{version}.data/data/share/app-{version}/notes.txt": "",
    }


class Upgrades:
    """A team's build machine. Each of its environments is pushed, and none is tested."""

    def __init__(self, folder, engine, registry):
        self.builder, self.registry = Project(folder / "builder", engine, "upgrades"), registry
        self.repository = f"{registry.host}/ml/upgrades"
        for version in "12":
            self.builder.wheel("app", version, files=app_files(version), entry_points=commands(f"app{version}"))
            self.builder.wheel("lib", version)
            self.builder.wheel("client", version, [f"core=={version}", "gone" if version == "1" else "come"])
            self.builder.wheel("core", version)
            self.builder.write(f"notes-{version}.txt", version)
        self.builder.wheel("gone", "1", files={"space/gone.py": ""})
        self.builder.wheel("come", "1")
        self.builder.wheel("steady", "1", files={"space/steady.py": ""})
        self.builder.wheel("own", "2")

    def push(self, **keys):
        self.builder.matrix(**keys)
        return self.builder.cell("--no-test", "--push", self.repository)

    def tags(self):
        return set(requests.get(f"http://{self.registry.host}/v2/ml/upgrades/tags/list", timeout=60).json()["tags"])


@pytest.fixture(scope="session")
def upgrades(_engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgrades")
    with Registry(folder / "registry") as registry:
        yield Upgrades(folder, _engine, registry)


@pytest.fixture(scope="session")
def two_changes(upgrades):
    """GOOD and BAD. The new lib fails the check `versions`."""
    checks = [{"name": "versions", "run": f"python -c '{PRINT_VERSIONS}; assert lib.VERSION == \"1\"'"}]
    return [upgrades.push(packages=[f"app=={one}", f"lib=={one}"], checks=checks)["ref"] for one in "12"]
