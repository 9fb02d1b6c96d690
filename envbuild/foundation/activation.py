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

SCRIPT = Path(__file__).parent / "probes" / "activate.sh"

_TIMEOUT = 600
# Moves the clock and the process ids on. The runtime's own threads use up a varying few ids, so one is not enough.
_MOVE_ON = b"sleep 1; used=0; while [ $used -lt 100 ]; do (:); used=$((used + 1)); done\n"
_SHELLS_OWN = re.compile(
    r"_|PWD|OLDPWD|SHLVL|IFS|PS[0-4]|PROMPT_COMMAND|LINES|COLUMNS|SHELLOPTS|BASHOPTS|BASH_(?!ENV$)\w+"
)
# In these, an empty entry stands for the system's default, and not for the current folder.
_WITH_DEFAULT_ENTRY = ("MANPATH", "INFOPATH")


@dataclass(frozen=True)
class Activation:
    variables: dict[str, str]
    # Name to the reason why the image does not get it.
    left_out: dict[str, str]


def scripts_of(settings: StackSettings) -> dict[str, bool]:
    """Each script, in the order of sourcing, and whether the foundation must have it."""
    return dict.fromkeys(settings.activate_if_present, False) | dict.fromkeys(settings.activate, True)


def activate(runner: EngineRunner, image: str, scripts: Mapping[str, bool], log: Path) -> Activation:
    """The scripts run in two containers, since only a comparison shows which values belong to one run."""
    arguments = [word for path, is_required in scripts.items() for word in ("must" if is_required else "may", path)]
    job = Job(image, ["/bin/sh", f"{WORK}/activate.sh", *arguments], _TIMEOUT, Access(), user="0")
    first = _changes(runner, job, b"", log)
    if not first:
        return Activation({}, {})
    second = _changes(runner, job, _MOVE_ON, log)

    variables, left_out = {}, {}
    for name in sorted(first.keys() | second.keys()):
        if first.get(name) != second.get(name):
            left_out[name] = "it differs from run to run"
        elif not first[name].replace("\t", " ").isprintable():
            left_out[name] = "it is not one line of text"
        else:
            variables[name] = first[name]
    return Activation(variables, left_out)


def _changes(runner: EngineRunner, job: Job, prelude: bytes, log: Path) -> dict[str, str]:
    sent = {f"{WORK}/activate.sh": prelude + SCRIPT.read_bytes(), f"{WORK}/variables/before": b""}
    with runner.created(replace(job, files=sent)) as container:
        outcome = container.run()
        files.append_text(log, outcome.output)
        if outcome.exit_code != 0:
            said = outcome.output.strip().splitlines()[-8:]
            raise _failure(["It did not end in time."] if outcome.timed_out else said, log)
        listed = {name: _parse(b"".join(data)) for name, data in container.files_in(f"{WORK}/variables")}
    return changed_variables(listed["before"], listed.get("after", {}))


def _parse(listing: bytes) -> dict[str, str]:
    entries = listing.decode(errors="surrogateescape").split("\0")[:-1]
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}


def changed_variables(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    # A Dockerfile cannot unset a variable, so it is made empty.
    changed = {name: "" for name, value in before.items() if value and name not in after}
    for name, value in after.items():
        if _is_search_path(name) and not _has_empty_entry(before.get(name, "")):
            # `export PYTHONPATH=/sdk:$PYTHONPATH` leaves an empty entry, which means the current folder.
            value = ":".join(filter(None, value.split(":")))
        if value != before.get(name):
            changed[name] = value
    return {name: value for name, value in changed.items() if not _SHELLS_OWN.fullmatch(name)}


def _is_search_path(name: str) -> bool:
    return name.endswith("PATH") and name not in _WITH_DEFAULT_ENTRY


def _has_empty_entry(search_path: str) -> bool:
    return bool(search_path) and "" in search_path.split(":")


def _failure(said: Sequence[str], log: Path) -> Refused:
    message = "The scripts of `activate` could not be sourced:\n" + "\n".join(f"  {line}" for line in said)
    hint = f"Each must be in the base, or come with `system` or `archives`, and end with status 0. Log: {log}"
    return Refused("activate", message, hint)


def sourcing_shell(scripts: Mapping[str, bool]) -> list[str]:
    """For a draft's SHELL, which cannot know the variables: it sources the scripts before each step."""
    steps = []
    for path, is_required in scripts.items():
        quoted = shlex.quote(path)
        steps.append(f"source {quoted}" if is_required else f"if [ -f {quoted} ]; then source {quoted}; fi")
    # A sourced script would take the step for its own argument.
    return ["bash", "-c", f'envbuild_step=$1; shift; {" && ".join(steps)} && eval "$envbuild_step"', "bash"]
