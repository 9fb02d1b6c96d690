"""The difference between two environments, for a person: what is most likely to break a job comes first."""

from collections.abc import Sequence

from envbuild.display.text import Table, Text, size
from envbuild.results import Change, PlatformChange

_NAMES = {
    ("sdk", "version"): "SDK",
    ("python", "version"): "Python",
    ("base", "image"): "base image",
    ("base", "os"): "OS",
    ("base", "platform"): "architecture",
}
# The other kinds are settings.
_HEADINGS = {"package": "Python package", "system": "OS package"}
_ABOUT_THE_WHOLE = ("size", "layers")
_EXPLAIN_FILES = ("base", "sdk", "python", "package", "system", "editable", "remove")


def difference_text(changes: Sequence[Change]) -> Text:
    sections: dict[str, list[tuple[str, str | None, str | None]]] = {}
    for change in changes:
        if change.kind not in _ABOUT_THE_WHOLE:
            sections.setdefault(_heading(change), []).append((_name(change), change.old, change.new))
    tables = [Table((heading, "old", "new"), rows) for heading, rows in sections.items()]
    return [*tables, _about_the_whole(changes)]


def _heading(change: Change) -> str:
    return "platform" if isinstance(change, PlatformChange) else _HEADINGS.get(change.kind, "setting")


def _name(change: Change) -> str:
    if change.kind in _HEADINGS:
        return change.name
    return _NAMES.get((change.kind, change.name), f"{change.kind}: {change.name}")


def _about_the_whole(changes: Sequence[Change]) -> str:
    by_kind = {change.kind: change for change in changes}
    lines = []
    size_change = by_kind.get("size")
    if size_change and size_change.old and size_change.new:
        old = size(int(size_change.old))
        new = size(int(size_change.new))
        if old != new:
            lines.append(f"The image goes from {old} to {new}.")
    if "layers" in by_kind and by_kind.keys().isdisjoint(_EXPLAIN_FILES):
        lines.append("The packages are the same, but other files differ, such as those of `files` or `post_install`.")
    return "\n".join(lines)
