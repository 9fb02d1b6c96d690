"""Works out a registry channel's live release from the registry alone, so that every machine finds the same one.

A writer takes three steps, and may die after any of them:

1. It claims a release, by taking a turn (see turns.py).
2. It moves the channel's tag.
3. It records the release, under a tag of its own.

So a claim that is recorded counts, and a claim that is not recorded counts only if the tag names its image. A writer
that gives up withdraws its claim. envbuild 0.1 took no turns, and recorded a release before it moved the tag.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from envbuild.errors import BadInput, Refused
from envbuild.home.store import Store
from envbuild.model.document import digest_of, parse_stored
from envbuild.model.history import History
from envbuild.model.names import RECORD_TAG_PREFIX, id_in_tag
from envbuild.model.release import Release
from envbuild.places.repository import READS_AT_ONCE
from envbuild.releases.record_tags import RecordTags
from envbuild.releases.turns import Turns
from envbuild.tasks import in_parallel

# Takes the place of the image's id when a policy forbids pulling the image under the tag.
BLOCKED = "blocked"
_WITHDRAWN = "-withdrawn"

# Takes what was read from the tag (an image's id, or BLOCKED) and a release. Says whether that is the release's image.
IsImageOf = Callable[[str, Release], bool]
# Says whether the channel's tag is where that release put it. For None, it says whether the tag is absent.
_IsTagged = Callable[[Release | None], bool]


@dataclass(frozen=True)
class Claim:
    """A writer's attempt to add a release to the channel."""

    release: Release
    # This is None for a claim by envbuild 0.1, and 0 for a turn that is older than the turns that were read.
    turn: int | None
    is_recorded: bool
    # Its writer has given up.
    is_withdrawn: bool

    @property
    def is_from_0_1(self) -> bool:
        return self.turn is None

    @property
    def is_confirmed(self) -> bool:
        """Whether the record proves that the tag has moved. A record from envbuild 0.1 does not."""
        return self.is_recorded and not self.is_withdrawn and not self.is_from_0_1


@dataclass(frozen=True, kw_only=True)
class ChannelState:
    live: Release | None
    # The id of the image under the tag, or BLOCKED. It is None if the tag does not exist.
    tagged: str | None
    # Whether that image is the live release's.
    is_tagged: bool
    # The number of the newest turn.
    turn: int
    # The claims for the highest release number, which may or may not be the live release's number.
    claims: Sequence[Claim]

    @property
    def is_guessed(self) -> bool:
        """Whether the live release is a guess: neither the tag nor a record shows that the tag has ever named it."""
        if self.is_tagged:
            return False
        return any(claim.release == self.live and claim.is_from_0_1 for claim in self.claims)

    @property
    def void_claims(self) -> list[Claim]:
        """The claims that do not count, and that have not been withdrawn either."""
        return [claim for claim in self.claims if claim.release != self.live and not claim.is_withdrawn]

    @property
    def claims_under_way(self) -> list[Claim]:
        """The open claims of the newest turn. Their writers are about to move the tag, or have died."""
        is_turn_over = any(claim.is_confirmed and claim.turn == self.turn for claim in self.claims)
        if is_turn_over:
            return []
        return [claim for claim in self.void_claims if claim.turn == self.turn]


class _ListedRecord(NamedTuple):
    """What the name of a release's record tells."""

    number: int
    short_id: str


def _stem(channel_tag: str) -> str:
    """The channel's part in the names of its records. A whole tag might leave no room for the rest of a name."""
    return f"{channel_tag[:60]}-{digest_of(channel_tag)[:4]}"


def channel_tags(tags: RecordTags) -> list[str]:
    """The tags of the repository's channels: those that have a recorded release, or at least a turn."""
    stems = {match[1] for match in tags.listed(f"{RECORD_TAG_PREFIX}release-", r"(.+)-\d+-[0-9a-f]{12}")}
    stems |= {match[1] for match in tags.listed(f"{RECORD_TAG_PREFIX}turn-", r"(.+)-\d+")}
    # A short tag is spelled out in its stem, so its channel is found even if the tag itself was deleted.
    candidates = tags.repository.tags() | {stem.rpartition("-")[0] for stem in stems}
    # A tag with the shape of a permanent tag cannot be opened as a channel.
    return sorted(tag for tag in candidates if _stem(tag) in stems and not id_in_tag(tag))


