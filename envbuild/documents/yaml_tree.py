"""YAML as text, lists and mappings that remember their lines. No scalar becomes a number, date or boolean."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from envbuild.errors import InvalidFile, Problem

MOST_DEPTH = 32
MOST_NODES = 100_000
MOST_CHARACTERS = 4 << 20

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_ASCII_FOR = dict(zip("：，“”‘’［］｛｝【】－、", ":,\"\"''[]{}[]-,", strict=True))
_WIDE_SPACE = "[\u3000\u00a0\u2000-\u200b]"
_WIDE_INDENT = re.compile(rf"^[ -]*({_WIDE_SPACE})(?=\s*[^\s#])")
_WIDE_COLON = re.compile(r"^[ -]*\{?\w[\w-]* *(：)", re.ASCII)
_WIDE_GAP = re.compile(rf"^[ -]*\w[\w-]*: *({_WIDE_SPACE})", re.ASCII)


@dataclass
class Node:
    line: int
    value: "str | list[Node] | dict[str, Node] | None"
    nodes: int = 1
    characters: int = 0
    depth: int = 0
    key_lines: dict[str, int] = field(default_factory=dict)
    is_quoted: bool = False

    def plain(self) -> Any:
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return self.value


def wide_character(text: str) -> tuple[str, str] | None:
    """Cause and fix, if the text holds punctuation from a Chinese keyboard or a word processor."""
    for character in text:
        if character in _ASCII_FOR:
            name = unicodedata.name(character).lower().replace("fullwidth", "full-width")
            return f"'{character}' is a {name}", f"Type the ASCII character {_ASCII_FOR[character]} instead"
    return None


def parse_tree(text: str, file: str) -> tuple[Node, list[Problem]]:
    """The tree, and the problems that did not stop the reading."""
    builder = _Builder(file)
    mended = "\n".join(builder.mend(number, line) for number, line in enumerate(text.split("\n"), 1))
    try:
        root = builder.document(iter(yaml.parse(mended, Loader=_LOADER)))
    except yaml.YAMLError as error:
        raise InvalidFile([*builder.problems, _syntax_problem(error, mended, file)]) from None
    return root, builder.problems


def _syntax_problem(error: yaml.YAMLError, text: str, file: str) -> Problem:
    lines = text.split("\n")
    marks = [getattr(error, name, None) for name in ("problem_mark", "context_mark")]
    numbers = [min(mark.line, len(lines) - 1) for mark in marks if mark]
    if not numbers:
        control = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f]", text)
        return Problem(
            file, text.count("\n", 0, control.start() if control else 0) + 1, "a control character", "Remove it"
        )
    for number in numbers:
        line = lines[number].partition(" #")[0]
        if wide := wide_character(line):
            return Problem(file, number + 1, *wide)
        if line.startswith("```"):
            return Problem(file, number + 1, "this is a Markdown fence", "Remove both ``` lines")
        if re.match(r"[ -]*\t", line):
            return Problem(file, number + 1, "the line is indented with a tab", "Indent with spaces")
        if re.search(r"[:,\[-]\s*(\{\{|[>*!]\S|\*)|^[^\[{]*[\[{].*\{\{", line):
            cause = "YAML cannot read this value without quotes"
            return Problem(file, number + 1, cause, 'Quote values that hold {{ or begin with >, ! or *: ">=5"')
    cause = " ".join(filter(None, (getattr(error, "context", None), getattr(error, "problem", None))))
    unclosed = "flow" in cause or "quoted" in cause
    return Problem(file, numbers[-1 if unclosed else 0] + 1, cause, "Check the indents, brackets and quotes here")


class _Builder:
    def __init__(self, file: str) -> None:
        self.file = file
        self.problems: list[Problem] = []
        self._anchors: dict[str, Node] = {}
        self._block_indent: int | None = None

    def mend(self, number: int, line: str) -> str:
        """Report what YAML would misread in silence, and mend it so that later problems are found too."""
        indent = len(line) - len(line.lstrip(" "))
        if self._block_indent is not None and (indent > self._block_indent or not line.strip()):
            return line
        block = re.search(r"[:-]\s[|>][+-]?$", " ".join(line.partition(" #")[0].split()))
        self._block_indent = (len(line) - len(line.lstrip(" -")) if ":" in line else indent) if block else None
        line = re.sub(r"^( *-)\t+", r"\1 ", line.rstrip())
        if line.lstrip().startswith("#"):
            # YAML refuses a tab or a wide space before a comment. The line stays, since it may continue a quoted value.
            return "".join(character if character.isprintable() else " " for character in line)
        if found := _WIDE_INDENT.match(line):
            name = f"U+{ord(found[1]):04X}, a full-width or no-break space"
            self.problems.append(Problem(self.file, number, f"the indent holds {name}", "Indent with ASCII spaces"))
            line = re.sub(_WIDE_SPACE, " ", line.replace("\u3000", "  "))
        if (found := _WIDE_COLON.match(line)) and (wide := wide_character(found[1])):
            self.problems.append(Problem(self.file, number, *wide))
            line = line.replace("：", ": ", 1)
        if found := _WIDE_GAP.match(line):
            cause = f"U+{ord(found[1]):04X}, a full-width or no-break space, follows the colon"
            self.problems.append(Problem(self.file, number, cause, "Type an ASCII space instead"))
            line = line.replace(found[1], " ")
        return line

    def document(self, events: Iterator[Any]) -> Node:
        root = Node(1, None)
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, events, 0)
                if root.value is not None and node.value is not None:
                    raise self._fatal(node.line, "a second YAML document", "Remove the --- line")
                root = root if node.value is None else node
        return root

    def _fatal(self, line: int, cause: str, fix: str) -> InvalidFile:
        return InvalidFile([*self.problems, Problem(self.file, line, cause, fix)])

    def _node(self, event: Any, events: Iterator[Any], depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._fatal(
                    line, f"*{event.anchor} names no finished anchor", "Define it above, or quote the text"
                )
            node = self._anchors[event.anchor]
        elif event.tag and not event.tag.endswith(":str"):
            raise self._fatal(line, f"'{event.tag}' is read as a YAML tag", "Quote a value that begins with !")
        elif isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, line)
        elif depth < MOST_DEPTH:
            node = self._collection(event, events, line, depth)
        else:
            node = Node(line, None, depth=1)
        if depth + node.depth > MOST_DEPTH:
            raise self._fatal(line, f"nesting is deeper than {MOST_DEPTH} levels", "Flatten it")
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, line: int) -> Node:
        text: str = event.value
        if event.style:
            return Node(line, text, characters=len(text), is_quoted=True)
        if re.fullmatch("[“‘].*[”’]", text) and (wide := wide_character(text[0])):
            self.problems.append(Problem(self.file, line, *wide))
            text = text[1:-1]
        return Node(line, None if text in ("", "~", "null") else text, characters=len(text))

    def _collection(self, start: Any, events: Iterator[Any], line: int, depth: int) -> Node:
        node = Node(line, None)
        children: list[Node] = []
        for event in events:
            if isinstance(event, yaml.CollectionEndEvent):
                break
            child = self._node(event, events, depth + 1)
            children.append(child)
            node.nodes += child.nodes
            node.characters += child.characters
            node.depth = max(node.depth, child.depth + 1)
            if node.nodes > MOST_NODES or node.characters > MOST_CHARACTERS:
                cause = f"with aliases expanded, the file has over {MOST_NODES:,} values or 4 MiB of text"
                raise self._fatal(event.start_mark.line + 1, cause, "Use fewer values and aliases")
        node.value = children if isinstance(start, yaml.SequenceStartEvent) else self._mapping(node, children)
        return node

    def _mapping(self, node: Node, children: list[Node]) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                raise self._fatal(key.line, "a key here is not text", 'Quote a value that begins with {{: "{{ sdk }}"')
            if key.value == "<<":
                for other in value.value if isinstance(value.value, list) else [value]:
                    if not isinstance(other.value, dict):
                        raise self._fatal(key.line, "<< merges something that is not a mapping", "Merge a mapping")
                    merged = other.value | merged
            elif key.value in own:
                cause = f"duplicate key '{key.value}', first on line {node.key_lines[key.value]}"
                self.problems.append(Problem(self.file, key.line, cause, "Join the two, or remove one"))
            else:
                own[key.value] = value
                node.key_lines[key.value] = key.line
        return merged | own
