"""The container's main process: runs each step of a plan with a deadline, and prints one line for each.

Probes share one worker, so the framework is imported once. A crash or hang costs only the step that it happens in.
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

MOST_OUTPUT = 256 << 10
LAUNCHER = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "launch.py")


class Child:
    """A process whose output is collected within bounds."""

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

    def collect(self, timeout: float, most: int = MOST_OUTPUT) -> dict[str, Any]:
        """Until the process ends, a reply is whole, or the time is up."""
        deadline = time.monotonic() + timeout
        heard = {descriptor: bytearray() for descriptor in (*self.streams.values(), self.replies)}
        listening = list(heard)
        while time.monotonic() < deadline:
            finished = heard[self.replies].endswith(b"\n") or self.process.poll() is not None
            ready = select.select(listening, [], [], 0 if finished else 0.05 if listening else 0.002)[0]
            if finished and not ready:
                break
            for descriptor in ready:
                chunk = os.read(descriptor, 1 << 16)
                heard[descriptor] += chunk
                if not chunk:
                    listening.remove(descriptor)
                if descriptor != self.replies:
                    # The first error is near the start, and the last words at the end.
                    del heard[descriptor][most // 2 : -most // 2]
        result: dict[str, Any] = {name: heard[key].decode(errors="replace") for name, key in self.streams.items()}
        if heard[self.replies].endswith(b"\n"):
            result.update(json.loads(heard[self.replies]))
        else:
            result.update(exit_code=self.process.poll(), timed_out=self.process.poll() is None)
            self.kill()
        return result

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
    """Steps that the host puts into the container one by one. It ends when none has come for `patience` seconds."""
    number, deadline = 0, time.monotonic() + patience
    while time.monotonic() < deadline:
        try:
            with open(f"{inbox}/{number}.json", encoding="utf-8") as stream:
                step = json.load(stream)
        except (OSError, ValueError):
            time.sleep(0.02)
            continue
        yield step
        number, deadline = number + 1, time.monotonic() + patience


def run_plan(plan: dict[str, Any]) -> None:
    def report(event: dict[str, Any]) -> None:
        print(f"\n{plan['token']}{json.dumps(event)}", flush=True)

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
            result = Child(["/bin/sh", "-c", step["run"]]).collect(
                step["timeout"], step.get("most_output", MOST_OUTPUT)
            )
        if result.get("timed_out"):
            hung.add(step["name"])
        report({"name": step["name"], "seconds": round(time.monotonic() - began, 3), **result})
    if worker:
        worker.kill()


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as stream:
        run_plan(json.load(stream))
