"""What a build needs of each kind of engine."""

import itertools

import pytest

from envbuild.model.proving import RunOptions
from envbuild.progress import Progress
from envbuild.runners.launch import RunRequest
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import WORK, Access, Job, run_job
from envbuild.session import Session
from tests.rig.engine import SMALL


@pytest.fixture(params=["docker", "podman"])
def site(request):
    if request.param == "podman":
        return request.getfixturevalue("podman_here").with_base()
    return request.getfixturevalue("docker_site")


@pytest.fixture
def runner(site, tmp_path, monkeypatch):
    monkeypatch.setenv("ENVBUILD_HOME", str(tmp_path))
    return Session(Progress()).runner_named(site.address)


def shell(script, timeout=60, access=None, **details):
    return Job(SMALL, ["/bin/sh", "-c", script], timeout, access or Access(), **details)


def test_a_job_gives_back_its_output_and_exit_code(runner):
    outcome = run_job(runner, shell('echo "$WORD" >&2; exit 7', access=Access(env={"WORD": "a 'b' $c"})))
    assert (outcome.exit_code, outcome.output, outcome.timed_out) == (7, "a 'b' $c\n", False)


def test_variables_and_arguments_arrive_as_they_are(runner):
    env = {"LINES": "a\nb=c\r", "QUOTED": ' "a" # b ', "EMPTY": ""}
    script = 'printf "%s|" "$LINES" "$QUOTED" "${EMPTY-unset}" "$0"'
    job = Job(SMALL, ["/bin/sh", "-c", script, "--rm"], 60, Access(env=env))
    assert run_job(runner, job).output == 'a\nb=c\r| "a" # b ||--rm|'


@pytest.mark.parametrize("site", ["docker"], indirect=True)
def test_output_that_docker_leaves_out_of_a_followed_log_is_not_lost(runner, monkeypatch):
    """Docker 20.10 does that by itself, but only now and then."""
    logs = runner.engine.api.logs

    def first_line_only(name, *, follow, **options):
        stream = logs(name, follow=follow, **options)
        return itertools.islice(stream, 1) if follow else stream

    monkeypatch.setattr(runner.engine.api, "logs", first_line_only)
    heard = []
    outcome = run_job(
        runner, shell("echo a; sleep 0.2; echo b; printf c", on_output=lambda _, chunk: heard.append(chunk))
    )
    assert outcome.output == b"".join(heard).decode() == "a\nb\nc"


def test_a_job_may_end_with_the_engines_own_exit_code(runner):
    assert run_job(runner, shell("exit 125")).exit_code == 125


def test_any_user_can_read_the_files(runner):
    outcome = run_job(runner, shell(f"cat {WORK}/a/b", files={f"{WORK}/a/b": b"text"}, user="1234"))
    assert (outcome.exit_code, outcome.output) == (0, "text")


def test_files_go_in_and_come_out(runner):
    job = shell(f"mkdir {WORK}/out && cat {WORK}/in {WORK}/in > {WORK}/out/twice", files={f"{WORK}/in": b"\0\xff"})
    with runner.created(job) as container:
        container.run()
        assert {name: b"".join(data) for name, data in container.files_in(f"{WORK}/out")} == {"twice": b"\0\xff" * 2}


def test_a_job_ends_at_its_deadline(runner):
    assert run_job(runner, shell("sleep 600", timeout=0.5)).timed_out


def test_a_command_that_cannot_start_says_why(runner):
    outcome = run_job(runner, Job(SMALL, ["/absent"], 60, Access()))
    assert outcome.exit_code is None and "/absent" in outcome.output


def test_a_job_gets_the_cards_or_is_told_why_not(runner, site):
    site.plug_in({}, count=2)
    options = RunOptions(runtimes=["mt"], select="MTHREADS_VISIBLE_DEVICES")
    cards = runner.device_access(SMALL, options, DeviceRequest())
    assert run_job(runner, shell("echo $RIG_CARDS", access=cards.access)).output == "2\n"
    assert "no runtime 'absent'" in runner.device_access(SMALL, options, DeviceRequest("absent")).obstacle


def test_a_launch_passes_on_its_output_and_an_interrupt_removes_its_container(runner):
    def launch(script):
        return runner.launch(SMALL, Access(), RunRequest(["/bin/sh", "-c", script], network="none"))

    output = bytearray()
    assert launch("cat; echo error >&2; exit 7").run(output.extend) == 7
    assert output == b"error\n"

    def interrupt(_output):
        assert [container for container in runner.running() if container.name.startswith("envbuild-run-")]
        raise KeyboardInterrupt

    # As the first process of a container, sleep ignores SIGTERM.
    with pytest.raises(KeyboardInterrupt):
        launch("echo begun; exec sleep 600").run(interrupt)
    assert runner.running() == []
