"""Lets one writer at a time change a channel in a registry, which has no compare-and-swap.

Turns are numbered 1, 2, 3 and so on, so the newest is found without the tag list. Each turn is used once. It is a
"splitter" from Lamport's fast mutual exclusion: of the writers that try one turn, at most one wins, and perhaps none.
A turn has two tags, its name and its door. `Turns.take` shows how they are used.
"""

from collections.abc import Iterator

from envbuild.releases.record_tags import RecordTags


class Turns:
    def __init__(self, tags: RecordTags, prefix: str) -> None:
        self._tags = tags
        self._prefix = prefix

    def name(self, turn: int) -> str:
        return f"{self._prefix}{turn}"

    def _door(self, turn: int) -> str:
        return f"{self._prefix}{turn}-taken"

    def has_begun(self, turn: int) -> bool:
        return self._tags.exists(self.name(turn))

    def last(self) -> int:
        """The number of the newest turn, or 0 if there has been none."""
        turn = self._tags.highest_number(self._prefix)
        # The tag list may be out of date.
        while self.has_begun(turn + 1):
            turn += 1
        return turn

    def claims(self, turn: int) -> Iterator[str]:
        """The texts of the writers that tried this turn. The door is read only if the caller asks for more."""
        under_name = self._tags.every_text(self.name(turn))
        yield from sorted(under_name)
        # A late writer may have replaced the winner's text under the name. It does not touch a door that is shut.
        under_door = self._tags.every_text(self._door(turn))
        yield from sorted(under_door - under_name)

    def take(self, turn: int, text: str) -> bool:
        """Tries to win the turn. The order of these requests is the protocol, and must not change."""
        name = self.name(turn)
        door = self._door(turn)
        record = self._tags.upload(text)

        # 1. Write this writer's text under the turn's name.
        self._tags.add_name(name, record)
        self._tags.add_locator(name, record)
        # 2. If the door is shut, another writer was here first.
        if self._tags.exists(door):
            return False
        # 3. Shut the door.
        self._tags.add_name(door, record)
        # 4. This writer wins only if no other has written under the name meanwhile.
        return self._tags.every_text(name) == {text}
