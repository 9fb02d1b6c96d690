"""The container's main process: runs each step of a plan with a deadline, and prints one line for each.

Probes share one worker, so the framework is imported once. A crash or hang costs only the step that it happens in.

A step has a `name` and a `timeout`, and these keys:
    probe        MODULE:FUNCTION, which the worker calls with the value of `given`
    run          a shell command, for a step with no `probe`
    needs_card   the worker is ended before the command starts
    most_output  how many bytes of the command's output are kept
    after        the step is skipped if the step of that name has timed out
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import select
import signal
import subprocess
import sys
import time
from typing import Any, Iterator

MAX_OUTPUT = 256 << 10
LAUNCHER = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "launch.py")


class Child:
    """A process whose output is collected, with limits on time and size. The worker also has a pipe for replies."""

    def __init__(self, command: list[str], *, is_worker: bool = False) -> None:
        self.replies, reply_end = os.pipe()
        self.process = subprocess.Popen(
            [*command, str(reply_end)] if is_worker else command,
            stdin=subprocess.PIPE if is_worker else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[reply_end] if is_worker else [],
            start_new_session=True,
        )
        os.close(reply_end)
        assert self.process.stdout and self.process.stderr
        self.streams = {"stdout": self.process.stdout.fileno(), "stderr": self.process.stderr.fileno()}

    def collect(self, timeout: float, max_output: int = MAX_OUTPUT) -> dict[str, Any]:
        """Waits until the process ends, a whole reply has come, or the time is up. Returns the step's result."""
        received = self._read(timeout, max_output)
        result: dict[str, Any] = {}
        for name, descriptor in self.streams.items():
            result[name] = received[descriptor].decode(errors="replace")
        if received[self.replies].endswith(b"\n"):
            result.update(json.loads(received[self.replies]))
        else:
            exit_code = self.process.poll()
            result.update(exit_code=exit_code, timed_out=exit_code is None)
            self.kill()
        return result

    def _read(self, timeout: float, max_output: int) -> dict[int, bytearray]:
        deadline = time.monotonic() + timeout
        received = {descriptor: bytearray() for descriptor in (*self.streams.values(), self.replies)}
        open_pipes = list(received)
        while time.monotonic() < deadline:
            is_finished = received[self.replies].endswith(b"\n") or self.process.poll() is not None
            if is_finished:
                wait = 0.0
            elif open_pipes:
                wait = 0.05
            else:
                # The process has closed its pipes, so it is probably about to end.
                wait = 0.002
            ready, _, _ = select.select(open_pipes, [], [], wait)
            if is_finished and not ready:
                break
            for descriptor in ready:
                chunk = os.read(descriptor, 1 << 16)
                received[descriptor] += chunk
                if not chunk:
                    open_pipes.remove(descriptor)
                if descriptor != self.replies:
                    # The middle of a long output is dropped: the first error and the last lines matter most.
                    del received[descriptor][max_output // 2 : -max_output // 2]
        return received

    def ask(self, step: dict[str, Any]) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps(step).encode() + b"\n")
            self.process.stdin.flush()

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)
        # A process stuck in a driver cannot be killed; the next step must not wait for it.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)


def later_steps(inbox: str, patience: float) -> Iterator[dict[str, Any]]:
    """Yields the steps that the host puts into the container, until none has come for `patience` seconds."""
    number = 0
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        try:
            with open(f"{inbox}/{number}.json", encoding="utf-8") as stream:
                step = json.load(stream)
        except (OSError, ValueError):
            # The file is not there yet, or is only partly written.
            time.sleep(0.02)
            continue
        yield step
        number += 1
        deadline = time.monotonic() + patience


def run_plan(plan: dict[str, Any]) -> None:
    def report(event: dict[str, Any]) -> None:
        print(f"\n{plan['token']}{json.dumps(event)}", flush=True)

    # This tells the host that the entrypoint has started the supervisor.
    report({"name": ""})
    worker: Child | None = None
    hung: set[str] = set()
    for step in itertools.chain(plan["steps"], later_steps(plan["inbox"], plan["patience"])):
        if step.get("after") in hung:
            continue
        began = time.monotonic()
        if "probe" in step:
            if worker is None or worker.process.poll() is not None:
                worker = Child([sys.executable, "-B", "-u", LAUNCHER, "worker"], is_worker=True)
            worker.ask(step)
            result = worker.collect(step["timeout"])
        else:
            if worker and step.get("needs_card"):
                # Some cards serve one process at a time.
                worker.kill()
            shell = Child(["/bin/sh", "-c", step["run"]])
            result = shell.collect(step["timeout"], step.get("most_output", MAX_OUTPUT))
        if result.get("timed_out"):
            hung.add(step["name"])
        report({"name": step["name"], "seconds": round(time.monotonic() - began, 3), **result})
    if worker:
        worker.kill()


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as stream:
        run_plan(json.load(stream))
