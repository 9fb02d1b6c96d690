"""status: which of a channel's releases are running."""

import shlex
from collections.abc import Iterable
from functools import cache

from envbuild.errors import BadInput, Refused
from envbuild.model.names import ImageName, id_in_tag
from envbuild.model.release import Release
from envbuild.releases.channel import Channel
from envbuild.releases.channels import open_channel
from envbuild.results import Pod, StatusResult
from envbuild.runners.kinds import kind_of
from envbuild.runners.running import ListsContainers, RunningContainer, follows
from envbuild.session import Session
from envbuild.workflows.reading.histories import live_release, require_registry


def status(session: Session, channel_text: str, engine: str | None) -> StatusResult:
    channel = open_channel(session, channel_text)
    runner = session.runner_named(engine)
    if not isinstance(runner, ListsContainers):
        hint = "Use it with Kubernetes, Docker or Podman."
        raise BadInput("usage", f"{kind_of(engine).title} does not record which image a job runs.", hint)
    if kind_of(engine).pulls_images:
        require_registry(channel)
    live = live_release(channel)
    pods = _pods_of_channel(channel, runner.running(), live)
    result = StatusResult(
        channel=str(channel),
        manifest=live.manifest,
        release=live.number,
        engine=runner.listed_address,
        pods=pods,
    )
    result.error = _not_live_error(result, engine)
    return result


def _pods_of_channel(channel: Channel, containers: Iterable[RunningContainer], live: Release) -> list[Pod]:
    finder = _ReleaseFinder(channel)
    pods: dict[tuple[str | None, str], Pod] = {}
    for container in containers:
        if not finder.belongs_to_channel(container):
            continue
        pod = _as_pod(container, finder.release_of(container), live)
        key = (pod.namespace, pod.name)
        # A pod is live only if all of its containers are, so the first container that is not live stands for it.
        if key not in pods or pods[key].live:
            pods[key] = pod
    return list(pods.values())


def _as_pod(container: RunningContainer, release: Release | None, live: Release) -> Pod:
    return Pod(
        namespace=container.namespace,
        name=container.name,
        node=container.node,
        image=container.image,
        manifest=release.manifest if release else None,
        release=release.number if release else None,
        live=release == live,
    )


def _not_live_error(result: StatusResult, engine: str | None) -> Refused | None:
    not_live = [pod for pod in result.pods if not pod.live]
    if not not_live:
        return None
    hint = "Restart those containers."
    is_kubernetes = bool(not_live[0].namespace)
    if is_kubernetes:
        command = shlex.join(["envbuild", "rollout", result.channel, "--engine", engine or ""])
        hint = f"Run `{command}`."
    release = f"release {result.release} ({result.manifest[:12]})"
    return Refused("not-live", f"{len(not_live)} of {len(result.pods)} are not on {release}, the live one.", hint)


class _ReleaseFinder:
    """Matches running containers with a channel's releases. Many containers share an image, so answers are cached."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._image_id_at = cache(self._read_image_id)
        self._release_with_image = cache(self._search_history)

    def belongs_to_channel(self, container: RunningContainer) -> bool:
        if follows(self._channel.name, container.image, container.channel):
            return True
        if container.channel or _names_a_channel(container.image):
            # The container follows another channel.
            return False
        # An engine has an image under many names, and `envbuild run` uses the name that the image was built with.
        # Such a container is recognized by its image id.
        return bool(container.content) and self.release_of(container) is not None

    def release_of(self, container: RunningContainer) -> Release | None:
        """The newest release that has the container's image."""
        image_id = container.content
        if not image_id and self._channel.name.registry:
            # A pod that has pulled nothing yet has no digest. It will get the image that its tag names.
            reference = container.digest or ImageName.parse(container.image).tag or "latest"
            image_id = self._image_id_at(reference)
        return self._release_with_image(image_id) if image_id else None

    def _read_image_id(self, reference: str) -> str | None:
        image = self._channel.session.repository(self._channel.name).image_at(reference)
        return image.id if image else None

    def _search_history(self, image_id: str) -> Release | None:
        for release in self._channel.history().newest_first():
            if self._channel.manifest(release.manifest).content.id == image_id:
                return release
        return None


def _names_a_channel(image: str) -> bool:
    """Whether the name has a tag that is not an environment's permanent tag."""
    if image.startswith("sha256:") or not ImageName.is_valid(image):
        return False
    tag = ImageName.parse(image).tag
    return bool(tag and not id_in_tag(tag))
