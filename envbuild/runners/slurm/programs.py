"""Runs Slurm's programs: sbatch, squeue, sinfo and scancel."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.errors import Unavailable
from envbuild.processes import run_to_end

_TIMEOUT_SECONDS = 120
# These variables would filter or reformat the output, or describe a job in which envbuild itself is running.
_DROPPED_PREFIXES = ("SQUEUE_", "SINFO_", "SCANCEL_", "SLURM_", "SBATCH_WAIT", "SBATCH_ARRAY_INX")
# These variables say how to connect to the cluster.
_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


@dataclass(frozen=True)
class SlurmResult:
    ok: bool
    stdout: str
    # Joined into one line, for use in a message.
    stderr: str


def require_slurm() -> None:
    if not shutil.which("sbatch"):
        hint = "Run envbuild on a host from which you submit jobs."
        raise Unavailable("no-slurm", "There is no `sbatch` on PATH.", hint)


def run(command: Sequence[str]) -> SlurmResult:
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            exit_code = run_to_end(command, _environment(), stdout, _TIMEOUT_SECONDS, errors=stderr)
        except subprocess.TimeoutExpired:
            return SlurmResult(ok=False, stdout="", stderr=f"{command[0]} did not answer in {_TIMEOUT_SECONDS} s")
        stdout.seek(0)
        stderr.seek(0)
        output = stdout.read().decode(errors="replace")
        error_lines = stderr.read().decode(errors="replace").strip().splitlines()
    return SlurmResult(ok=exit_code == 0, stdout=output, stderr="; ".join(error_lines))


def read_table(command: Sequence[str], fields: Sequence[str]) -> list[list[str]]:
    """Run sinfo or squeue with these --format fields, and return its rows. Only the last field may be free text."""
    result = run([*command, "--noheader", f"--format={'|'.join(fields)}"])
    if not result.ok:
        raise Unavailable("slurm-error", f"Slurm does not answer: {result.stderr}", "Check that `sinfo` works here.")
    rows = [line.split("|", len(fields) - 1) for line in result.stdout.splitlines()]
    return [row for row in rows if len(row) == len(fields)]


def list_own_jobs(fields: Sequence[str], *filters: str) -> list[list[str]]:
    return read_table(["squeue", "--all", f"--user={os.getuid()}", *filters], fields)


def cancel(*ids_or_filters: str) -> None:
    """Unlike the other calls, this one also runs after Ctrl-C, and finishes even if envbuild ends first."""
    subprocess.call(
        ["scancel", f"--user={os.getuid()}", *ids_or_filters],
        env=_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _environment() -> dict[str, str]:
    env = {}
    for name, value in os.environ.items():
        if name in _KEPT_VARIABLES or not name.startswith(_DROPPED_PREFIXES):
            env[name] = value
    return env
