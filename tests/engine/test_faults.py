import subprocess
import sys

import pytest

from tests.rig.engine import SMALL, PrivateEngine, wait_until
from tests.rig.faults import COMMANDS, KillRun, race, small_disk


def test_kills_at_random_moments_lose_nothing(project):
    run = KillRun(project, seed=1)
    for command in COMMANDS * 2:
        run.kill(command)
    run.finish()
    assert sum(run.outcomes.values()) == 10


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("where", ["engine", "registry"])
def test_a_kill_just_before_or_after_the_tag_moves_is_settled_by_the_next_command(project, registry, where, moment):
    channel = project.channel if where == "engine" else f"{registry.host}/train:prod"
    a, b = project.generations("1", "2")
    project("promote", a, channel)
    script = f"""
import os
from envbuild.cli.main import main
from envbuild.releases.channels import {where.title()}Channel as Channel
point = Channel.point
Channel.point = lambda *arguments: ({moment == "after"} and point(*arguments), os.kill(os.getpid(), 9))
main()"""
    killed = subprocess.run([sys.executable, "-c", script, "promote", b, channel], env=project.env, capture_output=True)
    assert killed.returncode == -9
    assert project.history(channel) == [("promote", a), ("promote", b)][: 1 + (moment == "after")]
    project("verify", channel)


def test_eight_processes_make_one_straight_history(project):
    assert len(race(project, project.generations("1", "2", "3"), processes=8, turns=2, seed=1)) > 4


def test_a_full_disk_gives_a_clear_error_and_loses_nothing(project):
    with small_disk(project.home, "6m") as resize:
        a, b = project.generations("1", "2")
        assert project("promote", a, project.channel, code=3)["error"]["code"] == "disk-full"
        assert project.engine.inspect(project.channel) is None
        resize("600m")
        for manifest in (a, b):
            project("promote", manifest, project.channel)
        subprocess.run(["dd", "if=/dev/zero", f"of={project.home}/filler", "bs=4k"], capture_output=True)
        for command in (("rollback", project.channel), ("export", a, "-o", "home/export"), ("test", a)):
            assert project(*command, code=3)["error"]["code"] == "disk-full"
        assert (project.running(), len(project.history())) == ("2", 2)
        (project.home / "filler").unlink()
        project("rollback", project.channel)
        project("verify", project.channel)


def test_an_engine_that_dies_mid_command_gives_a_clear_error_and_loses_nothing(new_project, _engine):
    with PrivateEngine(runtimes={}) as engine:
        project = new_project(engine.with_base(SMALL))
        (a,) = project.generations("1")
        project("promote", a, project.channel)
        # Only the engine has this step's layer, so the second copy needs the engine.
        project.matrix(packages=["app"], post_install=["touch /marker"])
        b = project.cell()["manifest"]
        process = project.start("promote", b, project.channel)
        wait_until(lambda: "second copy" in process.stderr.readline(), "the copy to begin")
        engine.kill()
        assert "engine" in process.communicate()[1] and process.returncode == 3
        assert project("rollback", project.channel, code=None)["error"] and project.history() == [("promote", a)]
        engine.start()
        assert project.running() == "1"
        project("promote", b, project.channel)
        project("verify", project.channel)
