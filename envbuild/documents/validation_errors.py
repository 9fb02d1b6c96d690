"""Turns pydantic's validation errors into a cause and a fix, in the words of the user's file."""

import typing
from typing import Any

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from envbuild.documents.typing_mistakes import Mistake, wide_character
from envbuild.model.names import did_you_mean
from envbuild.model.urls import without_secrets

# pydantic ends an error's location with this when a mapping's key is wrong, and not its value.
_IN_KEY = "[key]"
_MAPPING = "a mapping (key: value)"
_EXPECTED = {
    "string_type": "a single value",
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
    "list_type": "a list",
    "bool_parsing": "true or false",
    "float_parsing": "a number",
}
# The matrix keys for the words of Dockerfiles and Compose files.
_KEYS_FOR_DOCKER_WORDS = {
    "add": "files",
    "arg": "axes",
    "command": "cmd",
    "copy": "files",
    "environment": "env",
    "from": "base",
    "image": "base",
    "pip": "packages",
    "ports": "expose",
    "run": "post_install",
    "working_dir": "workdir",
}


def explain(kind: type[BaseModel], error: ErrorDetails) -> Mistake:
    keys = [without_secrets(key) for key in error["loc"] if isinstance(key, str) and key != _IN_KEY]
    where = ".".join(keys)
    if error["type"] == "extra_forbidden":
        return _unknown_key(kind, keys)
    if error["type"] == "missing":
        return _missing_key(kind, where)

    value = error["input"]
    if isinstance(value, str):
        value = without_secrets(value)
        if wide := wide_character(value):
            return Mistake(f"{where}: in {value!r}, {wide.cause}", wide.fix)
    if error["type"] == "value_error":
        if isinstance(value, str) and value.startswith(("<", ">", "!")) and error["loc"][-1] == _IN_KEY:
            return _half_a_range(value)
        mistake = split_message(error, default_fix="Correct it")
        return Mistake(f"{where}: {mistake.cause}", mistake.fix)

    shown = without_secrets(repr(value))[:60]
    if error["type"] in _EXPECTED:
        found = "nothing" if value is None else shown
        cause = f"{where} must be {_EXPECTED[error['type']]}, not {found}"
        return Mistake(cause, _fix_for_type(where, _EXPECTED[error["type"]], value))
    return Mistake(f"{where}: {error['msg'].lower()}, not {shown}", "Correct it")


def split_message(error: ErrorDetails, default_fix: str) -> Mistake:
    """envbuild's validators write "cause. Fix". Other messages have only a cause."""
    message = error["msg"].removeprefix("Value error, ")
    cause, _, fix = message.rpartition(". ")
    if not cause:
        return Mistake(fix, default_fix)
    return Mistake(cause, fix)


def _unknown_key(kind: type[BaseModel], keys: list[str]) -> Mistake:
    *parents, key = keys
    if key.startswith(("<", ">", "!", "=")):
        return _half_a_range(key)
    if wide := wide_character(key):
        return wide
    cause = f"unknown key '{'.'.join(keys)}'"
    allowed = _allowed_keys(kind, parents)
    our_key = _KEYS_FOR_DOCKER_WORDS.get(key.lower().replace("-", "_"))
    if our_key in allowed:
        return Mistake(cause, f"Write '{our_key}' instead")
    return Mistake(cause, did_you_mean(key, allowed))


def _missing_key(kind: type[BaseModel], where: str) -> Mistake:
    field = kind.model_fields.get(where)
    fix = f"Add it: {field.description}" if field and field.description else "Add it"
    return Mistake(f"'{where}' is missing", fix)


def _fix_for_type(where: str, expected: str, value: Any) -> str:
    if where in ("apt", "dnf") and isinstance(value, list):
        return f"List OS packages under 'system'. '{where}' takes only 'mirror' and 'repos'"
    if expected == _MAPPING:
        return "Write each entry as KEY: VALUE, with a space after the colon"
    if isinstance(value, dict):
        return "If this is text that contains ': ', put it in quotes"
    return "Correct it"


def _half_a_range(key: str) -> Mistake:
    """YAML reads `{torch: >=2,<3}` as two entries, and the second has the key `<3`."""
    return Mistake(f"'{key}' is half a range, split at its comma", 'Quote the whole range: ">=2,<3"')


def _allowed_keys(kind: type[BaseModel], parents: list[str]) -> list[str]:
    """Follow the parent keys down from the top of the document, and return the keys of the model there."""
    for parent in parents:
        if parent in kind.model_fields:
            kind = _model_in(kind.model_fields[parent].annotation) or kind
    return [field.alias or name for name, field in kind.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    """Find the model in a type such as `list[Check]` or `Kernel | None`."""
    arguments = typing.get_args(annotation)
    if not arguments and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    for argument in arguments:
        if model := _model_in(argument):
            return model
    return None
