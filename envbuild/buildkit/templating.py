"""Renders Dockerfile text, with the quoting that keeps a user's text from becoming an instruction."""

import json
import re
import shlex
import threading
from collections.abc import Callable, Mapping
from functools import cache

from envbuild import buildkit

_rendering = threading.Lock()
_SHELL = '"$(command -v bash || echo /bin/sh)"'
# $NAME or ${NAME}. Because of the group, `split` keeps the variables, at the odd positions.
_VARIABLE = re.compile(r"(\$\{[A-Za-z_]\w*\}|\$[A-Za-z_]\w*)", re.ASCII)
# The ends of a search path, as in `${PATH}:/opt/bin` and `/opt/bin:${PATH}`.
_LEADING_VARIABLE = re.compile(r"^\$\{([A-Za-z_]\w*)\}:", re.ASCII)
_TRAILING_VARIABLE = re.compile(r":\$\{([A-Za-z_]\w*)\}$", re.ASCII)
# DEL and Unicode's own line breaks, which `json.dumps` leaves as they are.
_UNESCAPED_BY_JSON = re.compile("[\x7f\x85\u2028\u2029]")


def render(template: str, **values: object) -> str:
    # Without the lock, threads that start together would each compile the templates.
    with _rendering:
        text = _loader().render(template, values)
    return re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"


@cache
def _loader() -> "buildkit.template_loader.TemplateLoader":
    filters: dict[str, Callable[..., object]] = {
        "comment": comment,
        "env_value": env_value,
        "in_order_of_use": in_order_of_use,
        "json_list": json_list,
        "json_path": json_path,
        "literal": literal,
        "run": subshell,
        "sh": shlex.quote,
        "shell_value": shell_value,
        "subshell": subshell,
    }
    return buildkit.template_loader.TemplateLoader(filters, functions={"copy_paths": copy_paths})


def literal(text: str) -> str:
    """Quotes the text as one Dockerfile word, in which nothing expands."""
    return f'"{_escape(text)}"'


def env_value(text: str) -> str:
    """Quotes the text as one Dockerfile word, in which only $NAME and ${NAME} expand."""
    pieces = _VARIABLE.split(text)
    ends_with_variable = len(pieces) > 1 and pieces[-1] == ""
    pieces[::2] = map(_escape, pieces[::2])
    value = "".join(pieces)

    # In a search path, an empty entry means the current folder. So a variable that is not set takes its colon
    # with it: `/opt/bin:${PATH}` becomes `/opt/bin${PATH:+:$PATH}`.
    if ends_with_variable:
        value = _TRAILING_VARIABLE.sub(r"${\1:+:$\1}", value)
    value = _LEADING_VARIABLE.sub(r"${\1:+$\1:}", value)
    return f'"{value}"'


def shell_value(text: str) -> str:
    """Works like `env_value`, but for a shell, which would also run what is between backticks."""
    return env_value(text).replace("`", r"\`")


def _escape(text: str) -> str:
    return re.sub(r'(["\\$])', r"\\\1", text)


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Returns the value that a Dockerfile gives to `env_value(text)`."""
    prefix = ""
    suffix = ""
    if trailing := _TRAILING_VARIABLE.search(text):
        text = text[: trailing.start()]
        if value := variables.get(trailing[1]):
            suffix = f":{value}"
    if leading := _LEADING_VARIABLE.match(text):
        text = text[leading.end() :]
        if value := variables.get(leading[1]):
            prefix = f"{value}:"
    middle = _VARIABLE.sub(lambda match: variables.get(match[0].strip("${}"), ""), text)
    return prefix + middle + suffix


def in_order_of_use(variables: dict[str, str]) -> list[tuple[str, str]]:
    """Puts each variable after those that it mentions, and otherwise sorts by name.

    The order of the keys in a matrix therefore changes no image.
    """
    remaining = dict(sorted(variables.items()))
    ordered = []
    while remaining:
        name = _next_to_define(remaining)
        ordered.append((name, remaining.pop(name)))
    return ordered


def _next_to_define(remaining: Mapping[str, str]) -> str:
    for name, text in remaining.items():
        mentioned = {variable.strip("${}") for variable in _VARIABLE.findall(text)} - {name}
        if mentioned.isdisjoint(remaining):
            return name
    # The variables mention each other in a circle.
    return min(remaining)


def with_variables(variables: Mapping[str, str], written: dict[str, str]) -> dict[str, str]:
    """Returns `variables` as they are after an ENV line for each entry of `written`."""
    result = dict(variables)
    for name, text in in_order_of_use(written):
        result[name] = expand(text, result)
    return result


def json_list(words: list[str]) -> str:
    """Writes the JSON form of an instruction's arguments, on one line."""
    text = json.dumps(words, ensure_ascii=False)
    return _UNESCAPED_BY_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def json_path(path: str) -> str:
    """Escapes a path for COPY, ADD or VOLUME, which expand quotes and variables even in their JSON form."""
    return re.sub(r"""(["'\\$])""", r"\\\1", path)


def copy_paths(source: str, target: str) -> str:
    return json_list([source, json_path(target)])


def subshell(command: str) -> str:
    """Writes a command of any number of lines as one line of a RUN. It runs under bash if the image has bash."""
    command = command.strip()
    if command.isprintable() and "<<" not in command:
        return f"{_SHELL} -c {shlex.quote(command)}"
    escaped = "".join(map(_escape_for_printf, command))
    return f"{_SHELL} -c \"$(printf -- '{escaped}')\""


def _escape_for_printf(character: str) -> str:
    if character == "\n":
        return r"\n"
    # `<` is escaped because the Dockerfile parser would take << for the start of a here-document.
    if character.isprintable() and character not in "\\'%<":
        return character
    return "".join(f"\\{byte:03o}" for byte in character.encode())


def comment(text: str) -> str:
    """Puts the text on one line. A backslash at its end would continue the line."""
    return " ".join(text.split()).rstrip("\\")
