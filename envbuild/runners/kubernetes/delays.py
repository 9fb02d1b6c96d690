"""Why a Job's container has not started, and how long that is worth waiting for.

Kubernetes calls a Job "running" for ever, whatever keeps its pod back. The reason is in the pod, or only in an event.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from envbuild.runners.kubernetes.pods import CONTAINER
from envbuild.runners.kubernetes.template import Object
from envbuild.runners.runner import HoldUp

# In seconds.
_FOR_CARDS = 60.0
# How long the cluster may wait before it tries again to make a pod.
LONGEST_BACKOFF = 60.0
_FOR_ANOTHER_TRY = 2 * LONGEST_BACKOFF
_FOR_QUEUE = 3600.0
_FOR_CONTROLLERS = 600.0
_FOR_KUBELET = 30.0
_FOR_PULL = 3600.0
# The kubelet tries these again, and the first try may fail on a sound node.
_FOR_EVENT = {"FailedCreatePodSandBox": 15.0, "FailedMount": 60.0}

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError")
# What the scheduler says of nodes that may yet take the pod.
_PASSING = ("Insufficient", "Too many pods", "anti-affinity", "free ports", "unbound immediate")
_WAIT_REMEDY = "Free a card, or give --wait SECONDS to wait longer."
_TEMPLATE_REMEDY = "Give what this cluster asks of a pod with --pod-template FILE."
_NODE_REMEDY = "`kubectl describe node` shows the node's state."


@dataclass(frozen=True)
class Delay:
    # The clock starts anew with each stage.
    stage: str
    patience: float
    hold_up: HoldUp


@dataclass(frozen=True)
class Delays:
    # The value of --wait.
    wait: float | None
    # Has the cluster enough nodes with enough cards, were they all free?
    could_fit: Callable[[], bool]

    @property
    def longest(self) -> float:
        return (_FOR_QUEUE if self.wait is None else self.wait) + _FOR_CONTROLLERS + _FOR_PULL

    def of(self, job: Object, pod: Object | None, events: Sequence[Object]) -> Delay:
        """`events` are those of the Job and of its pod, oldest first."""
        if not pod:
            return self._without_pod(job, events)
        if not pod["spec"].get("nodeName"):
            return self._without_node(pod)
        return _on_node(pod, events)

    def _waiting(self, stage: str, default: float, hold_up: HoldUp) -> Delay:
        return Delay(stage, default if self.wait is None else self.wait, hold_up)

    def _without_pod(self, job: Object, events: Sequence[Object]) -> Delay:
        if job["spec"].get("suspend"):
            return self._waiting("queue", _FOR_QUEUE, HoldUp("the Job is still in the cluster's queue", _WAIT_REMEDY))
        refusal = _last(events, "FailedCreate")
        if not refusal:
            return Delay("new", _FOR_CONTROLLERS, HoldUp("the cluster made no pod for the Job", "Check its health."))
        reason = refusal["message"].removeprefix("Error creating: ")
        if "RuntimeClass" in reason:
            remedy = "Name the cluster's RuntimeClass with --runtime NAME, or give --runtime none."
            return Delay("refused", 0, HoldUp(reason, remedy, is_about_cards=True))
        if not re.search("forbidden|denied|is invalid", reason):
            # Such as a webhook that timed out.
            return self._waiting("creation", _FOR_ANOTHER_TRY, HoldUp(reason, "Check the cluster's health."))
        if "exceeded quota" not in reason:
            return Delay("refused", 0, HoldUp(reason, _TEMPLATE_REMEDY))
        # A quota that nothing uses will not grow by waiting.
        is_in_use = re.search(r"=0*[1-9]", reason.partition("used:")[2].partition("limited:")[0])
        hold_up = HoldUp(reason, "Have the quota raised, or give --wait SECONDS to wait for it.")
        return self._waiting("quota", _FOR_ANOTHER_TRY if is_in_use else 0, hold_up)

    def _without_node(self, pod: Object) -> Delay:
        scheduled = condition(pod, "PodScheduled")
        # A gang scheduler or a gate keeps the pod in a queue of its own.
        if scheduled.get("reason") != "Unschedulable":
            reason = scheduled.get("message") or "no scheduler has placed the pod"
            return Delay("queue", max(self.wait or 0, _FOR_QUEUE), HoldUp(reason, _WAIT_REMEDY))
        # The rest of the message is about preemption, which is never the cause.
        reason = re.split(r" (?:no new claims|preemption:)", scheduled.get("message", "no node fits"))[0]
        is_short = "Insufficient" in reason
        # A scheduler such as Volcano also calls the pods in its queue unschedulable.
        has_own_queue = pod["spec"].get("schedulerName", "default-scheduler") != "default-scheduler"
        if has_own_queue and self.could_fit():
            return self._waiting("queue", _FOR_QUEUE, HoldUp(reason, _WAIT_REMEDY))
        if any(words in reason for words in _PASSING) and self.could_fit():
            return self._waiting("cards", _FOR_CARDS, HoldUp(reason, _WAIT_REMEDY, is_about_cards=is_short))
        remedy = "Check --resource, --cards and --selector. A taint needs a toleration in --pod-template FILE."
        return self._waiting("cards", 0, HoldUp(reason, remedy, is_about_cards=is_short))


def _on_node(pod: Object, events: Sequence[Object]) -> Delay:
    if not pod["status"].get("startTime"):
        return Delay("kubelet", _FOR_KUBELET, HoldUp("the node's kubelet has not taken up the pod", _NODE_REMEDY))
    for status in (*pod["status"].get("initContainerStatuses", []), main_status(pod)):
        waiting = status.get("state", {}).get("waiting", {})
        reason = f"{waiting.get('reason')}: {waiting.get('message')}"
        if waiting.get("reason") in _PULL_FAILURES:
            remedy = "The node has to reach the registry. Give its imagePullSecrets with --pod-template FILE."
            return Delay("refused", 0, HoldUp(reason, remedy))
        if waiting.get("reason") == "CreateContainerConfigError":
            return Delay("refused", 0, HoldUp(reason, _TEMPLATE_REMEDY))
    # Volumes come before the sandbox, and both before the pull.
    if not (_last(events, "Pulling") or _last(events, "Pulled")):
        for name, patience in _FOR_EVENT.items():
            if event := _last(events, name):
                is_runtime = "runtime" in event["message"]
                return Delay(name, patience, HoldUp(event["message"], _NODE_REMEDY, is_about_cards=is_runtime))
    return Delay("pull", _FOR_PULL, HoldUp("the node is still pulling the image, or starting the pod", _NODE_REMEDY))


def taken_away(pod: Object) -> HoldUp | None:
    """The cluster has ended the pod: it was evicted or preempted, or the kubelet turned it down."""
    status, disruption = pod["status"], condition(pod, "DisruptionTarget")
    if status.get("phase") == "Failed" and status.get("reason"):
        is_about_cards = status["reason"].startswith(("OutOf", "UnexpectedAdmission"))
        return HoldUp(f"{status['reason']}: {status.get('message')}", _NODE_REMEDY, is_about_cards)
    if disruption.get("status") == "True":
        return HoldUp(f"{disruption.get('reason')}: {disruption.get('message')}", "Try again.")
    if pod["metadata"].get("deletionTimestamp"):
        return HoldUp("the pod was deleted", "Try again.")
    if status.get("phase") == "Failed" and "terminated" not in main_status(pod).get("state", {}):
        return HoldUp("the pod failed before its container started", "Check the pod template's init containers.")
    return None


def main_status(pod: Object) -> Object:
    statuses = pod["status"].get("containerStatuses", [])
    return next((status for status in statuses if status["name"] == CONTAINER), {})


def condition(item: Object, kind: str) -> Object:
    conditions = item.get("status", {}).get("conditions", [])
    return next((one for one in conditions if one["type"] == kind), {})


def _last(events: Sequence[Object], reason: str) -> Object | None:
    return next((event for event in reversed(events) if event.get("reason") == reason), None)
