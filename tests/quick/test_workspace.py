"""The Python API: it mirrors the command line, and leaves the process that calls it as it was."""

import inspect
import json
import os
import pickle
import socket
import stat
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
import typer

import envbuild
from envbuild import EnvbuildError, Progress, Workspace, tasks
from envbuild.cli.main import app
from envbuild.foundation.foundations import Foundations
from envbuild.model.urls import Url
from envbuild.workspace.arguments import as_keys
from tests.rig import invented
from tests.rig.homes import session_in
from tests.rig.project import ROOT
from tests.rig.resolving import Transcript, set_pip_and_proxies
from tests.rig.servers import serve

COMMANDS = typer.main.get_command(app).commands
# What the command line finds out for itself, or does with the terminal.
ONLY_IN_PYTHON = {"password", "terminal", "on_output"}


@pytest.fixture
def work(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("DOCKER_HOST", project.env["DOCKER_HOST"])
    return Workspace(project.home)


@pytest.fixture
def releases(project):
    ledger = session_in(project.home).ledger
    manifests = [ledger.add_manifest(invented.manifest(cell, {"numpy": cell})) for cell in ("1.26.4", "2.3.5")]
    for manifest in manifests:
        invented.release(ledger, "train:prod", manifest)
    return [manifest.id for manifest in manifests]


def error_of(method, *arguments, **keywords):
    with pytest.raises(EnvbuildError) as caught:
        method(*arguments, **keywords)
    return caught.value


@pytest.mark.parametrize("name", COMMANDS)
def test_a_method_takes_its_commands_arguments_in_order_and_its_flags_as_keywords(name):
    parameters = list(inspect.signature(getattr(Workspace(), name.replace("import", "import_"))).parameters.values())
    keywords = {one.name: one.default for one in parameters if one.kind is one.KEYWORD_ONLY}
    options = [one for one in COMMANDS[name].params if one.param_type_name == "option" and one.name != "json"]
    flags = {max(one.opts, key=len).lstrip("-").replace("-", "_"): one for one in options}
    assert keywords.keys() - ONLY_IN_PYTHON == flags.keys()
    for keyword, flag in flags.items():
        if not flag.required and keyword != "detect":
            assert str(keywords[keyword]) == str(flag.default), keyword
    arguments = [one.name for one in COMMANDS[name].params if one.param_type_name == "argument"]
    assert [one.name for one in parameters if one.name not in keywords] == arguments


def has_fields(value, fields):
    if isinstance(fields, list):
        return len(value) == len(fields) and all(map(has_fields, value, fields))
    if isinstance(fields, dict) and not isinstance(value, dict):
        return all(has_fields(getattr(value, name), field) for name, field in fields.items())
    return value == fields


@pytest.mark.parametrize(
    "command",
    [
        ["check", str(ROOT / "matrices/musa.yaml")],
        ["list"],
        ["show", "train:prod"],
        ["history", "train:prod"],
        ["diff", "train:prod~1", "train:prod"],
        ["schema", "stack"],
    ],
    ids=lambda command: command[0],
)
def test_a_result_has_each_field_of_json_as_an_attribute(project, work, releases, command, capfd):
    result = getattr(work, command[0])(*command[1:])
    assert capfd.readouterr() == ("", "")
    document = project(*command)
    assert json.loads(json.dumps(result.as_json())) == document
    assert has_fields(result, document)
    assert type(result).__name__ in envbuild.__all__


def test_an_import_has_the_fields_of_its_first_environment(work, releases, tmp_path):
    work.export("train:prod", output="evidence", evidence_only=True)
    result = Workspace(tmp_path / "site").import_("evidence")
    assert (result.id, result.packages) == (releases[1], {"numpy": "2.3.5"})
    assert has_fields(result, result.as_json())
    assert not hasattr(result, "pakages")


def test_a_failure_is_raised_with_what_was_found(work):
    work.init("musa")
    error = error_of(work.check, strict=True)
    assert (error.code, error.exit_code, error.result.ok) == ("unverified", 1, False)
    assert error.message and error.hint and error.result.buildable == work.check().buildable


def test_an_error_survives_the_way_to_another_process(work, project):
    project.write("envbuild.yaml", "stack: cpu\npakages: []")
    error = error_of(work.check)
    assert pickle.loads(pickle.dumps(error)).as_json() == error.as_json()


def test_a_fault_of_the_system_is_an_envbuild_error_too(work, project):
    project.write("file", "")
    assert error_of(work.init, "cpu", output="file/envbuild.yaml").code == "system"


def test_one_value_stands_for_a_list_and_a_dictionary_for_pairs(work):
    work.init("musa")
    assert work.check(only="sdk5.2-*").cells == work.check(only=["sdk5.2-*"]).cells != work.check().cells
    assert work.check(source={"vendor": "."}).cells == work.check(source="vendor=.").cells


@pytest.mark.parametrize(
    ("method", "arguments", "flag", "value"),
    [
        ("gc", [], "keep", -1),
        ("lock", [], "jobs", 0),
        ("test", ["a"], "timeout", float("nan")),
        ("run", ["a"], "cards", 0),
        ("accept", ["a", "b"], "max_slowdown", 101),
        ("bisect", ["a", "b"], "repeat", 0),
    ],
)
def test_a_number_out_of_range_is_refused_in_both_interfaces(work, project, method, arguments, flag, value):
    error = error_of(getattr(work, method), *arguments, **{flag: value})
    assert error.code == "usage" and f"--{flag.replace('_', '-')} " in error.message
    project.text(method, *arguments, f"--{flag.replace('_', '-')}={value}", code=2)
    assert error.message in project.stderr


def test_each_call_has_its_own_warnings_and_progress_hears_them(project, work, releases):
    lines = []
    work = Workspace(project.home, progress=lines.append)
    warnings = [work.list(holding=name).warnings for name in ("nunpy", "numpy", "nunpy")]
    assert list(map(len, warnings)) == [1, 0, 1]
    assert lines == [f"warning: {warnings[0][0]}"] * 2


def test_a_progress_object_hears_a_warning_again_in_a_later_call(project, work, releases):
    progress = Transcript()
    work = Workspace(project.home, progress=progress)
    warnings = [work.list(holding="nunpy").warnings[0] for _ in range(2)]
    assert progress.lines == [f"warning: {warning}" for warning in warnings]


def test_a_manifest_file_may_be_a_path_in_a_keyword_too(work, project, releases):
    stored = session_in(project.home).ledger.manifest(releases[0]).stored()
    project.write("manifest.json", json.dumps(stored))
    path = Path("manifest.json")
    assert error_of(work.promote, path, "train:prod", expect=path).code == "unexpected-release"
    assert error_of(work.rollback, "train:prod", expect=path).code == "unexpected-release"
    as_text = error_of(work.rollback, "train:prod", to=str(path))
    assert error_of(work.rollback, "train:prod", to=path).as_json() == as_text.as_json()


def test_a_source_in_the_folder_of_an_unknown_user_is_bad_input(work):
    work.init("musa")
    assert error_of(work.lock, source={"vendor": "~no-such-user/wheels"}).code == "usage"


def test_the_password_of_a_key_is_in_no_repr():
    """Error trackers record the repr of each local variable."""
    keys = as_keys(sign="cosign.key", password="open sesame")
    assert keys.password == "open sesame" and "sesame" not in repr(keys)


def test_the_workspaces_engine_is_the_default(project, work, releases, monkeypatch):
    engine = f"unix://{project.folder}/chosen.sock"
    assert "chosen.sock" in error_of(Workspace(project.home, engine).doctor).message
    monkeypatch.setenv("PATH", str(project.folder))
    assert "sbatch" in error_of(Workspace(project.home, "slurm://").status, "train:prod").message
    assert error_of(Workspace(project.home, "mainframe://").list).code == "unknown-engine"


def test_a_call_leaves_no_file_open(work, releases):
    work.list()
    before = os.listdir("/proc/self/fd")
    errors = [error_of(work.history, "train:none") for _ in range(3)]
    assert len(errors) == 3 and len(os.listdir("/proc/self/fd")) <= len(before)


def connections_to(server):
    peers = []
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            # Of anything but a socket, `fromfd` would leave a copy open, and so keep another test's pipe from ending.
            if stat.S_ISSOCK(os.fstat(int(descriptor)).st_mode):
                with socket.fromfd(int(descriptor), socket.AF_INET, socket.SOCK_STREAM) as connection:
                    peers.append(connection.getpeername())
    return peers.count(server.server_address)


def test_the_connections_to_a_source_end_with_the_session(project, monkeypatch):
    set_pip_and_proxies(monkeypatch)
    project.write("page", "text")
    session = session_in(project.home)
    with serve(project.folder) as server:
        Foundations(session, {}, offline=False).downloader.page(Url.parse(f"{server.url}/page"), "*/*", required=True)
        assert connections_to(server) == 1
        session.close()
        assert connections_to(server) == 0


def test_an_interrupt_ends_one_call_and_no_other(project, work, releases):
    has_begun, was_interrupted, found = threading.Event(), threading.Event(), []

    def wait_for_the_interrupt(_):
        has_begun.set()
        was_interrupted.wait(30)
        tasks.stop_if_interrupted()

    class CtrlC(Progress):
        def say(self, message):
            raise KeyboardInterrupt

    patient = Workspace(project.home, progress=wait_for_the_interrupt)
    other = threading.Thread(target=lambda: found.append(patient.list(holding="nunpy")))
    other.start()
    assert has_begun.wait(30)
    with pytest.raises(KeyboardInterrupt):
        Workspace(project.home, progress=CtrlC()).list(holding="nunpy")
    was_interrupted.set()
    other.join()
    assert len(found) == 1 and len(work.list().manifests) == 2


PROCESS_STATE = """
import gc, logging, os, signal, sys, warnings

def state():
    umask = os.umask(0o022)
    os.umask(umask)
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return dict(os.environ), os.getcwd(), umask, handlers, gc.get_threshold(), logging.root.handlers[:], sys.stdout

before = state()
import envbuild
print(*sys.modules)
work = envbuild.Workspace()
work.init("cpu")
for method in (work.check, work.list, work.doctor, work.render, lambda: work.list("127.0.0.1:1/train")):
    try:
        method()
    except envbuild.EnvbuildError:
        pass
assert state() == before
"""


def test_importing_loads_no_large_library_and_no_call_prints_or_changes_the_process(project):
    env = project.env | {"HTTPS_PROXY": "http://user:p@ss#word@127.0.0.1:1"}
    done = subprocess.run(
        [sys.executable, "-c", PROCESS_STATE], cwd=project.folder, env=env, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    (modules,) = done.stdout.splitlines()
    assert "envbuild.workspace" in modules.split()
    assert not {"docker", "requests", "pydantic", "yaml", "typer", "rich", "jinja2", "sqlite3"} & set(modules.split())


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("train:prd", "Did you mean train:prod?"),
        ("trian:prod", "Did you mean train:prod?"),
        ("train:dev", "These channels exist: train:prod. `envbuild promote REF train:dev` makes its first release."),
    ],
)
def test_a_mistyped_channel_is_answered_with_the_channel_that_exists(work, releases, typed, hint):
    for method in (work.history, work.show, work.rollback):
        assert error_of(method, typed).hint == hint


