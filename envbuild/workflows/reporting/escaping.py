"""Keeps users' text from becoming markup. A template applies these to every value that it prints."""

import re

from markupsafe import Markup

from envbuild.display.text import harmless

# Every dialect of Markdown takes a backslash before these. An underscore inside a word means nothing.
_BY_BACKSLASH = r"[\\`*\[\]{}#]|(?<![^\W_])_|_(?![^\W_])"
# HTML, tables, strike-through, formulas, and what GitHub would make a link of. An entity is text in every dialect.
_BY_ENTITY = r"[&<>|~$]|:(?=//)|(?<=www)\."
_MARKDOWN_SIGN = re.compile(f"(?P<by_backslash>{_BY_BACKSLASH})|{_BY_ENTITY}", re.IGNORECASE)


def for_html(value: object) -> object:
    """Jinja escapes the rest. A character that turns the direction of writing would disguise a name."""
    return value if isinstance(value, Markup) else harmless(str(value))


def for_markdown(value: object) -> Markup:
    """On one line. A template never begins a line with it, where `-` or `1.` would start a list."""
    if isinstance(value, Markup):
        return value
    return Markup(_MARKDOWN_SIGN.sub(_escaped, _one_line(value)))


def _escaped(sign: re.Match[str]) -> str:
    return f"\\{sign[0]}" if sign["by_backslash"] else f"&#{ord(sign[0])};"


def as_code(value: object) -> Markup:
    """Markdown for a name. One that could end a code span, or a table's cell, is written as plain text."""
    text = _one_line(value)
    return Markup(f"`{text}`") if re.fullmatch(r"[\w .:/@~+=-]+", text) else for_markdown(text)


def _one_line(value: object) -> str:
    return harmless(" ".join(str(value).split()))
