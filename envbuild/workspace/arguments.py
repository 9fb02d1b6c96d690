"""Checks the values that several commands take. Messages name the flag, since a keyword has its flag's name."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from envbuild import model
from envbuild.errors import BadInput
from envbuild.runners.options import Site

StrPath = str | os.PathLike[str]
# For a flag that may be repeated: one value, or several.
Many = str | Iterable[str]
# For a flag that takes NAME=VALUE: a dictionary, or the text as on the command line.
Pairs = Mapping[str, str] | Many

DEFAULT_MATRIX = "envbuild.yaml"
ONE_DAY = 86400
_KEY_VARIABLE = "ENVBUILD_VERIFY_KEY"


def as_list(*values: StrPath | Iterable[StrPath] | None) -> list[str]:
    """Each value is a word, a path, a list of those, or None."""
    words = []
    for value in values:
        if isinstance(value, str | os.PathLike):
            words.append(os.fspath(value))
        elif value is not None:
            words += [os.fspath(word) for word in value]
    return words


def optional_path(value: StrPath | None) -> Path | None:
    return None if value is None else Path(value)


def absolute_path(flag: str, value: StrPath) -> Path:
    try:
        return Path(value).expanduser().absolute()
    except RuntimeError:
        message = f"The path of {flag} begins with ~, and that home folder was not found."
        raise BadInput("usage", message, "Give the full path.") from None


def optional_text(value: StrPath | None) -> str | None:
    """For a value that is a name or a path, such as a REF or a stack."""
    return None if value is None else os.fspath(value)


def require_range(flag: str, value: float | None, least: float, most: float = math.inf) -> None:
    if value is None or least <= value <= most:
        return
    allowed = f"{least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
    raise BadInput("usage", f"{flag} {value:g} is out of range.", f"Give a number that is {allowed}.")


def as_assignments(pairs: Pairs | None) -> list[str]:
    """Each pair as the text NAME=VALUE."""
    if isinstance(pairs, Mapping):
        return [f"{name}={value}" for name, value in pairs.items()]
    return as_list(pairs)


def _as_dict(flag: str, pairs: Pairs | None) -> dict[str, str]:
    values = {}
    for text in as_assignments(pairs):
        name, _, value = text.partition("=")
        # The message does not repeat the text, which may hold a password.
        if not (re.fullmatch(r"[\w.:-]+", name) and value and value.isprintable()):
            raise BadInput("usage", f"{flag} takes two words joined by =.", "See the command's --help.")
        values[name] = value
    return values


def as_sources(pairs: Pairs | None) -> dict[str, str]:
    """A relative path starts at the current folder, not at the matrix's."""
    sources = _as_dict("--source", pairs)
    for name, location in sources.items():
        if "://" not in location:
            sources[name] = str(absolute_path(f"--source {name}", location))
    return sources


def as_mirrors(pairs: Pairs | None) -> dict[str, str]:
    mirrors = _as_dict("--mirror", pairs)
    for registry, mirror in mirrors.items():
        if not model.names.ImageName.is_valid(f"{mirror}/image"):
            hint = "Write it like docker.io=mirror.example.com, with no https://. For a password, use `docker login`."
            raise BadInput("usage", f"The --mirror of {registry} is not a registry.", hint)
    return mirrors


def as_site(
    resource: str | None, cards: int | None, selector: Pairs | None, pod_template: StrPath | None, wait: float | None
) -> Site:
    require_range("--cards", cards, 1)
    require_range("--wait", wait, 0, 7 * ONE_DAY)
    return Site(resource, cards, _node_labels(selector), optional_path(pod_template), wait)


def _node_labels(selector: Pairs | None) -> dict[str, str]:
    labels: dict[str, str] = {}
    for text in as_assignments(selector):
        label, equals, value = (part.strip() for part in text.partition("="))
        has_another_value = labels.get(label, value) != value
        if not label or not equals or has_another_value:
            hint = "Write LABEL=VALUE, and repeat --selector for each other label that a node must have."
            raise BadInput("usage", f"--selector '{text}' does not give one label one value.", hint)
        labels[label] = value
    return labels


def as_keys(
    *,
    sign: StrPath | None = None,
    key: StrPath | Iterable[StrPath] | None = None,
    vouch: bool = False,
    transparency_log: str | None = None,
    password: str | None = None,
) -> "model.trust.Keys":
    signing_key = optional_text(sign)
    trusted_keys = as_list(key)
    # A variable that a CI job failed to fill must not turn signing or checking off.
    if "" in (signing_key, transparency_log, *trusted_keys):
        raise BadInput("usage", "--sign, --key or --transparency-log was given an empty value.", "Give it a value.")
    if vouch and not signing_key:
        raise BadInput("usage", "--vouch needs --sign.", "Add --sign KEY.")
    if transparency_log and not signing_key:
        raise BadInput("usage", "--transparency-log needs --sign.", "Add --sign KEY.")
    trusted_keys = trusted_keys or _keys_from_environment()
    return model.trust.Keys(signing_key, tuple(trusted_keys), vouch, transparency_log, password)


def _keys_from_environment() -> list[str]:
    if _KEY_VARIABLE not in os.environ:
        return []
    keys = [key.strip() for key in os.environ[_KEY_VARIABLE].split(",") if key.strip()]
    if not keys:
        raise BadInput("usage", f"{_KEY_VARIABLE} is set, and names no key.", "Give it a key, or unset it.")
    return keys
