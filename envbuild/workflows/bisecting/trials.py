"""Puts one trial image at a time on a runner, and removes it again."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from envbuild.bisection.journal import Journal, TrialName
from envbuild.errors import BadInput, EnvbuildError, Refused, Unavailable
from envbuild.model.image import Image
from envbuild.model.manifest import Manifest
from envbuild.model.names import RECORD_TAG_PREFIX, ImageName
from envbuild.places.place import Place, copy
from envbuild.places.registry import RegistryPlace, Relative
from envbuild.places.repository import Repository
from envbuild.releases import copies
from envbuild.runners.kinds import kind_of
from envbuild.runners.runner import Runner
from envbuild.session import Session
from envbuild.workflows.bisecting.options import BisectOptions
from envbuild.workflows.releasing.pushing import open_repository

# A trial's tag cannot be taken for another: no channel may have this prefix, and no pushed tag ends in 16 digits.
_TRIAL_TAG_PREFIX = f"{RECORD_TAG_PREFIX}trial-"
_TRIES_TO_DISCARD = 10
_PAUSE_SECONDS = 0.1


def trial_repository(session: Session, bad: Manifest, options: BisectOptions) -> Repository | None:
    """The repository to which trial images are pushed. It is None for a runner that is sent its images directly."""
    if not kind_of(options.engine).pulls_images:
        if options.trial_repository:
            message = "--trial-repository does not apply, because this engine does not pull trial images."
            raise BadInput("usage", message, "It needs --engine kubernetes://.")
        return None
    if options.trial_repository:
        return open_repository(session, options.trial_repository)
    # This is None if BAD has not been pushed. The runner reports that when it is asked for the images.
    return copies.origin(session, bad)


def _registry_tag(image_id: str) -> str:
    return _TRIAL_TAG_PREFIX + image_id[:16]


@dataclass(frozen=True)
class TrialImages:
    """A context manager. It removes the last trial image when the block ends."""

    session: Session
    runner: Runner
    journal: Journal
    ends: Sequence[Manifest]
    # This is set for a runner that pulls its images.
    repository: Repository | None

    def __enter__(self) -> "TrialImages":
        if self.journal.entries.trial:
            # An earlier run of this search was killed, and its container may still be using the image.
            self.runner.remove_orphans()
            self._remove_trial()
        return self

    def __exit__(self, *_: object) -> None:
        self._remove_trial()

    def obtain(self, image: Image) -> str:
        """Replaces the previous trial image with this one, and returns the runner's name for it."""
        self._remove_trial()
        name = self.session.temporary_tag()
        # The journal is written first, so that the next command removes the image if this command is killed.
        self.journal.note_trial(TrialName(tag=name, image=image.id))
        return self.runner.obtain(_TrialSource(self, name, image))

    def _remove_trial(self) -> None:
        trial = self.journal.entries.trial
        if not trial:
            return
        # An error in cleaning up must not end the search. `gc` removes what is left.
        with suppress(EnvbuildError):
            self._delete_from_registry(trial.image)
            if self._discard(trial):
                self.journal.note_trial(None)

    def _discard(self, trial: TrialName) -> bool:
        """Tries several times, because after Ctrl-C the trial's container takes a moment to stop."""
        for _ in range(_TRIES_TO_DISCARD):
            if self.runner.discard(trial.tag, trial.image):
                return True
            time.sleep(_PAUSE_SECONDS)
        return False

    def _delete_from_registry(self, image_id: str) -> None:
        if not self.repository:
            return
        pushed = self.repository.get(_registry_tag(image_id))
        if not pushed:
            return
        try:
            self.repository.delete(pushed.digest)
        except (Refused, Unavailable):
            remedy = f"Nothing needs the tags that begin with {_TRIAL_TAG_PREFIX}, so a retention rule may delete them."
            self.session.progress.warn(f"{self.repository.name} does not allow deleting trial images. {remedy}")

    def push(self, image: Image) -> ImageName:
        repository = self.repository
        assert repository
        tag = _registry_tag(image.id)
        copy(image, [self.session.images], RegistryPlace(repository, tag, self.session.images, self._relatives))
        pushed = repository.get(tag)
        if not pushed:
            message = f"After the push, {repository.name.tagged(tag)} is not in the registry."
            raise Unavailable("registry-error", message, "Check the registry's storage.")
        return copies.pinned_name(repository, pushed)

    def _relatives(self) -> Iterator[Relative]:
        """GOOD and BAD in the same registry. They have every layer of a trial image but the last."""
        assert self.repository
        for end in self.ends:
            origin = copies.origin(self.session, end)
            if origin and origin.name.registry == self.repository.name.registry:
                yield origin, end.tag


@dataclass(frozen=True)
class _TrialSource:
    """A trial image as a runner's `ImageSource`. No manifest is recorded for it."""

    trials: TrialImages
    name: str
    content: Image

    def copy_to(self, place: Place) -> None:
        copy(self.content, [self.trials.session.images], place)

    def pinned(self) -> ImageName:
        return self.trials.push(self.content)
