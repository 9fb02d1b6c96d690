"""Works out why a Job's container has not started, and how long to wait for it.

Kubernetes shows a Job as running for ever, whatever keeps its pod from starting. The reason is in the pod's status, or
only in an event.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from envbuild.runners.kubernetes.objects import Object, condition
from envbuild.runners.kubernetes.pods import main_container_status
from envbuild.runners.runner import NotRunReason

# How long the Job controller may wait before it tries again to create a pod.
LONGEST_BACKOFF_SECONDS = 60.0
# How long to wait at each stage.
_RETRY_SECONDS = 2 * LONGEST_BACKOFF_SECONDS
_CONTROLLER_SECONDS = 600.0
_QUEUE_SECONDS = 3600.0
_FREE_CARDS_SECONDS = 60.0
_KUBELET_SECONDS = 30.0
_PULL_SECONDS = 3600.0
# The kubelet tries again after these events, and the first try may fail even on a healthy node.
_SECONDS_AFTER_EVENT = {"FailedCreatePodSandBox": 15.0, "FailedMount": 60.0}

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError")
# What the scheduler says about nodes that may take the pod later.
_TRANSIENT_PHRASES = ("Insufficient", "Too many pods", "anti-affinity", "free ports", "unbound immediate")
_WAIT_REMEDY = "Free a card, or give --wait SECONDS to wait longer."
_TEMPLATE_REMEDY = "Add what this cluster requires of a pod with --pod-template FILE."
_NODE_REMEDY = "`kubectl describe node` shows the node's state."


@dataclass(frozen=True)
class Delay:
    """What a Job is waiting for."""

    # The wait is timed from the moment when the stage last changed.
    stage: str
    # How many seconds the stage may last.
    timeout: float
    # What to report if the stage lasts longer.
    not_run_reason: NotRunReason


@dataclass(frozen=True)
class WaitPolicy:
    # The value of --wait.
    wait: float | None
    # Tells whether the cluster would have enough nodes with enough cards, if all cards were free.
    could_fit: Callable[[], bool]

    @property
    def longest_wait(self) -> float:
        """The most seconds that may pass before the container starts."""
        return self._wait_or(_QUEUE_SECONDS) + _CONTROLLER_SECONDS + _PULL_SECONDS

    def diagnose(self, job: Object, pod: Object | None, events: Sequence[Object]) -> Delay:
        """`events` are those of the Job and of its pod, oldest first."""
        if not pod:
            return self._delay_without_pod(job, events)
        if not pod["spec"].get("nodeName"):
            return self._delay_without_node(pod)
        return _delay_on_node(pod, events)

    def _wait_or(self, default: float) -> float:
        return default if self.wait is None else self.wait

    def _delay_without_pod(self, job: Object, events: Sequence[Object]) -> Delay:
        if job["spec"].get("suspend"):
            not_run_reason = NotRunReason("the Job is still in the cluster's queue", _WAIT_REMEDY)
            return Delay("queue", self._wait_or(_QUEUE_SECONDS), not_run_reason)
        failure = _last_event(events, "FailedCreate")
        if not failure:
            return Delay(
                "new", _CONTROLLER_SECONDS, NotRunReason("the cluster made no pod for the Job", "Check its health.")
            )

        reason = failure["message"].removeprefix("Error creating: ")
        if "RuntimeClass" in reason:
            remedy = "Name the cluster's RuntimeClass with --runtime NAME, or give --runtime none."
            return _permanent(NotRunReason(reason, remedy, is_about_cards=True))
        if not re.search("forbidden|denied|is invalid", reason):
            # Nothing has rejected the pod. A webhook may have timed out, for example.
            return Delay("creation", self._wait_or(_RETRY_SECONDS), NotRunReason(reason, "Check the cluster's health."))
        if "exceeded quota" not in reason:
            return _permanent(NotRunReason(reason, _TEMPLATE_REMEDY))
        # Waiting helps only if other pods use the quota, and may give it back.
        timeout = _RETRY_SECONDS if _is_quota_in_use(reason) else 0
        not_run_reason = NotRunReason(reason, "Ask for a larger quota, or give --wait SECONDS to wait for it.")
        return Delay("quota", self._wait_or(timeout), not_run_reason)

    def _delay_without_node(self, pod: Object) -> Delay:
        scheduled = condition(pod, "PodScheduled")
        if scheduled.get("reason") != "Unschedulable":
            # A gang scheduler or a scheduling gate keeps the pod in a queue of its own.
            reason = scheduled.get("message") or "no scheduler has placed the pod"
            return Delay("queue", max(self.wait or 0, _QUEUE_SECONDS), NotRunReason(reason, _WAIT_REMEDY))

        # The rest of the message is about preemption, which is never the cause.
        reason = re.split(r" (?:no new claims|preemption:)", scheduled.get("message", "no node fits"))[0]
        # A scheduler such as Volcano also marks the pods in its queue as unschedulable.
        has_own_queue = pod["spec"].get("schedulerName", "default-scheduler") != "default-scheduler"
        if has_own_queue and self.could_fit():
            return Delay("queue", self._wait_or(_QUEUE_SECONDS), NotRunReason(reason, _WAIT_REMEDY))

        lacks_resources = "Insufficient" in reason
        is_transient = any(phrase in reason for phrase in _TRANSIENT_PHRASES)
        if is_transient and self.could_fit():
            not_run_reason = NotRunReason(reason, _WAIT_REMEDY, is_about_cards=lacks_resources)
            return Delay("cards", self._wait_or(_FREE_CARDS_SECONDS), not_run_reason)
        remedy = "Check --resource, --cards and --selector. A taint needs a toleration in --pod-template FILE."
        return Delay("cards", self._wait_or(0), NotRunReason(reason, remedy, is_about_cards=lacks_resources))


def _permanent(not_run_reason: NotRunReason) -> Delay:
    """A delay that no wait can end, not even with --wait."""
    return Delay("refused", 0, not_run_reason)


def _is_quota_in_use(message: str) -> bool:
    """The message ends like "requested: cards=1, used: cards=8, limited: cards=8"."""
    used = message.partition("used:")[2].partition("limited:")[0]
    return re.search(r"=0*[1-9]", used) is not None


def _delay_on_node(pod: Object, events: Sequence[Object]) -> Delay:
    if not pod["status"].get("startTime"):
        return Delay(
            "kubelet", _KUBELET_SECONDS, NotRunReason("the node's kubelet has not taken up the pod", _NODE_REMEDY)
        )
    for status in (*pod["status"].get("initContainerStatuses", []), main_container_status(pod)):
        waiting = status.get("state", {}).get("waiting", {})
        reason = f"{waiting.get('reason')}: {waiting.get('message')}"
        if waiting.get("reason") in _PULL_FAILURES:
            remedy = "The node has to reach the registry. Give its imagePullSecrets with --pod-template FILE."
            return _permanent(NotRunReason(reason, remedy))
        if waiting.get("reason") == "CreateContainerConfigError":
            return _permanent(NotRunReason(reason, _TEMPLATE_REMEDY))
    # The kubelet mounts volumes and creates the sandbox before it pulls. Once it pulls, their failures are over.
    has_begun_pulling = _last_event(events, "Pulling") or _last_event(events, "Pulled")
    if not has_begun_pulling:
        for event_reason, timeout in _SECONDS_AFTER_EVENT.items():
            if event := _last_event(events, event_reason):
                not_run_reason = NotRunReason(
                    event["message"], _NODE_REMEDY, is_about_cards="runtime" in event["message"]
                )
                return Delay(event_reason, timeout, not_run_reason)
    not_run_reason = NotRunReason("the node is still pulling the image, or starting the pod", _NODE_REMEDY)
    return Delay("pull", _PULL_SECONDS, not_run_reason)


def ended_by_cluster(pod: Object) -> NotRunReason | None:
    """A reason if the pod was evicted, preempted or deleted, or if the kubelet rejected it."""
    status = pod["status"]
    has_failed = status.get("phase") == "Failed"
    if has_failed and status.get("reason"):
        is_about_cards = status["reason"].startswith(("OutOf", "UnexpectedAdmission"))
        return NotRunReason(f"{status['reason']}: {status.get('message')}", _NODE_REMEDY, is_about_cards=is_about_cards)
    disruption = condition(pod, "DisruptionTarget")
    if disruption.get("status") == "True":
        return NotRunReason(f"{disruption.get('reason')}: {disruption.get('message')}", "Try again.")
    if pod["metadata"].get("deletionTimestamp"):
        return NotRunReason("the pod was deleted", "Try again.")
    if has_failed and "terminated" not in main_container_status(pod).get("state", {}):
        return NotRunReason("the pod failed before its container started", "Check the pod template's init containers.")
    return None


def _last_event(events: Sequence[Object], reason: str) -> Object | None:
    for event in reversed(events):
        if event.get("reason") == reason:
            return event
    return None
