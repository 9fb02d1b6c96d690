"""Pins a base image by its content, and gets that same content onto the engine again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from envbuild.engine.client import Engine, EngineImage
from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.model.lock import LockedBase
from envbuild.model.names import ImageName
from envbuild.places.repository import Repository
from envbuild.progress import Progress

# The kernel lists its emulators here. They are named after QEMU's architectures, some of which differ from Docker's.
_BINFMT_FOLDER = Path("/proc/sys/fs/binfmt_misc")
_QEMU_ARCHITECTURES = {"linux/arm64": "aarch64", "linux/amd64": "x86_64"}


def require_platform(engine: Engine, platform: str) -> None:
    """Refuse a platform that the engine can neither run nor emulate."""
    # Only a local Linux engine's emulators can be seen from here. On any other engine, the first container will fail.
    if platform == engine.platform or not engine.shares_this_kernel:
        return
    architecture = _QEMU_ARCHITECTURES.get(platform, platform.partition("/")[2])
    if not any(_BINFMT_FOLDER.glob(f"*{architecture}*")):
        message = f"The engine is {engine.platform}, and cannot run {platform}."
        hint = "Use an engine of that platform (DOCKER_HOST), or install qemu-user-static."
        raise Unavailable("platform", message, hint)


class _Pulled(NamedTuple):
    # The digest that the name has in its registry. For a multi-platform image, this is the digest of the index.
    digest: str | None
    # The image for the requested platform.
    image: EngineImage | None


@dataclass(frozen=True, kw_only=True)
class Bases:
    engine: Engine
    mirrors: Mapping[str, str]
    offline: bool
    progress: Progress
    open_repository: Callable[[ImageName], Repository]

    def pin(self, reference: str, platform: str, *, refresh: bool) -> LockedBase:
        """Lock the image that the name refers to. It is pulled if the engine lacks it, or with `refresh`."""
        name = ImageName.parse(reference).through(self.mirrors)
        image = self._find_on_engine(name, reference, platform)
        if not image:
            digest, image = self._pull(name, platform)
        else:
            digest = name.digest or self._published_digest(name, image)
            # An image with no digest was built or loaded here, so there is nothing newer to pull.
            if refresh and digest and not self.offline:
                digest, image = self._pull(name, platform)
        if not image or image.content.platform != platform:
            raise _wrong_platform(reference, image, platform)

        user = image.content.config.get("User")
        base = LockedBase(image=reference, platform=platform, content=image.content.id, digest=digest, user=user)
        self.engine.tag(image.id, base.local_tag)
        return base

    def _find_on_engine(self, name: ImageName, reference: str, platform: str) -> EngineImage | None:
        image = self.engine.inspect(str(name)) or self.engine.inspect(reference)
        if not image or image.content.platform == platform:
            return image
        # The image is for another platform. The right one can be pulled only if the name is from a registry.
        if not image.repo_digests:
            raise _wrong_platform(reference, image, platform)
        return None

    def tag_if_present(self, base: LockedBase) -> bool:
        """Tell whether the engine has the pinned content. If it does, make sure that the base's local tag names it."""
        named = self.engine.inspect(base.image)
        if named and named.content.platform == base.platform and named.content.id != base.content:
            self.progress.warn(
                f"{base.image} is no longer the image that the lock pins. Run `envbuild lock --upgrade` to use the "
                "new image."
            )
        if self.engine.inspect_matching(base.local_tag, base.content):
            return True
        if named and named.content.id == base.content:
            self.engine.tag(named.id, base.local_tag)
            return True
        return False

    def pull_pinned(self, base: LockedBase) -> None:
        """Pull the base by its digest. The image that its tag names today is never used in its place."""
        identity = base.digest or f"content {base.content}"
        missing = f"The locked base {base.image} ({identity}) is not on the engine"
        hint = "Load it from a copy (`envbuild import`, `docker load`), or lock a new base: `envbuild lock --upgrade`."
        if not base.digest:
            raise Refused("missing-base", f"{missing}, and was never in a registry.", hint)
        name = ImageName.parse(base.image).through(self.mirrors)
        try:
            image = self._pull(_by_digest(name, base.digest), base.platform).image
        except EnvbuildError as error:
            error.message = f"{missing}. {error.message}"
            error.hint = f"{error.hint} {hint}"
            raise
        if not image or image.content.id != base.content:
            raise Refused("missing-base", f"{missing}, and pulling that digest gives a different image.", hint)
        self.engine.tag(image.id, base.local_tag)

    def _pull(self, name: ImageName, platform: str) -> _Pulled:
        if self.offline:
            raise Unavailable("offline", f"{name} would have to be pulled.", "Run once without --offline.")
        with self.progress.task(f"pulling {name}"):
            if self.engine.hides_other_platforms and platform != self.engine.platform:
                return self._pull_one_platform(name, platform)
            digest = self.engine.pull(name, platform) or name.digest
            name_on_engine = _by_digest(name, name.digest) if name.digest else name
            return _Pulled(digest, self.engine.inspect(str(name_on_engine)))

    def _pull_one_platform(self, name: ImageName, platform: str) -> _Pulled:
        """Pull by the platform's own digest, because the containerd store shows a name only for its own platform."""
        repository = self.open_repository(name.in_full())
        index = repository.get(name.digest or name.tag or "latest")
        if not index:
            hint = "Check the name, or load the image from a copy."
            raise Refused("no-image", f"{name} is not in its registry.", hint)
        manifest = repository.for_platform(index.digest, platform)
        if not manifest:
            raise _wrong_platform(str(name), None, platform)
        exact_name = _by_digest(name, manifest.digest)
        self.engine.pull(exact_name, platform)
        return _Pulled(index.digest, self.engine.inspect(str(exact_name)))

    def _published_digest(self, name: ImageName, image: EngineImage) -> str | None:
        """Return the digest by which the image can be pulled again, if there is one."""
        digests = image.digests_in(name)
        if not self.engine.gives_unpushed_tags_digests:
            return next(iter(digests), None)
        # This engine gives a digest even to an image that was never pushed, so only the registry can confirm one.
        if self.offline or not name.registry:
            return None
        for digest in digests:
            if self.engine.is_published(_by_digest(name, digest), image.content.platform):
                return digest
        return None


def _by_digest(name: ImageName, digest: str) -> ImageName:
    return replace(name, tag=None, digest=digest)


def _wrong_platform(reference: str, image: EngineImage | None, platform: str) -> Refused:
    actual = image.content.platform if image else "another platform"
    hint = "Set `platform` to the platform of the base, or use another `base`."
    return Refused("platform", f"{reference} is for {actual}, not {platform}.", hint)