class RemoteHistory:
    """One channel's turns and release records. Which requests are sent, and in which order, is part of the protocol."""

    def __init__(self, tags: RecordTags, channel_tag: str, memos: Store) -> None:
        self._tags = tags
        self._channel_tag = channel_tag
        self._memos = memos
        stem = _stem(channel_tag)
        self._prefix = f"{RECORD_TAG_PREFIX}release-{stem}-"
        self.turns = Turns(tags, f"{RECORD_TAG_PREFIX}turn-{stem}-")
        # The releases that this command has read, by the name of their record.
        self._loaded: dict[str, Release] = {}

    def _name(self, number: int, release_id: str) -> str:
        return f"{self._prefix}{number}-{release_id[:12]}"

    def _name_of(self, release: Release) -> str:
        return self._name(release.number, release.id)

    # Finding the live release

    def read_state(self, read_tag: Callable[[], str | None], is_image_of: IsImageOf) -> ChannelState:
        while True:
            turn = self.turns.last()
            claims = self._newest_claims(turn)
            # The tag is read last. If a release was found recorded, its writer has moved the tag by now.
            tagged = read_tag()
            # If a new turn began during these reads, they may not fit together.
            if not self.turns.has_begun(turn + 1):
                break

        def is_tagged(release: Release | None) -> bool:
            if not release:
                return not tagged
            if not tagged:
                return False
            return is_image_of(tagged, release)

        live = self._live_release(claims, is_tagged, is_blocked=tagged == BLOCKED)
        return ChannelState(live=live, tagged=tagged, is_tagged=is_tagged(live), turn=turn, claims=claims)

    def _live_release(self, claims: Sequence[Claim], is_tagged: _IsTagged, *, is_blocked: bool) -> Release | None:
        """`claims` are all for one release number. Those of later turns come first."""
        if not claims:
            return None
        for claim in claims:
            if claim.is_confirmed:
                return _confirmed_or_later(claim, claims, is_tagged)
        return self._live_by_tag(claims, is_tagged, is_blocked=is_blocked)

    def _live_by_tag(self, claims: Sequence[Claim], is_tagged: _IsTagged, *, is_blocked: bool) -> Release | None:
        """No claim is confirmed, so the tag decides between the claims and the release before them."""
        open_claims = [claim for claim in claims if not claim.is_withdrawn]
        for claim in open_claims:
            # All blocked images look alike, so the release before is tried ahead of a claim that has no record.
            if is_blocked and not claim.is_recorded:
                continue
            if is_tagged(claim.release):
                return claim.release

        previous = self._live_before(claims[0].release)
        if is_tagged(previous):
            return previous

        # Withdrawn claims count here too, because a request can take effect after its sender has given up.
        for claim in claims:
            if claim.turn and is_tagged(claim.release):
                return claim.release

        # envbuild 0.1 did not record whether it moved the tag. The tag has left the previous release, so it likely did.
        from_0_1 = [claim.release for claim in open_claims if claim.is_from_0_1]
        if len(from_0_1) == 1:
            return from_0_1[0]
        return previous

    def _live_before(self, claimed: Release) -> Release | None:
        """The release that was live when this one was claimed. Releases that an import has only staged are skipped."""
        history = self.history(claimed)
        previous = history.release(claimed.number - 1)
        while previous and not self._tags.exists(self._name_of(previous)):
            previous = history.release(previous.number - 1)
        return previous

    def _newest_claims(self, last_turn: int) -> list[Claim]:
        """The claims for the highest release number, from the last turns and from the tag list."""
        claims = self._claims_of_last_turns(last_turn)
        listed = self._listed_records()

        numbers = [claim.release.number for claim in claims] + [record.number for record in listed]
        highest = max([0, *numbers])
        for record in listed:
            if record.number != highest:
                continue
            if not any(claim.release.id.startswith(record.short_id) for claim in claims):
                claims.append(self._claim_from_record(record))
        return [claim for claim in claims if claim.release.number == highest]

    def _claims_of_last_turns(self, last_turn: int) -> list[Claim]:
        """The claims of the last turn that has any. If none is recorded, those of the turn before it follow."""
        claims: list[Claim] = []
        for turn in range(last_turn, 0, -1):
            of_turn = list(self._claims_of_turn(turn))
            if not of_turn:
                continue
            if claims:
                # The writer of this earlier turn may be slow, and not dead as the later writer believed.
                return claims + [claim for claim in of_turn if not _is_abandoned(claim, later=claims[0])]
            claims = of_turn
            if any(claim.is_recorded for claim in claims):
                break
        return claims

    def _claims_of_turn(self, turn: int) -> Iterator[Claim]:
        for text in self.turns.claims(turn):
            release = parse_stored(Release, text, self._tags.origin(self.turns.name(turn)))
            name = self._name_of(release)
            self._loaded[name] = release
            if self._tags.exists(name):
                # This writer won the turn, so the other claims need not be read.
                yield Claim(release, turn, is_recorded=True, is_withdrawn=self._tags.is_known(name + _WITHDRAWN))
                return
            yield Claim(release, turn, is_recorded=False, is_withdrawn=self._tags.exists(name + _WITHDRAWN))

    def _claim_from_record(self, record: _ListedRecord) -> Claim:
        """The claim behind a record that none of the last turns explains."""
        release = self._load(record.number, record.short_id)
        name = self._name_of(release)
        # Only envbuild 0.1 wrote records without a locator.
        turn = 0 if self._tags.has_locator(name) else None
        return Claim(release, turn, is_recorded=True, is_withdrawn=self._tags.exists(name + _WITHDRAWN))

    def _listed_records(self) -> list[_ListedRecord]:
        """The release records that the tag list shows, except for withdrawn ones."""
        records = []
        for match in self._tags.listed(self._prefix, r"(\d+)-([0-9a-f]{12})"):
            if not self._tags.is_known(match.string + _WITHDRAWN):
                records.append(_ListedRecord(number=int(match[1]), short_id=match[2]))
        return records

    # Reading releases

    def history(self, live: Release | None) -> History:
        return History(self._tags.origin(self._channel_tag), live, self._load)

    def read_ahead(self) -> None:
        """Reads all listed releases in parallel. Following the history would read them one at a time."""

        def read(record: _ListedRecord) -> None:
            # A bad record is an error only if the history leads to it, and it is reported then.
            with suppress(BadInput, Refused):
                self._load(record.number, record.short_id)

        in_parallel(read, self._listed_records(), READS_AT_ONCE)

    def _load(self, number: int, release_id: str) -> Release:
        name = self._name(number, release_id)
        if name not in self._loaded:
            self._loaded[name] = self._load_from_memo(name) or self._load_from_registry(name)
        return self._loaded[name]

    def _load_from_memo(self, name: str) -> Release | None:
        # The registry must still have the record. Otherwise this machine would see a history that others do not.
        if not self._tags.is_known(name):
            return None
        text = self._memos.recall(["release", name])
        if not text:
            return None
        try:
            release = parse_stored(Release, text, name)
        except BadInput:
            return None
        return release if self._name_of(release) == name else None

    def _load_from_registry(self, name: str) -> Release:
        text = self._tags.read(name)
        release = parse_stored(Release, text, self._tags.origin(name))
        if self._name_of(release) != name:
            message = f"{self._tags.origin(name)} was altered: its content does not match its name."
            hint = "Restore that tag from a saved copy of the registry, or promote to a new channel."
            raise Refused("damaged-history", message, hint)
        self._memos.remember(["release", name], text)
        return release

    # Writing releases

    def claim(self, turn: int, release: Release) -> bool:
        """Tries to take the turn for this release. Returns False if another writer tried the same turn."""
        return self.turns.take(turn, _to_text(release))

    def stage(self, release: Release) -> None:
        """Writes only the release's locator. The release does not count yet, but a later one can lead back to it."""
        name = self._name_of(release)
        if not self._tags.has_locator(name):
            self._tags.add_locator(name, self._tags.upload(_to_text(release)))
        self._loaded[name] = release

    def record(self, release: Release) -> None:
        name = self._name_of(release)
        text = _to_text(release)
        if not self._tags.is_known(name):
            self._tags.write(name, self._tags.upload(text))
        self._memos.remember(["release", name], text)

    def withdraw(self, release: Release) -> None:
        """Marks a claim as given up. The claim itself stays, because a registry may forbid deleting."""
        self._tags.add_name(self._name_of(release) + _WITHDRAWN, self._tags.upload(_to_text(release)))

    def record_outcome(self, state: ChannelState) -> None:
        """Writes down what `read_state` could tell only from the tag. This must happen before the tag moves again."""
        if state.live and any(claim.release == state.live for claim in state.claims):
            self.record(state.live)
        for claim in state.void_claims:
            if claim.is_recorded:
                self.withdraw(claim.release)


def _confirmed_or_later(confirmed: Claim, claims: Sequence[Claim], is_tagged: _IsTagged) -> Release:
    """The confirmed release, unless the tag has moved on to the image of a later claim."""
    if is_tagged(confirmed.release):
        return confirmed.release
    for claim in claims:
        # A slow writer of an earlier turn may have moved the tag since, but its claim does not count.
        if not claim.is_withdrawn and _may_be_later(claim, confirmed) and is_tagged(claim.release):
            return claim.release
    return confirmed.release


def _may_be_later(claim: Claim, other: Claim) -> bool:
    # A claim by envbuild 0.1 has no turn to compare.
    if claim.turn is None or other.turn is None:
        return True
    return claim.turn > other.turn


def _is_abandoned(claim: Claim, *, later: Claim) -> bool:
    """An interrupted import has claimed a higher release number than the writer after it does."""
    return not claim.is_recorded and claim.release.number > later.release.number


def _to_text(release: Release) -> str:
    return json.dumps(release.compact())
