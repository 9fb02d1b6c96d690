"""Reads vendors' tools and errors by the patterns in a stack file."""

import re
from collections.abc import Iterable, Sequence

from envbuild.model.evidence import Host
from envbuild.model.proving import DeviceReader, KnownError, VersionReader

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def _found(pattern: str, text: str) -> list[str]:
    matches = re.finditer(pattern, _COLOUR.sub("", text).replace("\r", ""), re.MULTILINE)
    return [(match[1] if match.groups() else match[0]).strip() for match in matches]


def read_version(readers: Sequence[VersionReader], outputs: Iterable[str]) -> str | None:
    versions = (_found(reader.pattern, output) for reader, output in zip(readers, outputs, strict=True))
    return next((found[0] for found in versions if found), None)


def read_devices(reader: DeviceReader, outputs: Sequence[str]) -> Host:
    drivers = (_found(pattern, output) for output in outputs for pattern in reader.driver)
    names = next(filter(None, (_found(pattern, output) for output in outputs for pattern in reader.devices)), [])
    driver = next((found[0] for found in drivers if found), None)
    return Host(driver=driver, devices=names, model=model_of(reader, names[0]) if names else None)


def model_of(reader: DeviceReader, name: str) -> str:
    return next((model for pattern, model in reader.models.items() if re.fullmatch(pattern, name)), name)


def diagnose(errors: Sequence[KnownError], first_error: str, output: str) -> KnownError | None:
    """By the chain's first exception if it is known; else by the earliest known line of the output."""
    for wrappers in (False, True):
        for text in (first_error, _COLOUR.sub("", output)):
            hits = [
                (text.count("\n", 0, match.start()), index)
                for index, error in enumerate(errors)
                if error.wrapper == wrappers and (match := re.search(error.pattern, text))
            ]
            if hits:
                return errors[min(hits)[1]]
    return None
