"""Validates a YAML file against a typed document, and finds the line of each problem."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from envbuild.documents.text import read_text
from envbuild.documents.validation_errors import explain
from envbuild.documents.yaml_tree import Node, parse_tree
from envbuild.errors import InvalidFile, Problem
from envbuild.model.names import axis_name

Model = TypeVar("Model", bound=BaseModel)
# The path to a value in a file: `["overrides", 0, "when"]`.
Keys = Sequence[str | int]

_MAX_ERRORS = 200


class YamlFile:
    """Collects a file's problems, so that the user sees all of them at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.root, self.problems = parse_tree(read_text(path), str(path))

    def parse(self, kind: type[Model]) -> Model:
        """Return the document, even if it has problems: those are in `problems`. Raise if no document can be made."""
        data = self._top_level_keys()
        try:
            return kind.model_validate(data)
        except ValidationError as invalid:
            errors = invalid.errors(include_url=False)[:_MAX_ERRORS]
        for error in errors:
            self.complain(error["loc"], *explain(kind, error))

        # The file may be valid without its faulty keys. The caller can then look for more problems in the rest.
        faulty = {error["loc"][0] for error in errors if error["loc"]}
        try:
            return kind.model_validate({key: value for key, value in data.items() if key not in faulty})
        except ValidationError:
            raise InvalidFile(self.problems) from None

    def _top_level_keys(self) -> dict[str, Any]:
        data = self.root.plain()
        if not isinstance(data, dict):
            self.complain([], "the file is empty, or not a mapping of keys", "`envbuild init STACK` writes a starter")
            raise InvalidFile(self.problems)
        if _is_newer_format(data.get("format")):
            cause = f"format {data['format']} is newer than this envbuild, which reads format 1"
            raise InvalidFile([Problem(str(self.path), self.line(["format"]), cause, "Upgrade envbuild")])
        # Keys that begin with x- are there only to hold YAML anchors.
        return {key: value for key, value in data.items() if not key.startswith("x-")}

    def complain(self, keys: Keys, cause: str, fix: str) -> None:
        """Record a problem at the line of `keys`. `raise_problems` raises it later."""
        self.problems.append(Problem(str(self.path), self.line(keys), cause, fix))

    def raise_problems(self) -> None:
        if self.problems:
            raise InvalidFile(self.problems)

    def line(self, keys: Keys) -> int:
        """Return the line of `keys`. A step that the file lacks is skipped: a list may be written as one value."""
        node = self.root
        line = node.line
        for key in keys:
            if isinstance(node.value, dict) and isinstance(key, str):
                spelling = _spelling_in(node.value, key)
                if spelling is not None:
                    child = node.value[spelling]
                    # A key that was merged in with `<<` has no line in this mapping.
                    line = node.key_lines.get(spelling, child.line)
                    node = child
            elif isinstance(node.value, list) and isinstance(key, int) and key < len(node.value):
                node = node.value[key]
                line = node.line
        return line

    def texts(self) -> Iterator[tuple[list[str | int], str]]:
        """Yield the path and the text of every key and every single value."""
        return _texts(self.root, [])


def _is_newer_format(value: object) -> bool:
    # `int` is not used, because it refuses a very long number.
    return isinstance(value, str) and value.isdecimal() and value.lstrip("0") not in ("", "1")


def _spelling_in(mapping: dict[str, Node], key: str) -> str | None:
    """Return the key as the file spells it. The axis `torch_musa` may be written `torch-musa`."""
    if key in mapping:
        return key
    for spelling in mapping:
        if axis_name(spelling) == key:
            return spelling
    return None


def _texts(node: Node, keys: list[str | int]) -> Iterator[tuple[list[str | int], str]]:
    if isinstance(node.value, str):
        yield keys, node.value
    elif isinstance(node.value, list):
        for index, item in enumerate(node.value):
            yield from _texts(item, [*keys, index])
    elif node.value:
        for key, item in node.value.items():
            yield [*keys, key], key
            yield from _texts(item, [*keys, key])
