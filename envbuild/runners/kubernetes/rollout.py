"""Sets the image of the workloads that follow a channel, and waits until their pods run it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from envbuild import tasks
from envbuild.errors import Unavailable
from envbuild.model.names import ImageName
from envbuild.runners.kubernetes.api import is_transient
from envbuild.runners.kubernetes.objects import Object, all_container_statuses, all_containers, condition
from envbuild.runners.kubernetes.workloads import ROLLED_KINDS, Workload, Workloads, channels_by_key
from envbuild.runners.running import follows, is_in_repository

# A workload is `held` if its owner has told Kubernetes not to replace its pods, for example by pausing it.
State = Literal["planned", "unchanged", "done", "waiting", "held", "failed"]
_MIN_POLL_SECONDS = 1
_MAX_POLL_SECONDS = 10
_PROBLEMS_IN_DETAIL = 3


@dataclass(frozen=True)
class Edit:
    """A change of the image of one container."""

    container: str
    old: str
    new: str
    # The JSON pointer to the container's `image`.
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
    # Running Jobs of the channel that have another image. A rollout does not change them.
    jobs: list[Workload]
    # Workloads that use the channel's repository, but whose annotation names no channel of that repository.
    mislabelled: list[Workload]


@dataclass(frozen=True)
class Rollout:
    workloads: Workloads
    channel: ImageName
    # The image to roll out, with its digest.
    image: ImageName

    def plan(self) -> Plan:
        workloads = self.workloads.of_kinds(*ROLLED_KINDS, "Job")
        channels = channels_by_key(workloads)
        plan = Plan(targets=[], jobs=[], mislabelled=[])
        for workload in workloads:
            if workload.kind == "Job":
                if self._is_running_old_image(workload, channels[workload.key]):
                    plan.jobs.append(workload)
            elif workload.channel == str(self.channel):
                plan.targets.append(self._plan_target(workload))
            if self._is_mislabelled(workload):
                plan.mislabelled.append(workload)
        return plan

    def _plan_target(self, workload: Workload) -> Target:
        if not self._uses_repository(workload):
            return Target(workload, state="failed", detail=f"none of its containers uses {self.channel.repository}")
        edits = []
        for pointer, container in workload.containers():
            image = container["image"]
            if self._is_stale(image):
                edits.append(Edit(container["name"], old=image, new=str(self.image), pointer=f"{pointer}/image"))
        return Target(workload, edits, state="planned" if edits else "unchanged")

    def _uses_repository(self, workload: Workload) -> bool:
        return any(is_in_repository(image, self.channel) for image in workload.images)

    def _is_mislabelled(self, workload: Workload) -> bool:
        if not workload.channel or not self._uses_repository(workload):
            return False
        return not is_in_repository(workload.channel, self.channel)

    def _is_stale(self, image: str) -> bool:
        """True for an image of the channel's repository that is not the one to roll out."""
        return is_in_repository(image, self.channel) and ImageName.parse(image).digest != self.image.digest

    def _has_stale_image(self, pod: Object) -> bool:
        return any(self._is_stale(container["image"]) for container in all_containers(pod))

    def _is_running_old_image(self, job: Workload, annotation: str | None) -> bool:
        if _has_ended(job.data):
            return False
        return any(self._is_stale(image) and follows(self.channel, image, annotation) for image in job.images)

    def apply(self, target: Target) -> None:
        operations: list[Object] = []
        for edit in target.edits:
            # The `test` makes the whole patch fail if someone has changed or moved that container since it was read.
            operations.append({"op": "test", "path": edit.pointer, "value": edit.old})
            operations.append({"op": "replace", "path": edit.pointer, "value": edit.new})
        try:
            self.workloads.api.patch(target.workload.path, operations)
        except Unavailable as error:
            target.state = "failed"
            target.detail = error.message

    def wait(self, targets: Sequence[Target], seconds: float) -> None:
        """Wait for all targets, even those that needed no change, because an earlier rollout may be unfinished."""
        began = time.monotonic()
        waiting = [target for target in targets if target.state != "failed"]
        while True:
            for target in waiting:
                self._update_state(target)
            waiting = [target for target in waiting if target.state == "waiting"]
            waited = time.monotonic() - began
            if not waiting or waited >= seconds:
                return
            tasks.pause(min(_MIN_POLL_SECONDS + waited / 30, _MAX_POLL_SECONDS))

    def _update_state(self, target: Target) -> None:
        try:
            target.state, target.detail = self._read_state(target)
        except Unavailable as error:
            target.state = "waiting" if is_transient(error) else "failed"
            target.detail = error.message
        if target.state == "done" and not target.edits:
            target.state = "unchanged"

    def _read_state(self, target: Target) -> tuple[State, str]:
        """A target's state, and the detail that explains it."""
        workload = self.workloads.read_again(target.workload)
        if not workload:
            return "failed", "it was deleted"
        if any(self._is_stale(image) for image in workload.images):
            return "failed", "something else has changed its image since; does it deploy from git?"
        if workload.kind == "CronJob":
            return "done", "for the Jobs that it starts from now on"
        observed_generation = workload.data.get("status", {}).get("observedGeneration", 0)
        if observed_generation < workload.data["metadata"]["generation"]:
            return "waiting", "the cluster has not acted on the change yet"
        return self._read_state_of_pods(target, workload)

    def _read_state_of_pods(self, target: Target, workload: Workload) -> tuple[State, str]:
        pods = self.workloads.pods_of(workload)
        old_pods = [pod for pod in pods if self._has_stale_image(pod)]
        ready_pods = [pod for pod in pods if _is_ready(pod)]
        desired, available = _desired_and_available(workload)
        # The workload's `available` may still count old pods, so the pods themselves are counted too.
        if not old_pods and len(ready_pods) >= desired and available >= desired:
            return "done", f"{desired} of {desired} pods are new and ready"

        summary = f"{len(pods) - len(old_pods)} of {desired} pods are new, {len(old_pods)} old"
        problems = _pod_problems(pods)
        if replica_failure := condition(workload.data, "ReplicaFailure").get("message"):
            problems.insert(0, replica_failure)
        detail = "; ".join([summary, *problems[:_PROBLEMS_IN_DETAIL]])

        why_held = _why_held(workload)
        if old_pods and why_held:
            return "held", f"{why_held}; {detail}"
        if _is_past_deadline(target, workload):
            return "failed", f"it is past its progress deadline; {detail}"
        if workload.kind == "StatefulSet" and _pod_problems(old_pods):
            detail += "; a StatefulSet does not replace a pod that is not ready, so delete that pod"
        return "waiting", detail


