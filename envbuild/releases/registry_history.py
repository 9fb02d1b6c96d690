"""Works out a registry channel's live release from the registry alone, so that every machine finds the same one.

A writer claims a release by taking a turn, moves the tag, and then records the release. It may die after any of these.
"""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from envbuild.errors import BadInput, Refused
from envbuild.home.store import Store
from envbuild.model.document import digest_of, parse_stored
from envbuild.model.history import History
from envbuild.model.names import RECORD_TAG_PREFIX
from envbuild.model.release import Release
from envbuild.releases.record_tags import RecordTags
from envbuild.releases.turns import Turns
from envbuild.tasks import in_parallel

# Stands for the content of an image that a policy keeps from being pulled.
BLOCKED = "blocked"
_WITHDRAWN = "-withdrawn"
_READS_AT_ONCE = 8

# Whether what was read from the tag is a release's image.
Names = Callable[[str, Release], bool]


@dataclass(frozen=True)
class Claim:
    release: Release
    # None for a claim by release 0.1, which took no turn and recorded a release before it moved the tag.
    # 0 for an earlier turn than those that were read.
    turn: int | None
    is_recorded: bool
    # Its writer has given up.
    is_withdrawn: bool

    @property
    def is_confirmed(self) -> bool:
        return self.turn is not None and self.is_recorded and not self.is_withdrawn


@dataclass(frozen=True)
class ChannelState:
    live: Release | None
    # The content id of the image under the tag.
    tagged: str | None
    # That image is the live release's.
    is_tagged: bool
    turn: int
    # The claims for the newest number, which may or may not be the live release's.
    claims: Sequence[Claim]

    @property
    def is_guessed(self) -> bool:
        """Neither the tag nor a record shows that the tag has ever named the live release."""
        return not self.is_tagged and any(claim.release == self.live and claim.turn is None for claim in self.claims)

    @property
    def void_claims(self) -> list[Claim]:
        return [claim for claim in self.claims if claim.release != self.live and not claim.is_withdrawn]

    @property
    def claims_under_way(self) -> list[Claim]:
        """Their writers are about to move the tag, or have died."""
        if any(claim.is_confirmed and claim.turn == self.turn for claim in self.claims):
            return []
        return [claim for claim in self.void_claims if claim.turn == self.turn]


def _stem(channel_tag: str) -> str:
    """Stands for the channel in the names of its records. A whole tag might leave no room for the rest."""
    return f"{channel_tag[:60]}-{digest_of(channel_tag)[:4]}"


def channel_tags(tags: RecordTags) -> list[str]:
    """The repository's tags that have a history."""
    stems = {name[1] for name in tags.listed(f"{RECORD_TAG_PREFIX}release-", r"(.+)-\d+-[0-9a-f]{12}")}
    return sorted(tag for tag in tags.repository.tags() if _stem(tag) in stems)


