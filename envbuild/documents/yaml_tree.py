"""Parses YAML into text, lists and mappings that remember their line numbers.

No value becomes a number, a date or a boolean, so `3.10` stays `3.10` and `no` stays `no`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from envbuild.documents.typing_mistakes import correct_lines, explain_syntax_error, wide_character
from envbuild.errors import InvalidFile, Problem

# These limits count what aliases expand to, because a small file with nested aliases could fill the memory.
_MAX_DEPTH = 32
_MAX_NODES = 100_000
_MAX_CHARACTERS = 4 << 20

# The C parser is faster, but not every build of PyYAML has it.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass
class Node:
    line: int
    value: "str | list[Node] | dict[str, Node] | None"
    # The size and the depth of this node together with all that is in it.
    nodes: int = 1
    characters: int = 0
    depth: int = 0
    # For a mapping, the line of each key.
    key_lines: dict[str, int] = field(default_factory=dict)
    is_quoted: bool = False

    def plain(self) -> Any:
        """Return the value as ordinary strings, lists and dicts."""
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return self.value


def parse_tree(text: str, file: str) -> tuple[Node, list[Problem]]:
    """Return the tree, and the problems that did not stop the parsing."""
    corrected, problems = correct_lines(text, file)
    builder = _TreeBuilder(file, problems, iter(yaml.parse(corrected, Loader=_LOADER)))
    try:
        root = builder.document()
    except yaml.YAMLError as error:
        raise InvalidFile([*builder.problems, explain_syntax_error(error, corrected, file)]) from None
    return root, builder.problems


class _TreeBuilder:
    """Builds nodes from the parser's events."""

    def __init__(self, file: str, problems: list[Problem], events: Iterator[Any]) -> None:
        self.problems = problems
        self._file = file
        self._events = events
        self._anchors: dict[str, Node] = {}

    def document(self) -> Node:
        root = Node(1, None)
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            node = self._node(event, depth=0)
            if node.value is None:
                # An empty document, such as the one after a last `---`, does no harm.
                continue
            if root.value is not None:
                raise self._fatal(node.line, "a second YAML document", "Remove the --- line")
            root = node
        return root

    def _fatal(self, line: int, cause: str, fix: str) -> InvalidFile:
        return InvalidFile([*self.problems, Problem(self._file, line, cause, fix)])

    def _too_deep(self, line: int) -> InvalidFile:
        return self._fatal(line, f"nesting is deeper than {_MAX_DEPTH} levels", "Flatten it")

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, line, depth)
        if event.tag and not event.tag.endswith(":str"):
            raise self._fatal(line, f"'{event.tag}' is read as a YAML tag", "Quote a value that begins with !")
        is_scalar = isinstance(event, yaml.ScalarEvent)
        node = self._scalar(event, line) if is_scalar else self._collection(event, line, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, event: Any, line: int, depth: int) -> Node:
        if event.anchor not in self._anchors:
            raise self._fatal(line, f"*{event.anchor} names no finished anchor", "Define it above, or quote the text")
        node = self._anchors[event.anchor]
        if depth + node.depth > _MAX_DEPTH:
            raise self._too_deep(line)
        return node

    def _scalar(self, event: Any, line: int) -> Node:
        text: str = event.value
        if event.style:
            return Node(line, text, characters=len(text), is_quoted=True)
        has_curly_quotes = re.fullmatch("[“‘].*[”’]", text)
        mistake = wide_character(text) if has_curly_quotes else None
        if mistake:
            self.problems.append(Problem(self._file, line, *mistake))
            text = text[1:-1]
        value = None if text in ("", "~", "null") else text
        return Node(line, value, characters=len(text))

    def _collection(self, start: Any, line: int, depth: int) -> Node:
        if depth >= _MAX_DEPTH:
            raise self._too_deep(line)
        node = Node(line, None)
        children: list[Node] = []
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                break
            child = self._node(event, depth + 1)
            children.append(child)
            node.nodes += child.nodes
            node.characters += child.characters
            node.depth = max(node.depth, child.depth + 1)
            if node.nodes > _MAX_NODES or node.characters > _MAX_CHARACTERS:
                cause = f"with aliases expanded, the file has over {_MAX_NODES:,} values or 4 MiB of text"
                raise self._fatal(event.start_mark.line + 1, cause, "Use fewer values and aliases")
        if isinstance(start, yaml.SequenceStartEvent):
            node.value = children
        else:
            node.value, node.key_lines = self._mapping(children)
        return node

    def _mapping(self, children: list[Node]) -> tuple[dict[str, Node], dict[str, int]]:
        """Return a mapping's entries and the lines of its keys. In `children`, keys and values take turns."""
        entries: dict[str, Node] = {}
        key_lines: dict[str, int] = {}
        merged: dict[str, Node] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                raise self._fatal(key.line, "a key here is not text", 'Quote a value that begins with {{: "{{ sdk }}"')
            if key.value == "<<":
                for mapping in self._mappings_to_merge(value, key.line):
                    # In YAML, the first mapping that has a key wins.
                    merged = mapping | merged
            elif key.value in entries:
                cause = f"duplicate key '{key.value}', first on line {key_lines[key.value]}"
                self.problems.append(Problem(self._file, key.line, cause, "Join the two, or remove one"))
            else:
                entries[key.value] = value
                key_lines[key.value] = key.line
        return merged | entries, key_lines

    def _mappings_to_merge(self, node: Node, line: int) -> Iterator[dict[str, Node]]:
        """The value of `<<` is one mapping, or a list of mappings."""
        items = node.value if isinstance(node.value, list) else [node]
        for item in items:
            if not isinstance(item.value, dict):
                raise self._fatal(line, "<< merges something that is not a mapping", "Merge a mapping")
            yield item.value
