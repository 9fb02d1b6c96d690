"""Explains the mistakes that keyboards, editors and copying put into YAML, such as a full-width colon or a tab."""

import re
import unicodedata
from typing import NamedTuple

import yaml

from envbuild.errors import Problem

_ASCII_FOR = dict(zip("：，“”‘’［］｛｝【】－、", ":,\"\"''[]{}[]-,", strict=True))
_WIDE_SPACE = "[\u3000\u00a0\u2000-\u200b]"
_WIDE_SPACE_IN_INDENT = re.compile(rf"^[ -]*({_WIDE_SPACE})(?=\s*[^\s#])")
_WIDE_COLON_AFTER_KEY = re.compile(r"^[ -]*\{?\w[\w-]* *(：)", re.ASCII)
_WIDE_SPACE_AFTER_KEY = re.compile(rf"^[ -]*\w[\w-]*: *({_WIDE_SPACE})", re.ASCII)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f]")
# A value that begins with `{{`, `>`, `!` or `*`, or a `{{` inside brackets.
_NEEDS_QUOTES = re.compile(r"[:,\[-]\s*(\{\{|[>*!]\S|\*)|^[^\[{]*[\[{].*\{\{")


class Mistake(NamedTuple):
    """A `Problem` that has no file and line yet."""

    cause: str
    fix: str


def wide_character(text: str) -> Mistake | None:
    """Find punctuation from a Chinese keyboard or a word processor."""
    for character in text:
        if character in _ASCII_FOR:
            return _wide_punctuation(character)
    return None


def _wide_punctuation(character: str) -> Mistake:
    name = unicodedata.name(character).lower().replace("fullwidth", "full-width")
    return Mistake(f"'{character}' is a {name}", f"Type the ASCII character {_ASCII_FOR[character]} instead")


def correct_lines(text: str, file: str) -> tuple[str, list[Problem]]:
    """Report what YAML would misread without an error. Also correct it, so that later problems are found too."""
    lines = []
    problems = []
    # While a block of text (`key: |`) is open, this is the indent of its key. The block's lines are not changed.
    block_indent = None
    for number, line in enumerate(text.split("\n"), 1):
        if block_indent is not None and (_indent(line) > block_indent or not line.strip()):
            lines.append(line)
            continue
        block_indent = _indent_of_block_key(line)
        corrected, mistakes = _correct_line(line)
        lines.append(corrected)
        problems += [Problem(file, number, *mistake) for mistake in mistakes]
    return "\n".join(lines), problems


def _indent(line: str, characters: str = " ") -> int:
    return len(line) - len(line.lstrip(characters))


def _without_comment(line: str) -> str:
    code, _, _ = line.partition(" #")
    return code


def _indent_of_block_key(line: str) -> int | None:
    """Return None unless the line opens a block of text."""
    with_single_spaces = " ".join(_without_comment(line).split())
    if not re.search(r"[:-]\s[|>][+-]?$", with_single_spaces):
        return None
    if ":" in line:
        # In `- run: |`, the dash is part of the key's indent.
        return _indent(line, " -")
    return _indent(line)


def _correct_line(line: str) -> tuple[str, list[Mistake]]:
    # A tab after a list's dash has only one possible meaning, so it is not reported.
    line = re.sub(r"^( *-)\t+", r"\1 ", line.rstrip())
    if line.lstrip().startswith("#"):
        # YAML refuses a tab or a wide space before a comment. The line stays, since it may continue a quoted value.
        return "".join(character if character.isprintable() else " " for character in line), []

    mistakes = []
    if found := _WIDE_SPACE_IN_INDENT.match(line):
        mistakes.append(Mistake(f"the indent holds {_space_name(found[1])}", "Indent with ASCII spaces"))
        # U+3000 looks as wide as two spaces.
        line = re.sub(_WIDE_SPACE, " ", line.replace("\u3000", "  "))
    if found := _WIDE_COLON_AFTER_KEY.match(line):
        mistakes.append(_wide_punctuation(found[1]))
        line = line.replace("：", ": ", 1)
    if found := _WIDE_SPACE_AFTER_KEY.match(line):
        mistakes.append(Mistake(f"{_space_name(found[1])}, follows the colon", "Type an ASCII space instead"))
        line = line.replace(found[1], " ")
    return line, mistakes


def _space_name(space: str) -> str:
    return f"U+{ord(space):04X}, a full-width or no-break space"


def explain_syntax_error(error: yaml.YAMLError, text: str, file: str) -> Problem:
    """Look for a common mistake on the lines that the parser points to. If there is none, use the parser's words."""
    lines = text.split("\n")
    # The first mark is where the parser stopped. The second is where the thing that it was reading began.
    marks = [getattr(error, name, None) for name in ("problem_mark", "context_mark")]
    indexes = [min(mark.line, len(lines) - 1) for mark in marks if mark]
    if not indexes:
        # Only the error for a forbidden character has no marks.
        control = _CONTROL_CHARACTER.search(text)
        position = control.start() if control else 0
        return Problem(file, text.count("\n", 0, position) + 1, "a control character", "Remove it")

    for index in indexes:
        if mistake := _common_mistake(_without_comment(lines[index])):
            return Problem(file, index + 1, *mistake)

    phrases = [getattr(error, name, None) for name in ("context", "problem")]
    cause = " ".join(phrase for phrase in phrases if phrase)
    # A bracket or a quote that is not closed is reported where it was opened.
    is_unclosed = "flow" in cause or "quoted" in cause
    index = indexes[-1] if is_unclosed else indexes[0]
    return Problem(file, index + 1, cause, "Check the indents, brackets and quotes here")


def _common_mistake(line: str) -> Mistake | None:
    if wide := wide_character(line):
        return wide
    if line.startswith("```"):
        return Mistake("this is a Markdown fence", "Remove both ``` lines")
    if re.match(r"[ -]*\t", line):
        return Mistake("the line is indented with a tab", "Indent with spaces")
    if _NEEDS_QUOTES.search(line):
        fix = 'Quote values that hold {{ or begin with >, ! or *: ">=5"'
        return Mistake("YAML cannot read this value without quotes", fix)
    return None
