"""Turns pip's one-line syntax for a package into the keys of an entry of `packages`.

For example, `git+https://example.com/tool.git@v1` becomes `{"git": "https://example.com/tool.git", "ref": "v1"}`.
"""

import re
from typing import Any
from urllib.parse import parse_qs, unquote

_NAME = r"(?P<name>[A-Za-z0-9][\w.-]*)"
_EXTRAS = r"(?:\[(?P<extras>[\w\s,.-]*)\])?"
_ARCHIVES = (".whl", ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def keys_of(text: str) -> dict[str, Any]:
    """Text with no path, URL or repository in it is a plain requirement, and becomes `require`."""
    named = re.fullmatch(rf"{_NAME}\s*{_EXTRAS}\s*@\s*(?P<rest>\S.*)", text)
    rest = named["rest"] if named else text
    # A URL may contain a semicolon, so the semicolon before a marker needs a space next to it.
    separator = r"\s+;\s*|;\s+" if "://" in text else r"\s*;\s*"
    location, *marker = re.split(separator, rest, maxsplit=1)
    if not named and not _is_location(location):
        return {"require": text}

    is_url = re.match(r"\w+\+|\w+://|file:", location)
    keys = _url_keys(location) if is_url else _path_keys(location)
    if named:
        keys |= _name_keys(named)
    if marker:
        keys["marker"] = marker[0]
    return keys


def _is_location(text: str) -> bool:
    without_extras, _, _ = text.partition("[")
    return text.startswith((".", "git+")) or "/" in text or without_extras.endswith(_ARCHIVES)


def _name_keys(found: re.Match[str]) -> dict[str, Any]:
    return {"name": found["name"], **_extras_keys(found)}


def _extras_keys(found: re.Match[str]) -> dict[str, Any]:
    extras = (found["extras"] or "").replace(",", " ").split()
    return {"extras": extras} if extras else {}


def _path_keys(text: str) -> dict[str, Any]:
    found = re.fullmatch(rf"(?s)(?P<path>.+?){_EXTRAS}", text)
    assert found
    return {"path": found["path"], **_extras_keys(found)}


def _url_keys(text: str) -> dict[str, Any]:
    url, _, fragment = text.partition("#")
    options = {name: values[0] for name, values in parse_qs(fragment).items()}
    if url.startswith("git+"):
        keys = _git_keys(url.removeprefix("git+"))
    elif url.startswith("file:"):
        path = unquote(re.sub(r"^file:(//(localhost)?)?", "", url))
        keys = _path_keys(path or ".")
    else:
        keys = {"url": url}

    if egg := re.match(_NAME + _EXTRAS, options.get("egg", "")):
        keys |= _name_keys(egg)
    if "subdirectory" in options:
        keys["subdirectory"] = options["subdirectory"]
    if "sha256" in options:
        keys["hashes"] = [options["sha256"].lower()]
    return keys


def _git_keys(url: str) -> dict[str, Any]:
    """The ref follows the last @ in the path. An @ before the path, as in `git@host:tool`, ends a user name."""
    found = re.fullmatch(r"(?P<repository>(?:\w+://[^/]*/|[^/:]+:(?!//)).*)@(?P<ref>[^@]+)", url)
    if not found:
        return {"git": url}
    return {"git": found["repository"], "ref": unquote(found["ref"])}
