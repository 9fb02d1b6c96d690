"""Follows the file that holds a container's output, and works out the job's outcome from it."""

import re
import time
from pathlib import Path

from envbuild import files
from envbuild.errors import Unavailable
from envbuild.runners.apptainer.cache import SHARED_VARIABLE
from envbuild.runners.output_buffer import OutputBuffer
from envbuild.runners.runner import KILLED, Container, Job, NotRunReason, Outcome

# If the host cannot start the container, `refuse` in functions.sh prints this line and exits with this code.
_REFUSAL_LINE = re.compile(r"^envbuild: cannot start: (?P<reason>(?P<kind>[^:]+): .*)", re.MULTILINE)
_REFUSAL_EXIT_CODE = 3
# If Apptainer itself fails, it prints this line and exits with this code.
_APPTAINER_ERROR_LINE = re.compile(r"^(FATAL|ERROR) *:", re.MULTILINE)
_APPTAINER_ERROR_EXIT_CODE = 255

SHARING_REMEDY = f"Set {SHARED_VARIABLE} to a folder that every node sees under the same path."
# The keys are the kinds of refusal.
_REMEDIES = {
    "no card": "Check that host's driver, and the stack's `run.runners.apptainer`.",
    "no apptainer": "Install Apptainer there, or load its module before you run envbuild.",
    "no SIF": SHARING_REMEDY,
    "no such path": "Give a path that exists on the host that runs the job.",
}


class Log:
    """Create this when the container starts, because the job's timeouts count from then."""

    def __init__(self, path: Path, job: Job, container: Container) -> None:
        self._path = path
        self._job = job
        self._container = container
        self._started_at = time.monotonic()
        self._output = OutputBuffer()
        self._bytes_read = 0

    def read_new_output(self) -> None:
        # NFS shows another host's writes only when the file is opened again.
        with self._path.open("rb") as stream:
            stream.seek(self._bytes_read)
            for chunk in files.chunks(stream):
                self._bytes_read += len(chunk)
                self._output.append(chunk)
                if self._job.on_output:
                    self._job.on_output(self._container, chunk)

    @property
    def is_overdue(self) -> bool:
        elapsed = time.monotonic() - self._started_at
        if self._job.sign_of_life:
            text, seconds = self._job.sign_of_life
            if elapsed > seconds and text not in self._output:
                return True
        return elapsed > self._job.timeout

    def outcome_after_kill(self, *, timed_out: bool, node: str | None = None) -> Outcome:
        return Outcome(KILLED, self._output.text, timed_out=timed_out, node=node)

    def outcome_after_exit(self, exit_code: int, node: str | None = None) -> Outcome:
        output = self._output.text
        refusal = _REFUSAL_LINE.search(output)
        if exit_code == _REFUSAL_EXIT_CODE and refusal:
            remedy = _REMEDIES.get(refusal["kind"], "Tell that host's administrator.")
            not_run_reason = NotRunReason(refusal["reason"], remedy, is_about_cards=refusal["kind"] == "no card")
            return Outcome.not_run(not_run_reason, node)
        if exit_code == _APPTAINER_ERROR_EXIT_CODE and _APPTAINER_ERROR_LINE.search(output):
            return Outcome(None, output, node=node)
        return Outcome(exit_code, output, node=node)


def no_host_tests() -> Unavailable:
    hint = "Write it as a `run` check, or run it on another kind of engine."
    return Unavailable("no-host-tests", "pytest-testinfra cannot connect to an Apptainer container", hint)
