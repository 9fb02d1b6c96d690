"""Keeps users' text from becoming markup. A template passes every value that it prints through this module."""

import re

from markupsafe import Markup

from envbuild.display.text import harmless

# Every dialect of Markdown lets a backslash escape these characters. An underscore inside a word needs no escape.
_BY_BACKSLASH = r"[\\`*\[\]{}#]|(?<![^\W_])_|_(?![^\W_])"
# These start HTML, a table cell, strike-through, a formula, or a link on GitHub. They are written as HTML entities,
# which every dialect shows as text.
_BY_ENTITY = r"[&<>|~$]|:(?=//)|(?<=www)\."
_MARKDOWN_SYNTAX = re.compile(f"(?P<by_backslash>{_BY_BACKSLASH})|{_BY_ENTITY}", re.IGNORECASE)


def for_html(value: object) -> object:
    """Replaces characters that could disguise a name, such as a change of writing direction. Jinja escapes the rest."""
    return value if isinstance(value, Markup) else harmless(str(value))


def for_markdown(value: object) -> Markup:
    """The value as plain text on one line. It must not begin a line, because `-` and `1.` are not escaped."""
    if isinstance(value, Markup):
        return value
    return Markup(_MARKDOWN_SYNTAX.sub(_escape, _one_line(value)))


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    if match["by_backslash"]:
        return f"\\{character}"
    return f"&#{ord(character)};"


def as_code(value: object) -> Markup:
    """A name as a Markdown code span. A name that could end the span, or a table's cell, is written as plain text."""
    text = _one_line(value)
    return Markup(f"`{text}`") if re.fullmatch(r"[\w .:/@~+=-]+", text) else for_markdown(text)


def _one_line(value: object) -> str:
    return harmless(" ".join(str(value).split()))
