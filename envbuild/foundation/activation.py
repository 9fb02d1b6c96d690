"""Finds the variables that result from sourcing the scripts of `activate`."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envbuild import files
from envbuild.errors import Refused
from envbuild.model.settings import StackSettings
from envbuild.runners.runner import WORK, Access, EngineRunner, Job

_SCRIPT = Path(__file__).parent / "probes" / "activate.sh"

_TIMEOUT_SECONDS = 600
# This makes the time and the process ids of the second run differ from those of the first.
# The runtime's own threads use a few ids, and their number varies, so skipping one id is not enough.
_ADVANCE_CLOCK_AND_PIDS = b"sleep 1; used=0; while [ $used -lt 100 ]; do (:); used=$((used + 1)); done\n"
# The shell sets these itself, and they do not belong in an image.
_SHELL_VARIABLES = re.compile(
    r"_|PWD|OLDPWD|SHLVL|IFS|PS[0-4]|PROMPT_COMMAND|LINES|COLUMNS|SHELLOPTS|BASHOPTS|BASH_(?!ENV$)\w+"
)
# In these variables, an empty entry stands for the system's default, and not for the current folder.
_WITH_DEFAULT_ENTRY = ("MANPATH", "INFOPATH")


@dataclass(frozen=True)
class Activation:
    variables: dict[str, str]
    # The variables that the image does not get, each with the reason.
    left_out: dict[str, str]


def scripts_of(settings: StackSettings) -> dict[str, bool]:
    """Map each script to whether the foundation must have it. The order is that of sourcing."""
    return dict.fromkeys(settings.activate_if_present, False) | dict.fromkeys(settings.activate, True)


def activate(runner: EngineRunner, image: str, scripts: Mapping[str, bool], log: Path) -> Activation:
    """Source the scripts in two containers. A value that differs between them, such as a time, is left out."""
    command = ["/bin/sh", f"{WORK}/activate.sh"]
    for path, is_required in scripts.items():
        command += ["must" if is_required else "may", path]
    job = Job(image, command, timeout=_TIMEOUT_SECONDS, access=Access(), user="0")
    first = _source_scripts(runner, job, b"", log)
    if not first:
        return Activation({}, {})
    second = _source_scripts(runner, job, _ADVANCE_CLOCK_AND_PIDS, log)

    variables = {}
    left_out = {}
    for name in sorted(first.keys() | second.keys()):
        if first.get(name) != second.get(name):
            left_out[name] = "it differs from run to run"
        elif not first[name].replace("\t", " ").isprintable():
            left_out[name] = "it is not one line of text"
        else:
            variables[name] = first[name]
    return Activation(variables, left_out)


def _source_scripts(runner: EngineRunner, job: Job, prelude: bytes, log: Path) -> dict[str, str]:
    """Run the shell code `prelude` and then the scripts, and return the variables that the scripts changed."""
    job_files = {f"{WORK}/activate.sh": prelude + _SCRIPT.read_bytes(), f"{WORK}/variables/before": b""}
    with runner.created(replace(job, files=job_files)) as container:
        outcome = container.run()
        files.append_text(log, outcome.output)
        if outcome.exit_code != 0:
            if outcome.timed_out:
                raise _failure(["They did not end in time."], log)
            raise _failure(outcome.output.strip().splitlines()[-8:], log)
        listings = {name: _parse_variables(b"".join(data)) for name, data in container.files_in(f"{WORK}/variables")}
    return changed_variables(listings["before"], listings.get("after", {}))


def _parse_variables(listing: bytes) -> dict[str, str]:
    """Each entry of the listing is NAME=VALUE, and ends with a zero byte."""
    variables = {}
    for entry in listing.decode(errors="surrogateescape").split("\0")[:-1]:
        name, _, value = entry.partition("=")
        variables[name] = value
    return variables


def changed_variables(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    # A Dockerfile cannot unset a variable, so it is made empty.
    changed = {name: "" for name, value in before.items() if value and name not in after}
    for name, value in after.items():
        if _is_search_path(name) and not _has_empty_entry(before.get(name, "")):
            # `export PYTHONPATH=/sdk:$PYTHONPATH` leaves an empty entry, which means the current folder.
            value = ":".join(entry for entry in value.split(":") if entry)
        if value != before.get(name):
            changed[name] = value
    return {name: value for name, value in changed.items() if not _SHELL_VARIABLES.fullmatch(name)}


def _is_search_path(name: str) -> bool:
    return name.endswith("PATH") and name not in _WITH_DEFAULT_ENTRY


def _has_empty_entry(search_path: str) -> bool:
    return bool(search_path) and "" in search_path.split(":")


def _failure(lines: Sequence[str], log: Path) -> Refused:
    message = "The scripts of `activate` could not be sourced:\n" + "\n".join(f"  {line}" for line in lines)
    hint = f"Each script must come with the base, `system` or `archives`, and must end with status 0. Log: {log}"
    return Refused("activate", message, hint)


def sourcing_shell(scripts: Mapping[str, bool]) -> list[str]:
    """Return a draft's SHELL. A draft cannot know the variables, so its shell sources the scripts before each step."""
    steps = []
    for path, is_required in scripts.items():
        quoted = shlex.quote(path)
        steps.append(f"source {quoted}" if is_required else f"if [ -f {quoted} ]; then source {quoted}; fi")
    # The step is moved out of $1 first, because a sourced script would take it as its own argument.
    return ["bash", "-c", f'envbuild_step=$1; shift; {" && ".join(steps)} && eval "$envbuild_step"', "bash"]
