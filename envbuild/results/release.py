"""The results of promote, rollback, history, verify, push, status and rollout."""

from typing import Literal

from envbuild.results.base import Part, Result
from envbuild.results.common import Change, Finding, Release


class ReleaseResult(Result):
    """What `promote` or `rollback` did to a channel."""

    channel: str
    # The environment that is live now, and the one that was live before.
    manifest: str
    previous: str | None
    # None if the environment was live already.
    release: Release | None
    dry_run: bool
    changes: list[Change]
    notes: list[str]
    # The command for the containers that are running.
    next: str


class HistoryResult(Result):
    channel: str
    # Oldest first.
    releases: list[Release]


class VerifyResult(Result):
    manifest: str
    findings: list[Finding]


class PushResult(Result):
    manifest: str
    # The image by its permanent tag, and by its digest.
    ref: str
    pinned: str
    signed: bool


class Pod(Part):
    """A pod on Kubernetes, or a container on Docker or Podman."""

    namespace: str | None
    name: str
    node: str | None
    image: str
    # These two are None if its image was never a release of the channel.
    manifest: str | None
    release: int | None
    live: bool


class StatusResult(Result):
    channel: str
    # The live environment, and the number of its release.
    manifest: str
    release: int
    engine: str
    pods: list[Pod]


class ImageEdit(Part):
    container: str
    old: str
    new: str


class Workload(Part):
    """A Deployment, StatefulSet, DaemonSet or CronJob that follows the channel."""

    namespace: str
    kind: str
    name: str
    containers: list[ImageEdit]
    state: Literal["planned", "unchanged", "done", "waiting", "held", "failed"]
    detail: str


class RunningJob(Part):
    """A Job keeps the image that it started with."""

    namespace: str
    kind: str
    name: str
    images: list[str]


class RolloutResult(Result):
    channel: str
    engine: str
    manifest: str
    release: int
    pinned: str
    dry_run: bool
    workloads: list[Workload]
    jobs: list[RunningJob]
