"""bisect's images: the two ends in the store, and one trial at a time on a runner."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envbuild.bisection.end import End, layer_history
from envbuild.bisection.journal import Journal, TrialName
from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.images.stored_files import FileReader, Listing
from envbuild.model.image import Image
from envbuild.model.manifest import Manifest
from envbuild.model.names import RECORD_TAG_PREFIX, ImageName
from envbuild.places.place import Place, copy
from envbuild.places.registry import RegistryPlace, Relative
from envbuild.places.repository import Repository
from envbuild.releases import copies
from envbuild.runners.runner import Runner
from envbuild.session import Session
from envbuild.tasks import in_parallel

# No channel may have such a tag, and no manifest's tag ends in 16 digits.
TRIAL_TAG_PREFIX = f"{RECORD_TAG_PREFIX}trial-"
_LAYERS_AT_ONCE = 4
_TRIES_TO_DISCARD, _PAUSE_SECONDS = 10, 0.1


def open_ends(session: Session, good: Manifest, bad: Manifest, scratch: Path) -> tuple[End, End]:
    """On a fresh machine their layers are all that there is of their packages, so both come into the store."""
    images = session.images
    for manifest in (good, bad):
        shown = session.progress.task(f"fetching the layers of {manifest.label}")
        try:
            copy(manifest.content, copies.sources(session, manifest), images, shown)
        except (Refused, Unavailable) as error:
            error.message = f"The layers of {manifest.label} are needed. {error.message}"
            raise

    layers = list(dict.fromkeys([*good.layers, *bad.layers]))
    reader = FileReader(images, scratch)

    def end_of(manifest: Manifest) -> End:
        config = images.blob(manifest.content.id)
        assert config
        history = layer_history(b"".join(config.open()), len(manifest.layers))
        return End(manifest, history, [listings[layer] for layer in manifest.layers], reader)

    with session.progress.task("listing the files of both"):
        listed = in_parallel(lambda layer: Listing(images, layer), layers, _LAYERS_AT_ONCE)
        listings = dict(zip(layers, listed, strict=True))
        return end_of(good), end_of(bad)


def _registry_tag(image_id: str) -> str:
    return TRIAL_TAG_PREFIX + image_id[:16]


@dataclass(frozen=True)
class TrialImages:
    session: Session
    runner: Runner
    journal: Journal
    ends: Sequence[Manifest]
    # Set for a runner that pulls its images.
    repository: Repository | None

    def __enter__(self) -> "TrialImages":
        if self.journal.entries.trial:
            # That search was killed, and its container may still hold the image.
            self.runner.remove_orphans()
            self._remove_trial()
        return self

    def __exit__(self, *_: object) -> None:
        self._remove_trial()

    def obtain(self, image: Image) -> str:
        """In place of the last trial. Returns the runner's name for it."""
        self._remove_trial()
        name = self.session.temporary_tag()
        # Noted first, so that the next command removes it if this one is killed.
        self.journal.note_trial(TrialName(tag=name, image=image.id))
        return self.runner.obtain(_TrialSource(self, name, image))

    def _remove_trial(self) -> None:
        """A step's result must not be lost over this, and `gc` removes what is left."""
        if trial := self.journal.entries.trial:
            with suppress(EnvbuildError):
                self._delete_from_registry(trial.image)
                if self._discard(trial):
                    self.journal.note_trial(None)

    def _discard(self, trial: TrialName) -> bool:
        """After Ctrl-C, its container takes a moment to go."""
        for _ in range(_TRIES_TO_DISCARD):
            if self.runner.discard(trial.tag, trial.image):
                return True
            time.sleep(_PAUSE_SECONDS)
        return False

    def _delete_from_registry(self, image_id: str) -> None:
        pushed = self.repository and self.repository.get(_registry_tag(image_id))
        if not (self.repository and pushed):
            return
        try:
            self.repository.delete(pushed.digest)
        except (Refused, Unavailable):
            remedy = f"Nothing needs the tags that begin {TRIAL_TAG_PREFIX}, so a retention rule may delete them."
            self.session.progress.warn(f"{self.repository.name} did not let trial images be deleted. {remedy}")

    def push(self, image: Image) -> ImageName:
        repository, tag = self.repository, _registry_tag(image.id)
        assert repository
        copy(image, [self.session.images], RegistryPlace(repository, tag, self.session.images, self._relatives))
        pushed = repository.get(tag)
        if not pushed:
            message = f"After the push, {repository.name.tagged(tag)} is not in the registry."
            raise Unavailable("registry-error", message, "Check the registry's storage.")
        return copies.pinned_name(repository, pushed)

    def _relatives(self) -> Iterator[Relative]:
        """The registry has all but the last layer, in the ends' repositories."""
        for end in self.ends:
            origin = copies.origin(self.session, end)
            if origin and self.repository and origin.name.registry == self.repository.name.registry:
                yield origin, end.tag


@dataclass(frozen=True)
class _TrialSource:
    """A runner's `ImageSource` with no record behind it."""

    trials: TrialImages
    name: str
    content: Image

    def copy_to(self, place: Place) -> None:
        copy(self.content, [self.trials.session.images], place)

    def pinned(self) -> ImageName:
        return self.trials.push(self.content)
