"""Pins a base image by its content, and finds that content again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from envbuild.engine.client import Engine, EngineImage
from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.model.lock import LockedBase
from envbuild.model.names import ImageName
from envbuild.progress import Progress

_EMULATORS = {"linux/arm64": "aarch64", "linux/amd64": "x86_64"}


def require_platform(engine: Engine, platform: str) -> None:
    """Only a local Linux engine shows its emulators; another is found out by the first container."""
    emulators = Path("/proc/sys/fs/binfmt_misc")
    if platform == engine.platform or not engine.is_local or "Desktop" in engine.info.get("OperatingSystem", ""):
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

    def pin(self, reference: str, platform: str, *, refresh: bool) -> LockedBase:
        name = ImageName.parse(reference).through(self.mirrors)
        image = self.engine.inspect(str(name)) or self.engine.inspect(reference)
        if image and image.content.platform != platform:
            if not image.repo_digests:
                raise self._wrong_platform(reference, image, platform)
            image = None
        digest = image and (name.digest or self._published_digest(name, image))
        if not image or (refresh and digest and not self.offline):
            digest = self._pull(name, platform) or name.digest
            image = self.engine.inspect(str(replace(name, tag=None) if name.digest else name))
        if not image or image.content.platform != platform:
            raise self._wrong_platform(reference, image, platform)
        user = image.content.config.get("User")
        base = LockedBase(image=reference, platform=platform, content=image.content.id, digest=digest, user=user)
        self.engine.tag(image.id, base.local_tag)
        return base

    def hold(self, base: LockedBase) -> bool:
        """Is the pinned content on the engine, under its local tag?"""
        named = self.engine.inspect(base.image)
        if named and named.content.id != base.content:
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
            self._pull(name, base.platform)
        except EnvbuildError as error:
            error.message, error.hint = f"{missing}. {error.message}", f"{error.hint} {hint}"
            raise
        image = self.engine.holding(str(name), base.content)
        if not image:
            raise Refused("missing-base", f"{missing}, and that digest gives other content.", hint)
        self.engine.tag(image.id, base.local_tag)

    def _pull(self, name: ImageName, platform: str) -> str | None:
        if self.offline:
            raise Unavailable("offline", f"{name} would have to be pulled.", "Run once without --offline.")
        with self.progress.task(f"pulling {name}"):
            return self.engine.pull(name, platform)

    def _published_digest(self, name: ImageName, image: EngineImage) -> str | None:
        repository = name.repository.removeprefix("docker.io/").removeprefix("library/")
        digest = next((one.partition("@")[2] for one in image.repo_digests if one.startswith(f"{repository}@")), None)
        if digest and self.engine.has_containerd_store:
            # That store makes up a digest for every tag, pushed or not.
            asked = name.registry and not self.offline
            return digest if asked and self.engine.is_published(replace(name, tag=None, digest=digest)) else None
        return digest

    @staticmethod
    def _wrong_platform(reference: str, image: EngineImage | None, platform: str) -> Refused:
        found = image.content.platform if image else "another platform"
        return Refused("platform", f"{reference} is for {found}, not {platform}.", "Set `platform`, or another `base`.")
