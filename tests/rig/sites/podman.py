"""A Podman with storage and settings of its own, which leaves the machine's alone."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.rig.cards import HostWithCards
from tests.rig.engine import BASE, CACHE, RUNTIMES, SMALL, PrivateEngine
from tests.rig.folders import new_private_folder

_SETTINGS = """
[containers]
# Podman's own limits need CAP_SYS_RESOURCE, which root lacks on some test machines.
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
netns = "none"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
runtime = "runc"
tmp_dir = "{folder}/state"
image_copy_tmp_dir = "{folder}/tmp"
[network]
network_config_dir = "{folder}/networks"
[engine.runtimes]
{runtimes}
"""
_STORAGE = '[storage]\ndriver = "overlay"\ngraphroot = "{folder}/root"\nrunroot = "{folder}/run"\n'
# Nothing but the tests' own registries, which have no certificate.
_REGISTRIES = '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n'


class PrivatePodman(HostWithCards):
    address = "podman://"

    def __init__(self):
        self.folder = new_private_folder()
        (self.folder / "tmp").mkdir()
        runtimes = [f'{name} = ["{self.runtime_program(name, variable)}"]' for name, variable in RUNTIMES.items()]
        files = {"CONF": _SETTINGS, "STORAGE_CONF": _STORAGE, "REGISTRIES_CONF": _REGISTRIES}
        self.env = {}
        for name, text in files.items():
            (self.folder / name).write_text(text.format(folder=self.folder, runtimes="\n".join(runtimes)))
            self.env[f"CONTAINERS_{name}"] = str(self.folder / name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.try_podman("rm", "--all", "--force", "--time=0")
        mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
        for mount in sorted((one for one in mounts if one.startswith(f"{self.folder}/")), reverse=True):
            subprocess.run(["umount", "-l", mount], check=False)
        shutil.rmtree(self.folder, ignore_errors=True)

    def try_podman(self, *arguments, stdin=None):
        command = ["podman", *map(str, arguments)]
        env = os.environ | self.env
        return subprocess.run(command, env=env, input=stdin, capture_output=True, text=True, check=False)

    def podman(self, *arguments, stdin=None):
        done = self.try_podman(*arguments, stdin=stdin)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def run(self, image, *command):
        return self.podman("run", "--rm", "--pull=never", image, *command)

    def inspect(self, image):
        done = self.try_podman("image", "inspect", image)
        return json.loads(done.stdout)[0] if done.returncode == 0 else None

    def leftovers(self):
        """With those of builds."""
        listing = ("ps", "--all", "--external", "--quiet")
        for _ in range(10):
            done = self.try_podman(*listing)
            # Podman's listing fails if a container is removed at that moment.
            if "container not known" not in done.stderr:
                break
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    def running(self):
        return len(self.podman("ps", "--quiet").split())

    def with_base(self, base=SMALL):
        if not self.inspect(f"localhost/{base}"):
            root = CACHE / "base.tar" if base == BASE else self._small_tar()
            self.podman("import", "--change", "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", root, base)
        return self

    def _small_tar(self):
        return PrivateEngine._small_tar(self)


@pytest.fixture(scope="session")
def _podman():
    with PrivatePodman() as podman:
        yield podman


@pytest.fixture
def podman_site(_podman):
    yield _podman
    _podman.unplug()
    assert _podman.leftovers() == [], "a container outlived its command"


@pytest.fixture
def podman_here(podman_site, monkeypatch):
    """For a test that calls envbuild's code in its own process."""
    for name, value in podman_site.env.items():
        monkeypatch.setenv(name, value)
    return podman_site
