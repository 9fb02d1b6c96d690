import subprocess

from tests.rig.engine import SMALL, PrivateEngine, wait_until
from tests.rig.engine_tap import tap
from tests.rig.faults import KillRun, race, small_disk


def test_kills_on_both_sides_of_the_move_and_at_random_lose_nothing(project):
    moving = ("promote", "rollback", "import")
    with KillRun(project, seed=1) as run:
        for command in moving:
            assert run.kill(command, "before the move") and run.kill(command, "after the move")
        assert run.outcomes == {(command, "killed", tag): 1 for command in moving for tag in ("old", "new")}
        for command in ("render", "gc"):
            assert any(run.kill(command, "at random") for _ in range(8)), f"no kill of {command} has landed"
        run.finish()


def test_a_command_whose_answer_from_the_engine_was_lost_says_whether_the_tag_moved(project, engine):
    a, b, c = project.generations("1", "2", "3")
    for manifest in (a, b, c):
        project("promote", manifest, project.channel)
    with tap(engine) as way:
        project.env["DOCKER_HOST"] = way.url
        way.hang_up(project.channel, "before the move")
        assert "The tag was not moved" in project.error("rollback", project.channel, code=3)
        assert (project.running(), len(project.history())) == ("3", 3)
        way.hang_up(project.channel, "after the move")
        assert project("rollback", project.channel)["manifest"] == b and way.sign is None
        assert (project.running(), len(project.history())) == ("2", 4)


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
        # Only the engine has this step's layer, so the backup needs the engine.
        project.matrix(packages=["app"], post_install=["touch /marker"])
        b = project.cell()["manifest"]
        process = project.start("promote", b, project.channel)
        wait_until(lambda: "backup" in process.stderr.readline(), "the copy to begin")
        engine.kill()
        assert "engine" in process.communicate()[1] and process.returncode == 3
        assert project("rollback", project.channel, code=None)["error"] and project.history() == [("promote", a)]
        engine.start()
        assert project.running() == "1"
        project("promote", b, project.channel)
        project("verify", project.channel)
