"""Calls Slurm's own programs."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.errors import Unavailable
from envbuild.processes import run_to_end

_TIMEOUT = 120
# These would filter or reshape the answers, or describe a job that envbuild itself is running in.
_DROPPED = ("SQUEUE_", "SINFO_", "SCANCEL_", "SLURM_", "SBATCH_WAIT", "SBATCH_ARRAY_INX")
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


@dataclass(frozen=True)
class Answer:
    ok: bool
    output: str
    complaint: str


def require_slurm() -> None:
    if not shutil.which("sbatch"):
        hint = "Run envbuild on a host from which you submit jobs."
        raise Unavailable("no-slurm", "There is no `sbatch` on PATH.", hint)


def call(command: Sequence[str]) -> Answer:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            exit_code = run_to_end(command, _environment(), output, _TIMEOUT, errors=errors)
        except subprocess.TimeoutExpired:
            return Answer(False, "", f"{command[0]} did not answer in {_TIMEOUT} s")
        output.seek(0)
        errors.seek(0)
        complaint = "; ".join(errors.read().decode(errors="replace").strip().splitlines())
        return Answer(exit_code == 0, output.read().decode(errors="replace"), complaint)


def table(command: Sequence[str], fields: Sequence[str]) -> list[list[str]]:
    """From sinfo or squeue. Only the last field may be free text."""
    answer = call([*command, "--noheader", f"--format={'|'.join(fields)}"])
    if not answer.ok:
        raise Unavailable("slurm-error", f"Slurm does not answer: {answer.complaint}", "Check that `sinfo` works here.")
    rows = (line.split("|", len(fields) - 1) for line in answer.output.splitlines())
    return [row for row in rows if len(row) == len(fields)]


def own_jobs(fields: Sequence[str], *filters: str) -> list[list[str]]:
    return table(["squeue", "--all", f"--user={os.getuid()}", *filters], fields)


def cancel(*which: str) -> None:
    """Unlike the other calls, this one also runs after Ctrl-C, and goes on if envbuild has to end first."""
    nowhere = subprocess.DEVNULL
    command = ["scancel", f"--user={os.getuid()}", *which]
    subprocess.call(command, env=_environment(), stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True)


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name in _KEPT or not name.startswith(_DROPPED)}
