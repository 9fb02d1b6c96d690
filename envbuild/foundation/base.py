"""Pins a base image by its content, and finds that content again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from envbuild.engine.client import Engine, EngineImage
from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.model.lock import LockedBase
from envbuild.model.names import ImageName
from envbuild.places.repository import Repository
from envbuild.progress import Progress

_EMULATORS = {"linux/arm64": "aarch64", "linux/amd64": "x86_64"}


def require_platform(engine: Engine, platform: str) -> None:
    """Only a local Linux engine shows its emulators; another is found out by the first container."""
    emulators = Path("/proc/sys/fs/binfmt_misc")
    if platform == engine.platform or not engine.shares_this_kernel:
        return
    if not any(emulators.glob(f"*{_EMULATORS.get(platform, platform.partition('/')[2])}*")):
        message = f"The engine is {engine.platform}, and cannot run {platform}."
        raise Unavailable(
            "platform", message, "Use an engine of that platform (DOCKER_HOST), or install qemu-user-static."
        )


@dataclass(frozen=True)
class Bases:
    engine: Engine
    mirrors: Mapping[str, str]
    offline: bool
    progress: Progress
    repository: Callable[[ImageName], Repository]

    def pin(self, reference: str, platform: str, *, refresh: bool) -> LockedBase:
        name = ImageName.parse(reference).through(self.mirrors)
        image = self.engine.inspect(str(name)) or self.engine.inspect(reference)
        if image and image.content.platform != platform:
            if not image.repo_digests:
                raise self._wrong_platform(reference, image, platform)
            image = None
        digest = image and (name.digest or self._published_digest(name, image))
        if not image or (refresh and digest and not self.offline):
            digest, image = self._pull(name, platform)
        if not image or image.content.platform != platform:
            raise self._wrong_platform(reference, image, platform)
        user = image.content.config.get("User")
        base = LockedBase(image=reference, platform=platform, content=image.content.id, digest=digest, user=user)
        self.engine.tag(image.id, base.local_tag)
        return base

    def hold(self, base: LockedBase) -> bool:
        """Is the pinned content on the engine, under its local tag?"""
        named = self.engine.inspect(base.image)
        if named and named.content.platform == base.platform and named.content.id != base.content:
            self.progress.warn(
                f"{base.image} is no longer the image that the lock pins. `lock --upgrade` takes the new one."
            )
        if self.engine.holding(base.local_tag, base.content):
            return True
        if named and named.content.id == base.content:
            self.engine.tag(named.id, base.local_tag)
            return True
        return False

    def fetch(self, base: LockedBase) -> None:
        """By its digest, or not at all: whatever the tag names now is never a substitute."""
        hint = "Load it from a copy (`envbuild import`, `docker load`), or take another with `envbuild lock --upgrade`."
        missing = f"The locked base {base.image} ({base.digest or f'content {base.content}'}) is not on the engine"
        if not base.digest:
            raise Refused("missing-base", f"{missing}, and was never in a registry.", hint)
        name = replace(ImageName.parse(base.image).through(self.mirrors), tag=None, digest=base.digest)
        try:
            _, image = self._pull(name, base.platform)
        except EnvbuildError as error:
            error.message, error.hint = f"{missing}. {error.message}", f"{error.hint} {hint}"
            raise
        if not image or image.content.id != base.content:
            raise Refused("missing-base", f"{missing}, and that digest gives other content.", hint)
        self.engine.tag(image.id, base.local_tag)

    def _pull(self, name: ImageName, platform: str) -> tuple[str | None, EngineImage | None]:
        """The digest that the name has in its registry, and the image for this platform."""
        if self.offline:
            raise Unavailable("offline", f"{name} would have to be pulled.", "Run once without --offline.")
        with self.progress.task(f"pulling {name}"):
            if self.engine.hides_other_platforms and platform != self.engine.platform:
                return self._pull_one_platform(name, platform)
            digest = self.engine.pull(name, platform) or name.digest
            return digest, self.engine.inspect(str(replace(name, tag=None) if name.digest else name))

    def _pull_one_platform(self, name: ImageName, platform: str) -> tuple[str | None, EngineImage | None]:
        """The containerd store describes a name only by the engine's own platform, so pull this one's own digest."""
        repository = self.repository(name.in_full())
        whole = repository.get(name.digest or name.tag or "latest")
        if not whole:
            raise Refused(
                "no-image", f"{name} is not in its registry.", "Check the name, or load the image from a copy."
            )
        child = repository.for_platform(whole.digest, platform)
        if not child:
            raise self._wrong_platform(str(name), None, platform)
        exact = replace(name, tag=None, digest=child.digest)
        self.engine.pull(exact, platform)
        return whole.digest, self.engine.inspect(str(exact))

    def _published_digest(self, name: ImageName, image: EngineImage) -> str | None:
        digests = image.digests_in(name)
        if not self.engine.makes_up_digests:
            return next(iter(digests), None)
        if self.offline or not name.registry:
            return None
        for digest in digests:
            if self.engine.is_published(replace(name, tag=None, digest=digest), image.content.platform):
                return digest
        return None

    @staticmethod
    def _wrong_platform(reference: str, image: EngineImage | None, platform: str) -> Refused:
        found = image.content.platform if image else "another platform"
        return Refused("platform", f"{reference} is for {found}, not {platform}.", "Set `platform`, or another `base`.")
