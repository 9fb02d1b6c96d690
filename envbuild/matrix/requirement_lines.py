"""The syntax of pip's requirements files: comments, continuations, variables and options."""

import getopt
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from envbuild.documents.typing_mistakes import Mistake, wide_character
from envbuild.model.urls import without_secrets

_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "-C": "--config-settings",
}
# The options in getopt's notation, where `:` or `=` marks a value. Like pip, getopt accepts a prefix of a long name.
_SHORT_FOR_GETOPT = "".join(f"{name[1]}:" for name in _SHORT)
_LONG_FOR_GETOPT = [
    *(f"{name[2:]}=" for name in _SHORT.values()),
    *("extra-index-url=", "no-index", "trusted-host=", "pre", "no-binary=", "only-binary=", "prefer-binary"),
    *("hash=", "require-hashes", "use-feature=", "no-build-isolation", "use-pep517"),
    *("no-deps", "global-option=", "install-option="),
]
# The rest of such a line is one path, which may hold spaces.
_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)(?:[\s=]+|(?<=-[rc]))(.*)")
_EDITABLE = re.compile(r"(?:-e|--editable(?=[\s=]))[\s=]*")


class BadLine(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        self.cause = cause
        self.fix = fix

    @classmethod
    def about(cls, text: str, mistake: Mistake) -> "BadLine":
        """If the text has full-width punctuation, that is the likely cause, and is reported instead of `mistake`."""
        cause, fix = wide_character(text) or mistake
        return cls(cause, fix)


@dataclass(frozen=True)
class Line:
    # This is empty on a line that has only options.
    requirement: str
    is_editable: bool
    # Each option's long name and its value.
    options: list[tuple[str, str]]

    @classmethod
    def parse(cls, text: str) -> "Line":
        text = _expand_variables(text)
        if include := _INCLUDE.fullmatch(text):
            option, path = include.groups()
            return cls(requirement="", is_editable=False, options=[(_SHORT.get(option, option), path.strip("\"'"))])

        editable = _EDITABLE.match(text)
        if editable:
            text = text[editable.end() :]
        # The options start at the first word that begins with a dash.
        requirement, *rest = re.split(r"(?:^|\s)(?=--?[A-Za-z])", text, maxsplit=1)
        if editable:
            requirement = _unquoted(requirement.strip())
            if not requirement:
                raise BadLine("-e names no project", "Write it like -e ./project")
        options = _options(rest[0]) if rest else []
        return cls(requirement=requirement.strip(), is_editable=bool(editable), options=options)

    def values_of(self, option: str) -> list[str]:
        return [value for name, value in self.options if name == option]


def _expand_variables(text: str) -> str:
    """As in pip, `${NAME}` is replaced by an environment variable, and stays as it is if that is not set."""
    return re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: os.environ.get(found[1]) or found[0], text)


def _unquoted(text: str) -> str:
    found = re.fullmatch(r"""(["'])(.*)\1""", text)
    return found[2] if found else text


def _options(text: str) -> list[tuple[str, str]]:
    try:
        # A backslash is part of a Windows path.
        words = shlex.split(text.replace("\\", "/"))
        options, rest = getopt.gnu_getopt(words, _SHORT_FOR_GETOPT, _LONG_FOR_GETOPT)
    except ValueError:
        raise BadLine("a quotation mark is not closed", "Close it") from None
    except getopt.GetoptError as error:
        cause = without_secrets(f"the {error.msg}".replace("not recognized", "is not supported"))
        raise BadLine.about(text, Mistake(cause, "Correct it, or remove it")) from None
    if rest:
        # pip ignores the extra words. The message does not quote them, because they may be the rest of a password.
        raise BadLine(f"more follows {options[-1][0]} than it takes", "Give each package a line of its own")
    return [(_SHORT.get(name, name), value) for name, value in options]


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Join lines that end in a backslash, and drop comments. Yield each result with the number of its first line."""
    start = 1
    joined = ""
    # The empty line at the end finishes a last line that ends in a backslash.
    for number, line in enumerate([*text.split("\n"), ""], 1):
        with_plain_spaces = re.sub("[\u00a0\u3000]", " ", line)
        joined += re.sub(r"(^|\s)#.*", "", with_plain_spaces).rstrip()
        if joined.endswith("\\"):
            joined = joined[:-1]
            continue
        if joined.strip():
            yield start, joined.strip()
        start = number + 1
        joined = ""