def _is_past_deadline(target: Target, current: Workload) -> bool:
    progressing = condition(current.data, "Progressing")
    if progressing.get("reason") != "ProgressDeadlineExceeded":
        return False
    # Just after the change, the condition may still be that of the bad release which a rollback is replacing.
    is_from_before_change = bool(target.edits) and progressing == condition(target.workload.data, "Progressing")
    return not is_from_before_change


def _is_ready(pod: Object) -> bool:
    return condition(pod, "Ready").get("status") == "True" and not pod["metadata"].get("deletionTimestamp")


def _desired_and_available(workload: Workload) -> tuple[int, int]:
    """How many pods the workload should have, and how many it reports as available."""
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


def _pod_problems(pods: Sequence[Object]) -> list[str]:
    problems = []
    for pod in pods:
        name = pod["metadata"]["name"]
        scheduled = condition(pod, "PodScheduled")
        if scheduled.get("status") == "False":
            problems.append(f"{name}: {scheduled.get('message')}")
        for status in all_container_statuses(pod):
            waiting = status["state"].get("waiting", {})
            if waiting.get("message"):
                problems.append(f"{name}: {waiting.get('reason')}: {waiting['message']}")
            elif "running" in status["state"] and not status["ready"]:
                problems.append(f"{name}: {status['name']} runs, and is not ready")
    return problems


def _has_ended(job: Object) -> bool:
    return any(condition(job, kind).get("status") == "True" for kind in ("Complete", "Failed"))
