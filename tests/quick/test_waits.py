"""No wait is endless or silent, and a signal ends any of them."""

import json
import signal
import subprocess
import sys
import time

import pytest

from envbuild.engine.docker import DockerEngine
from envbuild.errors import Unavailable
from envbuild.model.names import ImageName
from tests.rig.engine import wait_until
from tests.rig.resolving import Transcript, resolve
from tests.rig.servers import stalling

# Far above any deadline here, and far below the hangs that these tests are about.
HANG_SECONDS = 30
PING = {"/_ping": b"HTTP/1.1 200 OK\r\nApi-Version: 1.41\r\nContent-Length: 0\r\n\r\n"}

# The real entry point, with one more command whose threads read from a socket and know nothing of interrupts.
STUCK_COMMAND = """
import sqlite3, sys, urllib.request
from envbuild import tasks
from envbuild.cli.main import app, main

def read(_):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[2]).read()

def wait_in_c(_):
    holder = sqlite3.connect("busy.db")
    holder.execute("BEGIN EXCLUSIVE")
    read(0)
    sqlite3.connect("busy.db", timeout=600).execute("BEGIN EXCLUSIVE")

@app.command()
def stuck(url: str, json: bool = False):
    tasks.in_parallel(wait_in_c, [0], 1) if url.endswith("/c") else tasks.in_parallel(read, [0, 1], 2)

main()
"""


def ended(process):
    with process:
        try:
            return process.communicate(timeout=HANG_SECONDS)
        finally:
            process.kill()


@pytest.mark.parametrize(("stop", "path"), [(signal.SIGINT, "/"), (signal.SIGTERM, "/"), (signal.SIGINT, "/c")])
def test_a_signal_ends_a_command_whose_threads_are_stuck(project, stop, path):
    with stalling({"/c": PING["/_ping"]}) as server:
        command = [sys.executable, "-c", STUCK_COMMAND, "stuck", f"http://{server.host}{path}", "--json"]
        process = subprocess.Popen(command, cwd=project.folder, env=project.env, stdout=subprocess.PIPE, text=True)
        wait_until(lambda: server.requests, "the request")
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        process.send_signal(stop)
        output, _ = ended(process)
    assert (json.loads(output)["error"]["code"], process.returncode) == ("interrupted", 130)


HALF_A_FILE = b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf"
PAGE = b'HTTP/1.1 200 OK\r\nContent-Length: 34\r\n\r\n<a href="/app-1-py3-none-any.whl">'


@pytest.mark.parametrize(
    ("answers", "awaited"),
    [({}, "/simple/app/"), ({"/app/": PAGE, ".whl": HALF_A_FILE}, "/app-1-py3-none-any.whl")],
    ids=["page", "file"],
)
def test_a_stalled_source_is_named_at_each_retry_and_then_given_up(project, environment, monkeypatch, answers, awaited):
    environment(PIP_TIMEOUT="0.5")
    monkeypatch.setattr("envbuild.downloads.downloader._PAUSES", (0,))
    progress = Transcript()
    with stalling(answers) as index:
        project.matrix(sources={"default": f"http://{index.host}/simple"}, packages=["app"])
        with pytest.raises(Unavailable, match=rf"{awaited}: no answer within 0\.5 s"):
            resolve(project, progress=progress)
    assert progress.lines == [f"http://{index.host}{awaited}: no answer within 0.5 s; trying again"]


def test_doctor_gives_up_on_a_frozen_engine(project):
    with stalling() as engine:
        project.env["DOCKER_HOST"] = f"tcp://{engine.host}"
        process = project.start("doctor")
        output, _ = ended(process)
    assert process.returncode != 0 and "no answer to GET /_ping within 10 s" in output


def test_an_engine_that_freezes_after_its_ping_is_named_and_then_given_up(monkeypatch):
    monkeypatch.setattr("envbuild.engine.docker._SHORT_SECONDS", 1)
    monkeypatch.setattr("envbuild.progress._QUIET_SECONDS", 0.1)
    progress = Transcript()
    with stalling(PING) as engine, pytest.raises(Unavailable, match=r"no answer to GET /v1\.41/info within 1 s"):
        DockerEngine(f"tcp://{engine.host}", progress).info  # noqa: B018
    assert f"waiting for the engine at tcp://{engine.host} to answer GET /v1.41/info" in progress.lines


@pytest.mark.parametrize("call", ["pull", "save"])
def test_a_transfer_has_the_long_deadline(monkeypatch, call):
    monkeypatch.setattr("envbuild.engine.docker._LONG_SECONDS", 0.5)
    with stalling(PING | {"/get": HALF_A_FILE}) as server:
        engine = DockerEngine(f"tcp://{server.host}")
        with pytest.raises(Unavailable, match=r"within 0\.5 s|timed out"):
            engine.pull(ImageName.parse("127.0.0.1:1/base:1")) if call == "pull" else list(engine.save("base:1"))


def test_each_long_wait_is_told_of_once_and_no_short_one(monkeypatch):
    monkeypatch.setattr("envbuild.progress._QUIET_SECONDS", 1)
    progress = Transcript()
    for _ in range(2):
        with progress.waiting("a short one"):
            time.sleep(0.02)
        with progress.waiting("one"), progress.waiting("another"):
            wait_until(lambda: "waiting for another" in progress.lines, "the second wait to be told of")
        assert progress.lines == ["waiting for one", "waiting for another"]
        progress.lines.clear()
