"""Follows the file that a container's output goes to, and says what came of the container."""

import re
import time
from pathlib import Path

from envbuild import files
from envbuild.errors import Unavailable
from envbuild.runners.apptainer.cache import SHARED_VARIABLE
from envbuild.runners.runner import Container, HoldUp, Job, Outcome

# As functions.sh prints it and exits.
_REFUSAL = "envbuild: cannot start: "
_REFUSED = 3
_APPTAINER_FAILED = 255
_KILLED = 137
_MOST_OUTPUT = 32 << 20

SHARING_REMEDY = f"Set {SHARED_VARIABLE} to a folder that every node sees under the same path."
_REMEDIES = {
    "no card": "Check that host's driver, and the stack's `run.runners.apptainer`.",
    "no apptainer": "Install Apptainer there, or load its module before you run envbuild.",
    "no SIF": SHARING_REMEDY,
    "no such path": "Give a path that exists on the host that runs the job.",
}


class Log:
    """It is made when the container starts, which is when the job's deadlines begin."""

    def __init__(self, path: Path, job: Job, container: Container) -> None:
        self._path, self._job, self._container = path, job, container
        self._began = time.monotonic()
        self._output = bytearray()
        self._bytes_read = 0

    def read_on(self) -> None:
        # It is opened anew each time, since NFS shows another host's writes only then.
        with self._path.open("rb") as stream:
            stream.seek(self._bytes_read)
            for chunk in files.chunks(stream):
                self._bytes_read += len(chunk)
                self._output += chunk
                if self._job.on_output:
                    self._job.on_output(self._container, chunk)
                if len(self._output) > _MOST_OUTPUT:
                    del self._output[_MOST_OUTPUT // 4 : _MOST_OUTPUT // 2]

    @property
    def is_overdue(self) -> bool:
        seconds = time.monotonic() - self._began
        if self._job.sign_of_life:
            sign, patience = self._job.sign_of_life
            if seconds > patience and sign.encode() not in self._output:
                return True
        return seconds > self._job.timeout

    def killed(self, *, timed_out: bool, node: str | None = None) -> Outcome:
        return Outcome(_KILLED, self._output.decode(errors="replace"), timed_out, node)

    def ended(self, exit_code: int, node: str | None = None) -> Outcome:
        output = self._output.decode(errors="replace")
        refusal = re.search(f"^{_REFUSAL}(([^:]+): .*)", output, re.MULTILINE)
        if exit_code == _REFUSED and refusal:
            reason, kind = refusal.groups()
            remedy = _REMEDIES.get(kind, "Tell that host's administrator.")
            return Outcome.held_up(HoldUp(reason, remedy, is_about_cards=kind == "no card"), node)
        if exit_code == _APPTAINER_FAILED and re.search("^(FATAL|ERROR) *:", output, re.MULTILINE):
            return Outcome(None, output, node=node)
        return Outcome(exit_code, output, node=node)


def no_host_tests() -> Unavailable:
    hint = "Write it as a `run` check, or run it on another kind of engine."
    return Unavailable("no-host-tests", "pytest-testinfra cannot reach a container of Apptainer", hint)
