"""status: which of a channel's releases are running."""

import shlex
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
    releases = _Releases(session, channel)

    pods: dict[tuple[str | None, str], Pod] = {}
    for container in runner.running():
        if follows(channel.name, container.image, container.channel) or releases.is_known_by_content(container):
            pod = _described(container, releases.of(container), live)
            known = pods.get((pod.namespace, pod.name))
            # A pod is live only if all of its containers are.
            if not known or known.live:
                pods[pod.namespace, pod.name] = pod
    result = StatusResult(
        channel=str(channel),
        manifest=live.manifest,
        release=live.number,
        engine=runner.listed_address,
        pods=list(pods.values()),
    )
    result.error = _not_live_error(result, engine)
    return result


def _not_live_error(result: StatusResult, engine: str | None) -> Refused | None:
    behind = [pod for pod in result.pods if not pod.live]
    if not behind:
        return None
    hint = "Restart those containers."
    if behind[0].namespace:
        hint = f"Run `{shlex.join(['envbuild', 'rollout', result.channel, '--engine', engine or ''])}`."
    live = f"release {result.release} ({result.manifest[:12]})"
    return Refused("not-live", f"{len(behind)} of {len(result.pods)} are not on {live}, the live one.", hint)


def _described(container: RunningContainer, release: Release | None, live: Release) -> Pod:
    return Pod(
        container.namespace,
        container.name,
        container.node,
        container.image,
        manifest=release.manifest if release else None,
        release=release.number if release else None,
        live=release == live,
    )


class _Releases:
    """Finds the newest release that has a container's image."""

    def __init__(self, session: Session, channel: Channel) -> None:
        self._session, self._channel = session, channel
        self._content_at = cache(self._read_content)
        self._with_content = cache(self._find)

    def of(self, container: RunningContainer) -> Release | None:
        content = container.content
        if not content and self._channel.name.registry:
            # A pod that has pulled nothing yet will get what its tag names now.
            content = self._content_at(container.digest or ImageName.parse(container.image).tag or "latest")
        return self._with_content(content) if content else None

    def is_known_by_content(self, container: RunningContainer) -> bool:
        """An engine has an image under many names: `envbuild run` uses the one that it was built with."""
        if container.channel or not container.content or _names_another_channel(container.image):
            return False
        return self.of(container) is not None

    def _read_content(self, reference: str) -> str | None:
        image = self._session.repository(self._channel.name).image_at(reference)
        return image.id if image else None

    def _find(self, content: str) -> Release | None:
        for release in self._channel.history().newest_first():
            if self._channel.manifest(release.manifest).content.id == content:
                return release
        return None


def _names_another_channel(image: str) -> bool:
    if image.startswith("sha256:") or not ImageName.is_valid(image):
        return False
    tag = ImageName.parse(image).tag
    return bool(tag and not id_in_tag(tag))
