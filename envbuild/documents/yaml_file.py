"""A YAML file checked against a typed document, with every problem placed on its line."""

import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from envbuild.documents.text import read_text
from envbuild.documents.yaml_tree import Node, parse_tree, wide_character
from envbuild.errors import InvalidFile, Problem
from envbuild.model.names import axis_name, did_you_mean
from envbuild.model.urls import without_secrets

Model = TypeVar("Model", bound=BaseModel)
Keys = Sequence[str | int]

_EXPECTED = {
    "string_type": "a single value",
    "dict_type": "a mapping (key: value)",
    "model_type": "a mapping (key: value)",
    "list_type": "a list",
    "bool_parsing": "true or false",
    "float_parsing": "a number",
}


class YamlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.root, self.problems = parse_tree(read_text(path), str(path))

    def parse(self, kind: type[Model]) -> Model:
        """Raises with all problems if the document cannot be built; lesser ones stay in `problems`."""
        data = self.root.plain()
        if not isinstance(data, dict):
            self.complain([], "the file is empty, or not a mapping of keys", "`envbuild init STACK` writes a starter")
            raise InvalidFile(self.problems)
        written = data.get("format")
        if isinstance(written, str) and written.isdecimal() and written.lstrip("0") not in ("", "1"):
            cause = f"format {written} is newer than this envbuild, which reads format 1"
            raise InvalidFile([Problem(str(self.path), self.line(["format"]), cause, "Upgrade envbuild")])
        # Keys that begin with x- hold anchors.
        data = {key: value for key, value in data.items() if not key.startswith("x-")}
        try:
            return kind.model_validate(data)
        except ValidationError as error:
            details = error.errors(include_url=False)[:200]
        for detail in details:
            self.complain(detail["loc"], *_explain(kind, detail))
        # Without its faulty keys the rest may still be read, which lets the caller find more problems in one go.
        faulty = {detail["loc"][0] for detail in details if detail["loc"]}
        try:
            return kind.model_validate({key: value for key, value in data.items() if key not in faulty})
        except ValidationError:
            raise InvalidFile(self.problems) from None

    def complain(self, keys: Keys, cause: str, fix: str) -> None:
        self.problems.append(Problem(str(self.path), self.line(keys), cause, fix))

    def raise_problems(self) -> None:
        if self.problems:
            raise InvalidFile(self.problems)

    def line(self, keys: Keys) -> int:
        node, line = self.root, self.root.line
        for key in keys:
            if isinstance(node.value, dict) and isinstance(key, str):
                written = key if key in node.value else next((k for k in node.value if axis_name(k) == key), None)
                if written is not None:
                    line = node.key_lines.get(written, node.value[written].line)
                    node = node.value[written]
            elif isinstance(node.value, list) and isinstance(key, int) and key < len(node.value):
                node = node.value[key]
                line = node.line
        return line

    def texts(self) -> Iterator[tuple[list[str | int], str]]:
        """Every key and scalar, with the keys that lead to it."""
        return _texts(self.root, [])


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


def _explain(kind: type[BaseModel], detail: Any) -> tuple[str, str]:
    names = [without_secrets(key) for key in detail["loc"] if isinstance(key, str) and key != "[key]"]
    where, given = ".".join(names), detail["input"]
    if isinstance(given, str):
        given = without_secrets(given)
    quoted = without_secrets(repr(given))[:60]
    if detail["type"] == "extra_forbidden":
        if names[-1][:1] in "<>!=":
            return f"'{names[-1]}' is half a range, split at its comma", 'Quote the whole range: ">=2,<3"'
        return wide_character(names[-1]) or (f"unknown key '{where}'", did_you_mean(names[-1], _keys(kind, names)))
    if detail["type"] == "missing":
        return f"'{where}' is missing", "Add it"
    if isinstance(given, str) and (wide := wide_character(given)):
        return f"{where}: in {given!r}, {wide[0]}", wide[1]
    if detail["type"] == "value_error":
        cause, _, fix = str(detail["ctx"]["error"]).rpartition(". ")
        if isinstance(given, str) and given[:1] in tuple("<>!") and detail["loc"][-1] == "[key]":
            return f"'{given}' is half a range, split at its comma", 'Quote the whole range: ">=2,<3"'
        return (f"{where}: {cause}", fix) if cause else (f"{where}: {fix}", "Correct it")
    if detail["type"] in _EXPECTED:
        found = "nothing" if given is None else quoted
        return f"{where} must be {_EXPECTED[detail['type']]}, not {found}", "Correct it, quoting text that holds ': '"
    return f"{where}: {detail['msg'].lower()}, not {quoted}", "Correct it"


def _keys(kind: type[BaseModel], names: list[str]) -> list[str]:
    """The keys allowed where the last name stands."""
    for name in names[:-1]:
        if name in kind.model_fields:
            kind = _model_in(kind.model_fields[name].annotation) or kind
    return [field.alias or name for name, field in kind.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and not typing.get_args(annotation) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)
