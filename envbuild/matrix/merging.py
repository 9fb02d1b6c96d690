"""Merges layers of settings, and fills in placeholders such as `{{ sdk }}`."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from envbuild.model.fields import PLACEHOLDER
from envbuild.model.names import axis_name, package_name

# Settings as plain strings, lists and dicts.
Data = dict[str, Any]


def required_name(requirement: str) -> str:
    """Return the normalized name that a requirement begins with. The rest may still have placeholders."""
    name = re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0]
    return package_name(name)


def _package_identity(package: Data) -> object:
    if name := package.get("require") or package.get("name"):
        return required_name(name)
    location = package.get("path") or package.get("url") or package["git"]
    return location, package.get("subdirectory")


# In these lists, a later entry replaces the earlier entries that have the same identity.
_IDENTITY: dict[str, Callable[[Any], object]] = {
    "packages": _package_identity,
    "constraints": required_name,
    "checks": lambda check: check["name"],
    "system": lambda package: package.partition("=")[0],
    "repos": lambda repository: repository.get("name") or (repository["url"], repository.get("suite")),
}
# These lists are replaced whole, because each is one value: a command line, or an order of preference.
_REPLACED_WHOLE = ("entrypoint", "cmd", "prefer_builds")


def merge(old: Data, new: Data, *, is_top_level: bool = True) -> Data:
    """A new single value replaces the old one. Mappings are merged by key, and lists are joined."""
    merged = dict(old)
    for key, value in new.items():
        is_replaced_whole = is_top_level and key in _REPLACED_WHOLE
        if isinstance(value, dict):
            merged[key] = merge(old.get(key, {}), value, is_top_level=False)
        elif isinstance(value, list) and not is_replaced_whole:
            merged[key] = _join_lists(key, old.get(key, []), value)
        else:
            merged[key] = value
    return merged


def _join_lists(key: str, old: list[Any], new: list[Any]) -> list[Any]:
    identity = _IDENTITY.get(key)
    if not identity:
        return [*old, *new]
    replaced = {identity(item) for item in new}
    kept = [item for item in old if identity(item) not in replaced]
    return kept + new


def axes_in(text: str) -> list[str]:
    """Return the axis of each placeholder in the text."""
    return [axis_name(found[1]) for found in PLACEHOLDER.finditer(text)]


def axes_used(data: Any) -> set[str]:
    """Return the axes of all placeholders in nested data, whose `repr` has every key and every value."""
    return set(axes_in(repr(data)))


def substitute(data: Any, axes: Mapping[str, str]) -> Any:
    """Fill in the placeholders in every key and value of nested data."""

    def fill(placeholder: re.Match[str]) -> str:
        axis, part = placeholder.groups()
        return _part_of(axes[axis_name(axis)], part)

    if isinstance(data, str):
        return PLACEHOLDER.sub(fill, data)
    if isinstance(data, list):
        return [substitute(item, axes) for item in data]
    if isinstance(data, dict):
        return {substitute(key, axes): substitute(value, axes) for key, value in data.items()}
    return data


def _part_of(value: str, part: str | None) -> str:
    """Of the value `5.2`, `major` is `5`, `minor` is `2` and `full` is `5.2.0`."""
    if part is None:
        return value
    numbers = value.split(".")
    while len(numbers) < 3:
        numbers.append("0")
    parts = {
        "major": numbers[0],
        "minor": numbers[1],
        "full": ".".join(numbers),
        "lower": value.lower(),
        "upper": value.upper(),
    }
    return parts[part]
