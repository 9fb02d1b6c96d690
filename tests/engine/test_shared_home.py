"""Two users of one Unix group share a home, a project's folder and an engine."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.rig.folders import new_folder
from tests.rig.project import ROOT, Project
from tests.rig.servers import tcp_way_into

GROUP, ALICE, BOB = 61000, 61001, 61002


def as_user(user, staging):
    """Python and the source may lie in root's own folder. A private mount namespace opens the way to them alone."""
    needed = [Path(path).resolve() for path in (sys.base_prefix, ROOT, sys.prefix)]
    closed = {parent for path in needed for parent in path.parents if not parent.stat().st_mode & 0o001}
    steps = [["mkdir", "-p", *(f"{staging}/{index}" for index in range(len(needed)))]]
    steps += [["mount", "--bind", path, f"{staging}/{index}"] for index, path in enumerate(needed)]
    steps += [["mount", "-t", "tmpfs", "-o", "mode=755", "none", parent] for parent in sorted(closed)[:1]]
    for index, path in enumerate(needed):
        steps += [["mkdir", "-p", path], ["mount", "--bind", f"{staging}/{index}", path]]
    script = "".join(f"{shlex.join(map(str, step))}\n" for step in steps)
    script += f'umask 002; exec setpriv --reuid={user} --regid={user} --groups={GROUP} "$@"'
    return ["unshare", "--mount", "sh", "-ec", script, "sh"]


@pytest.fixture
def colleagues(engine):
    top = new_folder()
    with tcp_way_into(engine) as url:
        people = [Project(top / "project", engine, "shared") for _ in range(2)]
        for folder in (people[0].folder, people[0].home):
            folder.mkdir(exist_ok=True)
            os.chown(folder, 0, GROUP)
            folder.chmod(0o2775)
        for person, user in zip(people, (ALICE, BOB), strict=True):
            person.private = top / str(user)
            person.private.mkdir(mode=0o700)
            os.chown(person.private, user, user)
            person.env |= {"DOCKER_HOST": url, "HOME": str(person.private), "DOCKER_CONFIG": str(person.private)}
            person.launcher = as_user(user, top / "staging")
        yield people
    shutil.rmtree(top)


def test_each_can_render_over_roll_back_and_clean_up_after_the_other(colleagues):
    alice, bob = colleagues
    a, b = alice.generations("1", "2")
    for manifest in (a, b):
        alice("promote", manifest, alice.channel)
    assert (alice.home / "state.db").stat().st_uid == ALICE
    assert bob("rollback", bob.channel)["manifest"] == a
    assert [cell["status"] for cell in bob("render")["cells"]] == ["unchanged"] * 2
    bob.generations("1", "3")

    wheel = alice.wheel("secret", "1")
    matrix = alice.matrix(packages=["secret"], sources={"default": str(alice.wheels)}).rename(alice.private / "m.yaml")
    alice("lock", matrix)
    wanted = wheel.read_bytes()
    bob("gc", "--keep", "0")
    assert any(path.read_bytes() == wanted for path in (bob.home / "store/sha256").iterdir())
    assert {one["name"]: one["status"] for one in bob("doctor", code=None)["findings"]}["sharing"] == "ok"

    (alice.home / "state.db").chmod(0o644)
    assert "chmod -R g+w" in bob.error("promote", b, bob.channel, code=3)
