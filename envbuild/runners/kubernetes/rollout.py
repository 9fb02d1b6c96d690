"""Points a channel's workloads at one image, and tells when their pods have followed."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from envbuild import tasks
from envbuild.errors import Unavailable
from envbuild.model.names import ImageName
from envbuild.runners.kubernetes.api import may_pass
from envbuild.runners.kubernetes.delays import condition
from envbuild.runners.kubernetes.template import Object
from envbuild.runners.kubernetes.workloads import (
    ROLLED_KINDS,
    Workload,
    Workloads,
    channels_by_key,
    containers_in,
    statuses_of,
)
from envbuild.runners.running import follows, is_in_repository

# `held`: its owner has told Kubernetes not to replace its pods.
State = Literal["planned", "unchanged", "done", "waiting", "held", "failed"]
_QUICKEST_POLL, _SLOWEST_POLL = 1, 10


@dataclass(frozen=True)
class Edit:
    container: str
    old: str
    new: str
    pointer: str


@dataclass
class Target:
    """A workload that follows the channel."""

    workload: Workload
    edits: list[Edit] = field(default_factory=list)
    state: State = "planned"
    detail: str = ""

    @property
    def is_unfinished(self) -> bool:
        return self.state in ("waiting", "held", "failed")

    def as_json(self) -> Object:
        containers = [{"container": edit.container, "old": edit.old, "new": edit.new} for edit in self.edits]
        return self.workload.as_json() | {"containers": containers, "state": self.state, "detail": self.detail}


@dataclass(frozen=True)
class Plan:
    targets: list[Target]
    # They are running, and will stay on another image.
    jobs: list[Workload]
    # They use the channel's repository, and their annotation names no channel of it.
    mislabelled: list[Workload]


@dataclass(frozen=True)
class Rollout:
    workloads: Workloads
    channel: ImageName
    # By digest.
    image: ImageName

    def plan(self) -> Plan:
        found = self.workloads.of_kinds(*ROLLED_KINDS, "Job")
        channels = channels_by_key(found)
        targets = [self._target(one) for one in found if one.kind != "Job" and one.channel == str(self.channel)]
        jobs = [one for one in found if one.kind == "Job" and not _has_ended(one.data)]
        behind = [job for job in jobs if self._stays_behind(job, channels[job.key])]
        return Plan(targets, behind, list(filter(self._is_mislabelled, found)))

    def _is_mislabelled(self, workload: Workload) -> bool:
        is_ours = any(is_in_repository(image, self.channel) for image in workload.images)
        return is_ours and bool(workload.channel) and not is_in_repository(workload.channel or "", self.channel)

    def _target(self, workload: Workload) -> Target:
        if not any(is_in_repository(image, self.channel) for image in workload.images):
            return Target(workload, state="failed", detail=f"none of its containers uses {self.channel.repository}")
        stale = [(pointer, one) for pointer, one in workload.containers() if self._is_stale(one["image"])]
        edits = [Edit(one["name"], one["image"], str(self.image), f"{pointer}/image") for pointer, one in stale]
        return Target(workload, edits, "planned" if edits else "unchanged")

    def _is_stale(self, image: str) -> bool:
        return is_in_repository(image, self.channel) and ImageName.parse(image).digest != self.image.digest

    def _stays_behind(self, job: Workload, annotation: str | None) -> bool:
        return any(self._is_stale(image) and follows(self.channel, image, annotation) for image in job.images)

    def apply(self, target: Target) -> None:
        operations: list[Object] = []
        for edit in target.edits:
            # The whole patch fails if someone has changed or moved that container since it was read.
            operations.append({"op": "test", "path": edit.pointer, "value": edit.old})
            operations.append({"op": "replace", "path": edit.pointer, "value": edit.new})
        try:
            self.workloads.api.patch(target.workload.path, operations)
        except Unavailable as error:
            target.state, target.detail = "failed", error.message

    def wait(self, targets: Sequence[Target], seconds: float) -> None:
        """Also for those that needed no change: an earlier rollout may not have finished."""
        began = time.monotonic()
        waiting = [target for target in targets if target.state != "failed"]
        while True:
            for target in waiting:
                self._look_at(target)
            waiting = [target for target in waiting if target.state == "waiting"]
            waited = time.monotonic() - began
            if not waiting or waited >= seconds:
                return
            tasks.pause(min(_QUICKEST_POLL + waited / 30, _SLOWEST_POLL))

    def _look_at(self, target: Target) -> None:
        state: State
        try:
            state, target.detail = self._state(target)
        except Unavailable as error:
            state, target.detail = "waiting" if may_pass(error) else "failed", error.message
        target.state = "unchanged" if state == "done" and not target.edits else state

    def _state(self, target: Target) -> tuple[State, str]:
        workload = self.workloads.read_again(target.workload)
        if not workload:
            return "failed", "it was deleted"
        if any(map(self._is_stale, workload.images)):
            return "failed", "something else has changed its image since; does it deploy from git?"
        if workload.kind == "CronJob":
            return "done", "for the Jobs that it starts from now on"
        data, status = workload.data, workload.data.get("status", {})
        if status.get("observedGeneration", 0) < data["metadata"]["generation"]:
            return "waiting", "the cluster has not acted on the change yet"

        pods = self.workloads.pods_of(workload)
        old = [pod for pod in pods if any(self._is_stale(one["image"]) for one in containers_in(pod))]
        wanted, available = _counts(workload)
        # The workload's own count may still be that of its old pods.
        if not old and min(sum(map(_is_ready, pods)), available) >= wanted:
            return "done", f"{wanted} of {wanted} pods are new and ready"

        counted = f"{len(pods) - len(old)} of {wanted} pods are new, {len(old)} old"
        refusal = condition(data, "ReplicaFailure").get("message")
        detail = "; ".join([counted, *filter(None, [refusal]), *_troubles(pods)][:4])
        if old and (why := _why_held(workload)):
            return "held", f"{why}; {detail}"
        if _is_overdue(target, workload):
            return "failed", f"it is past its progress deadline; {detail}"
        if workload.kind == "StatefulSet" and any(_troubles(old)):
            detail += "; a StatefulSet does not replace a pod that is not ready, so delete that pod"
        return "waiting", detail


def _is_overdue(target: Target, now: Workload) -> bool:
    progressing = condition(now.data, "Progressing")
    # For a moment it may still be that of the bad release, which a rollback is just replacing.
    is_left_over = bool(target.edits) and progressing == condition(target.workload.data, "Progressing")
    return progressing.get("reason") == "ProgressDeadlineExceeded" and not is_left_over


def _is_ready(pod: Object) -> bool:
    return condition(pod, "Ready").get("status") == "True" and not pod["metadata"].get("deletionTimestamp")


def _counts(workload: Workload) -> tuple[int, int]:
    """How many pods it wants, and how many are ready."""
    status = workload.data.get("status", {})
    if workload.kind == "DaemonSet":
        return status.get("desiredNumberScheduled", 0), status.get("numberAvailable", 0)
    return workload.data["spec"]["replicas"], status.get("availableReplicas", 0)


def _why_held(workload: Workload) -> str | None:
    spec = workload.data["spec"]
    strategy = spec.get("updateStrategy", {})
    if spec.get("paused"):
        return "it is paused"
    if strategy.get("type") == "OnDelete":
        return "its update strategy is OnDelete"
    if strategy.get("rollingUpdate", {}).get("partition"):
        return "its update strategy has a partition"
    return None


def _troubles(pods: Sequence[Object]) -> Iterator[str]:
    for pod in pods:
        name, scheduled = pod["metadata"]["name"], condition(pod, "PodScheduled")
        if scheduled.get("status") == "False":
            yield f"{name}: {scheduled.get('message')}"
        for status in statuses_of(pod):
            waiting = status["state"].get("waiting", {})
            if waiting.get("message"):
                yield f"{name}: {waiting.get('reason')}: {waiting['message']}"
            elif "running" in status["state"] and not status["ready"]:
                yield f"{name}: {status['name']} runs, and is not ready"


def _has_ended(job: Object) -> bool:
    return any(condition(job, kind).get("status") == "True" for kind in ("Complete", "Failed"))