class RemoteHistory:
    def __init__(self, tags: RecordTags, channel_tag: str, memos: Store) -> None:
        self._tags, self._channel_tag, self._memos = tags, channel_tag, memos
        channel = _stem(channel_tag)
        self._prefix = f"{RECORD_TAG_PREFIX}release-{channel}-"
        self.turns = Turns(tags, f"{RECORD_TAG_PREFIX}turn-{channel}-")
        self._loaded: dict[str, Release] = {}

    def _name(self, number: int, release_id: str) -> str:
        return f"{self._prefix}{number}-{release_id[:12]}"

    def _name_of(self, release: Release) -> str:
        return self._name(release.number, release.id)

    def look(self, tagged_now: Callable[[], str | None], names: Names) -> ChannelState:
        while True:
            turn = self.turns.last()
            claims = self._newest_claims(turn)
            # The tag is read last: a release that was found recorded has moved it by now.
            tagged = tagged_now()
            if not self.turns.has_begun(turn + 1):
                break

        def is_tagged(release: Release | None) -> bool:
            if tagged and release:
                return names(tagged, release)
            return not tagged and not release

        live = self._live(claims, is_tagged, is_blocked=tagged == BLOCKED)
        return ChannelState(live, tagged, is_tagged(live), turn, claims)

    def _live(
        self, claims: Sequence[Claim], is_tagged: Callable[[Release | None], bool], *, is_blocked: bool
    ) -> Release | None:
        """The claims of later turns come first."""
        if not claims:
            return None
        standing = [claim for claim in claims if not claim.is_withdrawn]
        confirmed = next((claim for claim in standing if claim.is_confirmed), None)
        if confirmed:
            # A slow writer of an earlier turn may have moved the tag since, but has no right to.
            later = [one for one in standing if one.turn is None or one.turn > (confirmed.turn or 0)]
            standing = [confirmed, *later]
        for claim in standing:
            # Blocked images all look alike, so a bare claim on one comes after the release before.
            if (claim.is_recorded or not is_blocked or confirmed) and is_tagged(claim.release):
                return claim.release
        if confirmed:
            return confirmed.release

        # Each writer saw the release before its own live.
        before = self.history(claims[0].release).release(claims[0].release.number - 1)
        if is_tagged(before):
            return before
        for claim in claims:
            # A request can take effect after its sender has given up.
            if claim.turn and is_tagged(claim.release):
                return claim.release
        # Release 0.1 left no sign of a move. A tag that has left the release before is the best there is.
        unturned = [claim.release for claim in standing if claim.turn is None]
        return unturned[0] if len(unturned) == 1 else before

    def _newest_claims(self, last_turn: int) -> list[Claim]:
        claims: list[Claim] = []
        turns = (list(self._claims_of(turn)) for turn in range(last_turn, 0, -1))
        # The turn before the last may be that of a slow writer, which was taken for dead.
        for of_turn in itertools.islice(filter(None, turns), 2):
            claims += of_turn
            if any(claim.is_recorded for claim in of_turn):
                break

        listed = self._listed()
        newest = max([0, *(claim.release.number for claim in claims), *(number for number, _ in listed)])
        for number, short_id in listed:
            if number == newest and not any(claim.release.id.startswith(short_id) for claim in claims):
                release = self._recorded(number, short_id)
                name = self._name_of(release)
                turn = 0 if self._tags.has_locator(name) else None
                claims.append(Claim(release, turn, True, self._tags.exists(name + _WITHDRAWN)))
        return [claim for claim in claims if claim.release.number == newest]

    def _claims_of(self, turn: int) -> Iterator[Claim]:
        for text in self.turns.claims(turn):
            release = parse_stored(Release, text, self._tags.origin(self.turns.name(turn)))
            name = self._name_of(release)
            self._loaded[name] = release
            if self._tags.exists(name):
                # This one won the turn, so its rivals need no reading.
                yield Claim(release, turn, True, self._tags.is_known(name + _WITHDRAWN))
                return
            yield Claim(release, turn, False, self._tags.exists(name + _WITHDRAWN))

    def _listed(self) -> list[tuple[int, str]]:
        """The number and short id of each recorded release that the tag list shows."""
        names = self._tags.listed(self._prefix, r"(\d+)-([0-9a-f]{12})")
        return [(int(name[1]), name[2]) for name in names if not self._tags.is_known(name[0] + _WITHDRAWN)]

    def history(self, live: Release | None) -> History:
        return History(self._tags.origin(self._channel_tag), live, self._recorded)

    def read_ahead(self) -> None:
        """Following the chain would read one release at a time."""

        def read(entry: tuple[int, str]) -> None:
            # The chain says which of them matter.
            with suppress(BadInput, Refused):
                self._recorded(*entry)

        in_parallel(read, self._listed(), _READS_AT_ONCE)

    def _recorded(self, number: int, release_id: str) -> Release:
        name = self._name(number, release_id)
        if name not in self._loaded:
            self._loaded[name] = self._remembered(name) or self._fetched(name)
        return self._loaded[name]

    def _remembered(self, name: str) -> Release | None:
        """Only while the registry still has it, or this machine would see a history that others do not."""
        text = self._memos.recall(["release", name]) if self._tags.is_known(name) else None
        with suppress(BadInput):
            if text and self._name_of(release := parse_stored(Release, text, name)) == name:
                return release
        return None

    def _fetched(self, name: str) -> Release:
        text = self._tags.read(name)
        release = parse_stored(Release, text, self._tags.origin(name))
        if self._name_of(release) != name:
            message = f"{self._tags.origin(name)} was altered: its content does not give its name."
            raise Refused("damaged-history", message, "Restore that tag from a backup, or promote to a new channel.")
        self._memos.remember(["release", name], text)
        return release

    def claim(self, turn: int, release: Release) -> bool:
        """False if another writer tried the same turn."""
        return self.turns.take(turn, _text(release))

    def record(self, release: Release) -> None:
        if not self._tags.is_known(self._name_of(release)):
            self._tags.write(self._name_of(release), self._tags.upload(_text(release)))
        self._memos.remember(["release", self._name_of(release)], _text(release))

    def withdraw(self, release: Release) -> None:
        """The claim stays, since registries may forbid deleting."""
        self._tags.add_name(self._name_of(release) + _WITHDRAWN, self._tags.upload(_text(release)))

    def settle(self, state: ChannelState) -> None:
        """Writes down what `look` had to work out from the tag, before the tag moves on."""
        if state.live and any(claim.release == state.live for claim in state.claims):
            self.record(state.live)
        for claim in state.void_claims:
            if claim.is_recorded:
                self.withdraw(claim.release)


def _text(release: Release) -> str:
    return json.dumps(release.compact())
