"""A small image for the MUSA stack with no framework, in a registry, for tests of how a runner starts a container."""

import json

import pytest
import yaml

from envbuild.stacks import load_stack
from tests.rig.engine import SMALL
from tests.rig.project import Project
from tests.rig.servers import Registry

AWKWARD = """a,b 'c' "d" $(echo e) `echo f` \\n} é"""
_ENTRYPOINT = '#!/bin/sh\nexport THROUGH=entrypoint\nexec "$@"\n'
# It prints what a container can see of its host.
_LOOK = """#!/usr/bin/python3
import glob, json, os, sys
shm = os.statvfs("/dev/shm")
with open("/proc/net/dev") as interfaces:
    network = [line.split(":")[0].strip() for line in interfaces if ":" in line]
print(json.dumps({
    "env": dict(os.environ), "words": sys.argv[1:], "folder": os.getcwd(), "home": os.listdir(os.environ["HOME"]),
    "cards": sorted(glob.glob("/dev/mtgpu*") + glob.glob("/dev/davinci*")), "user": os.getuid(),
    "shm": shm.f_blocks * shm.f_frsize, "network": network, "host": os.uname().nodename,
}))
"""
_CHECKS = [
    {"name": "card", "run": 'echo "fault: [$RIG_FAULT]"', "expect": "fault: []"},
    # Evidence keeps the output only of a check that fails.
    {"name": "look", "run": "/usr/bin/look && head -c 100000000 /dev/zero > /tmp/large && echo wrote && exit 1"},
    {"name": "hang", "run": "sleep 600"},
    {"name": "infra", "testinfra": "infra.py"},
]


class Toy:
    def __init__(self, builder, registry):
        self.builder, self._repository = builder, f"{registry.host}/ml/toy"
        files = {"/usr/bin/look": _LOOK, "/usr/bin/enter": _ENTRYPOINT}
        self._base = builder.engine.derive("rig/toy-on-cards:1", base=SMALL, files=files)
        builder.write("infra.py", "def test_python(host):\n    assert host.exists('python3')\n")
        self.ref = self.variant()

    def variant(self, stack="musa", **keys):
        """With the way to the cards of a shipped stack, and none of its packages."""
        run = load_stack(stack).run.compact()
        rules = [{"verdict": "supported", "reason": "It is a toy."}]
        self.builder.write("toy.yaml", yaml.safe_dump({"rules": rules, "run": run}))
        settings = {"stack": "./toy.yaml", "base": self._base, "checks": _CHECKS, "workdir": "/work dir"}
        settings |= {
            "entrypoint": ["/usr/bin/enter"],
            "cmd": ["look", AWKWARD],
            "env": {"OWN": AWKWARD, "LANG": "C.UTF-8"},
        }
        self.builder.matrix(**settings | keys)
        return self.builder.cell("--no-test", "--push", self._repository)["ref"]


def seen_by_check(reply):
    """What `look` printed."""
    (result,) = reply["checks"]
    line, wrote = result["output"].splitlines()
    assert wrote == "wrote"
    return json.loads(line)


@pytest.fixture(scope="session")
def toy_on_cards(_engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    with Registry(folder / "registry") as registry:
        yield Toy(Project(folder / "builder", _engine, "toy"), registry)


@pytest.fixture
def toy(toy_on_cards):
    """The toy image's tag in its registry."""
    return toy_on_cards.ref
