"""Reads the output of vendors' tools, and recognizes known errors, with the patterns in a stack file."""

import re
from collections.abc import Iterable, Sequence

from envbuild.model.evidence import Host
from envbuild.model.proving import DeviceReader, KnownError, VersionReader

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def _find_all(pattern: str, text: str) -> list[str]:
    """Return the first group of each match, or the whole match if the pattern has no group."""
    plain_text = _COLOUR.sub("", text).replace("\r", "")
    found = []
    for match in re.finditer(pattern, plain_text, re.MULTILINE):
        value = match[1] if match.groups() else match[0]
        found.append(value.strip())
    return found


def _first_matches(patterns: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """Return all matches of the first pattern that matches, in the first output that any pattern matches."""
    for output in outputs:
        for pattern in patterns:
            if found := _find_all(pattern, output):
                return found
    return []


def read_version(readers: Sequence[VersionReader], outputs: Iterable[str]) -> str | None:
    """Return the first version that is found. `outputs` has the output of each reader's command."""
    for reader, output in zip(readers, outputs, strict=True):
        if found := _find_all(reader.pattern, output):
            return found[0]
    return None


def read_devices(reader: DeviceReader, outputs: Sequence[str]) -> Host:
    drivers = _first_matches(reader.driver, outputs)
    devices = _first_matches(reader.devices, outputs)
    return Host(
        driver=drivers[0] if drivers else None,
        devices=devices,
        model=model_of(reader, devices[0]) if devices else None,
    )


def model_of(reader: DeviceReader, name: str) -> str:
    """Return the device axis's value for a card's name, or the name itself if the stack does not know the card."""
    for pattern, model in reader.models.items():
        if re.fullmatch(pattern, name):
            return model
    return name


def diagnose(errors: Sequence[KnownError], first_error: str, output: str) -> KnownError | None:
    """Find the known error that explains a failure.

    `first_error` is the exception that began the chain, and is searched before the whole output. An error that only
    wraps others is used when nothing else matches.
    """
    causes = [error for error in errors if not error.wrapper]
    wrappers = [error for error in errors if error.wrapper]
    for candidates in (causes, wrappers):
        for text in (first_error, _COLOUR.sub("", output)):
            if error := _earliest_in(text, candidates):
                return error
    return None


def _earliest_in(text: str, errors: Sequence[KnownError]) -> KnownError | None:
    """Return the error that matches on the earliest line. On the same line, the first in the stack file wins."""
    by_line: dict[int, KnownError] = {}
    for error in errors:
        if match := re.search(error.pattern, text):
            by_line.setdefault(text.count("\n", 0, match.start()), error)
    return by_line[min(by_line)] if by_line else None