@pytest.mark.parametrize("number", [1, 2])
def test_a_release_number_is_not_taken_for_the_first_digit_of_an_id(work, project, number):
    """`history` shows both. Here the id of release 1 begins with 2, and no id begins with 1."""
    ledger = session_in(project.home).ledger
    candidates = [invented.manifest(f"cell{index}", {}) for index in range(200)]
    first = next(manifest for manifest in candidates if manifest.id.startswith("2"))
    second = next(manifest for manifest in candidates if manifest.id.startswith("a"))
    for manifest in (first, second):
        invented.release(ledger, "train:prod", ledger.add_manifest(manifest))
    releases = [first.id, second.id]
    for error in (
        error_of(work.rollback, "train:prod", to=str(number)),
        error_of(work.rollback, "train:prod", expect=str(number)),
        error_of(work.promote, str(number), "train:prod"),
    ):
        assert (error.code, error.hint) == (
            "ambiguous-ref",
            f"The id for release {number} is {releases[number - 1][:12]}.",
        )


@pytest.mark.parametrize("typed", ["defualt", "train@defualt", "trian@default", "train"])
def test_a_mistyped_cell_is_answered_with_the_cell_that_exists(work, project, typed):
    session_in(project.home).ledger.add_manifest(invented.manifest("default", {}), latest=True)
    assert error_of(work.show, typed).hint == "Did you mean train@default?"
    assert "envbuild list" in error_of(work.show, "other@default").hint


def test_a_cell_in_place_of_a_channel_is_not_called_a_password(work, releases):
    error = error_of(work.promote, "train:prod", "train@default")
    assert (error.code, error.exit_code) == ("bad-reference", 2)
    assert "NAME@CELL" in error.hint and "train:prod" in error.hint
