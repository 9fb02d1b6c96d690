"""Hosts with Apptainer and a stand-in card. Each has a /dev and a /usr of its own, so the machine's are untouched."""

import os
import shlex
import shutil
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.rig.engine import CACHE
from tests.rig.folders import new_folder

pytest_plugins = ["tests.rig.toy_on_cards"]

# It keeps the new namespaces until its input is closed.
_HOST = """
cd "$1"
mkdir usr usr-work dev dev-work devices apptainer
mount --rbind /dev devices
mount -t overlay -o "lowerdir=$2/usr,upperdir=usr,workdir=usr-work" none /usr
mount -t overlay -o lowerdir=/dev,upperdir=dev,workdir=dev-work none /dev
mount --bind devices/pts /dev/pts
mount -t tmpfs none /dev/shm
mount --bind "$3" apptainer
# So that what a test mounts later reaches the host's daemons. It stays a slave of the machine.
mount --make-rshared /
hostname "$4"
echo ready
read -r _
"""
# In place of a driver, this tells the stand-in device how many cards' nodes the container was given.
_APPTAINER = """#!/bin/bash
cards=$(printf '%s\\n' "$@" | grep -cE '^type=bind,"source=/dev/(mtgpu\\.|davinci)[0-9]')
if [ "$cards" != 0 ]; then
  . /usr/lib/rig-card
  export APPTAINERENV_RIG_CARDS=$cards APPTAINERENV_RIG_CARD=$name APPTAINERENV_RIG_FAULT=$fault
fi
PATH=PREFIX/bin:$PATH exec PREFIX/bin/apptainer "$@"
"""
HOST_PATH = "/usr/local/bin:/usr/bin:/usr/sbin"


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


class Host:
    def __init__(self, folder, name, *, software=None, network=()):
        """`software` is an unpacked package's /usr. `network` is the command that gives the host its network."""
        self.folder, self.name = folder / name, name
        self.folder.mkdir()
        arguments = [self.folder, f"{software}:" if software else "", CACHE / "apptainer", name]
        command = [*network, "unshare", "--mount", "--propagation=slave", "--uts", "sh", "-ec", _HOST, "sh", *arguments]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self._process.stdout.readline() == "ready\n"
        self.pid = self._process.pid
        # A command that runs its arguments there.
        self.enter = ["nsenter", f"--target={self.pid}", "--mount", "--uts", "--net"]
        self._added = []
        write_program(self.path("/usr/bin/apptainer"), _APPTAINER.replace("PREFIX", f"{self.folder}/apptainer"))

    def path(self, path):
        """A path of that host, as this process reaches it."""
        return Path(f"/proc/{self.pid}/root{path}")

    def call(self, *command):
        subprocess.run([*self.enter, *command], check=True)

    def add_way_in(self, folder, program):
        """A program of that name in the folder runs the host's own, on the host."""
        enter = f'{shlex.join(self.enter)} --wdns="$PWD"'
        write_program(folder / program, f'#!/bin/sh\nPATH={HOST_PATH} exec {enter} {program} "$@"\n')

    def plug_in(self, tools, *, name="MTT S5000", count=1, fault="", node="/dev/mtgpu.", first=0):
        """`tools` maps a path on the host to a file's text."""
        self.unplug()
        card = f"name={shlex.quote(name)} fault={shlex.quote(fault)}\n"
        for path, text in {**tools, "/usr/lib/rig-card": card}.items():
            self._added.append(self.path(path))
            write_program(self.path(path), text)
        for number in range(first, first + count):
            self._added.append(self.path(f"{node}{number}"))
            os.mknod(self._added[-1], stat.S_IFCHR | 0o666, os.makedev(1, 3))

    def unplug(self):
        while self._added:
            self._added.pop().unlink()

    def stop(self):
        self._process.communicate("\n", timeout=60)


def containers_of(folder):
    """The processes in containers whose SIF lies in the folder."""
    mark, found = f"\0APPTAINER_CONTAINER={folder}/".encode(), []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark in b"\0" + (process / "environ").read_bytes():
                found.append(process.name)
    return found


class ApptainerSite:
    address = "apptainer://"

    def __init__(self, folder, shared):
        self.folder, self.shared = folder, shared
        self.host = Host(folder, "workstation")
        self.plug_in, self.unplug = self.host.plug_in, self.host.unplug
        # envbuild starts each container from bash, so this puts the containers on the host with the card.
        for program in ("bash", "apptainer"):
            self.host.add_way_in(folder / "bin", program)
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        self.env = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "TMPDIR": str(self.temporary)}
        self.env |= {"ENVBUILD_SHARED": str(shared), "APPTAINER_CONFIGDIR": str(folder / "config")}

    def running(self):
        return len(containers_of(self.shared))

    def leftovers(self):
        return [*containers_of(self.shared), *os.listdir(self.temporary)]


@pytest.fixture(scope="session")
def shared_folder():
    """One for Apptainer and Slurm, so that each SIF is made once."""
    if not (CACHE / "apptainer").is_dir():
        pytest.skip("Apptainer comes from conda-forge: put micromamba on PATH, and run scripts/setup-tests")
    folder = new_folder(on_disk=True)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def apptainer_site(shared_folder):
    site = ApptainerSite(new_folder(), shared_folder)
    yield site
    site.host.stop()
    shutil.rmtree(site.folder)
