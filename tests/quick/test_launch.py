"""Running a launch as a child process."""

import os

import pytest

from envbuild.runners.launch import CommandLine, EngineLaunch, ScriptLaunch


def interrupt(_output):
    raise KeyboardInterrupt


def test_output_goes_to_the_caller_and_the_command_has_no_input(capfd):
    output = bytearray()
    assert ScriptLaunch("echo out; echo error >&2; cat; exit 7").run(output.extend) == 7
    assert output == b"out\nerror\n"
    assert capfd.readouterr() == ("", "")


def test_the_program_gets_the_proxy_with_its_login_quoted(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://user:a/b@127.0.0.1:3128")
    output = bytearray()
    CommandLine(["printenv", "https_proxy"]).run(output.extend)
    assert output == b"http://user:a%2Fb@127.0.0.1:3128\n"


def test_a_signal_gives_the_exit_code_that_a_shell_would():
    assert CommandLine(["sh", "-c", "kill -KILL $$"]).run(interrupt) == 137


def test_an_interrupt_lets_the_program_clean_up(tmp_path):
    script = f"trap 'echo $$ > {tmp_path}/stopped; exit' INT TERM; sleep 600 & echo begun; wait"
    with pytest.raises(KeyboardInterrupt):
        ScriptLaunch(script).run(interrupt)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "stopped").read_text()), 0)


def test_an_interrupt_removes_an_engines_container_by_name(tmp_path):
    engine = f'echo "$@" >> {tmp_path}/calls; [ $1 = rm ] || {{ echo begun; exec sleep 600; }}'
    launch = EngineLaunch(["sh", "-c", engine, "engine"], ["image"], ["rm"])
    with pytest.raises(KeyboardInterrupt):
        launch.run(interrupt)
    started, removed, *_ = (tmp_path / "calls").read_text().splitlines()
    assert started == f"run --name={removed.removeprefix('rm ')} image"


def test_the_removal_goes_through_the_same_proxy_as_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://user:a/b@127.0.0.1:3128")
    engine = f"printenv https_proxy >> {tmp_path}/proxies; [ $1 = rm ] || {{ echo begun; exec sleep 600; }}"
    with pytest.raises(KeyboardInterrupt):
        EngineLaunch(["sh", "-c", engine, "engine"], ["image"], ["rm"]).run(interrupt)
    started, removed, *_ = (tmp_path / "proxies").read_text().splitlines()
    assert removed == started
