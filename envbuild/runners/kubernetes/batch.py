"""Jobs that are started together, and followed with one poll for all of them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from envbuild import tasks
from envbuild.errors import BadInput, Unavailable
from envbuild.files import unique
from envbuild.progress import Progress
from envbuild.runners.kubernetes.address import Connection
from envbuild.runners.kubernetes.api import ClusterRefusal, path_of
from envbuild.runners.kubernetes.delays import Delays, main_status, taken_away
from envbuild.runners.kubernetes.jobs import BATCH_LABEL, files_object, job_object
from envbuild.runners.kubernetes.pods import CONTAINER
from envbuild.runners.kubernetes.template import Object
from envbuild.runners.runner import HoldUp, Job, Outcome

_KILLED = 137
_NEVER_RAN = ("StartError", "ContainerCannotRun", "RunContainerError", "CreateContainerError")
_INVALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
# In seconds.
_WORTH_TELLING = 5
_FOR_PODS_TO_GO = 20


@dataclass
class Member:
    """One job of a batch."""

    name: str
    job: Job
    delays: Delays
    # As last seen.
    pod: Object | None = None
    # The reading of time.monotonic() from which its deadline counts.
    started: float | None = None
    outcome: Outcome | None = None
    has_shown_life: bool = False
    stage: str = ""
    stage_began: float = field(default_factory=time.monotonic)

    @property
    def node(self) -> str | None:
        return self.pod["spec"].get("nodeName", self.job.node) if self.pod else self.job.node

    @property
    def is_waiting(self) -> bool:
        return not (self.started or self.outcome)

    def hold_up(self, hold_up: HoldUp) -> None:
        self.outcome = self.outcome or Outcome.held_up(hold_up, self.node)


class Batch:
    def __init__(self, connection: Connection, progress: Progress) -> None:
        self.id = unique()[:10]
        self.members: list[Member] = []
        self._connection, self._api, self._progress = connection, connection.api, progress
        self._began = self._last_explained = time.monotonic()
        self._told: set[str] = set()
        self._is_stopped = False

    @property
    def labels(self) -> dict[str, str]:
        return {BATCH_LABEL: self.id}

    def _path(self, kind: str, *rest: str) -> str:
        return path_of(kind, self._connection.namespace, *rest)

    def _list(self, kind: str) -> list[Object]:
        return self._api.list(self._path(kind), labelSelector=f"{BATCH_LABEL}={self.id}")

    @contextmanager
    def removed_afterwards(self) -> Iterator["Batch"]:
        try:
            with tasks.stoppable(self.stop):
                yield self
        finally:
            self.stop()
        self._wait_for_pods_to_go()

    def add(self, job: Job, pod: Object, delays: Delays) -> Member:
        tasks.stop_if_interrupted()
        member = Member(f"envbuild-{self.id}-{len(self.members)}", job, delays)
        self.members.append(member)
        try:
            created = self._api.create(self._path("jobs"), job_object(member.name, self.id, job, pod, delays.longest))
            if job.files:
                self._api.create(self._path("configmaps"), files_object(created, job.files))
        except ClusterRefusal as refusal:
            if refusal.status in _INVALID:
                hint = "Correct --pod-template, --resource, --runtime or --selector."
                raise BadInput("bad-pod", refusal.message, hint) from None
            member.hold_up(HoldUp(refusal.message, refusal.hint))
        return member

    def wait_until(self, is_reached: Callable[[], bool]) -> None:
        while not is_reached():
            # Quick at first, and slower the longer and the larger the batch is.
            seconds = min(0.1 + (time.monotonic() - self._began) / 50, 2)
            tasks.pause(seconds * max(1, len(self.members) / 100))
            try:
                self._poll()
            except ClusterRefusal as refusal:
                for member in self.members:
                    member.hold_up(HoldUp(refusal.message, refusal.hint))

    def outcomes(self) -> list[Outcome]:
        self.wait_until(lambda: all(member.outcome for member in self.members))
        return [member.outcome for member in self.members if member.outcome]

    def _poll(self) -> None:
        pods = {pod["metadata"]["labels"].get("job-name"): pod for pod in self._list("pods")}
        for member in self.members:
            if not member.outcome:
                self._follow(member, pods.get(member.name))
        now = time.monotonic()
        # A namespace's events cannot be listed by label, and may be many.
        is_due = now - self._last_explained > min(1 + (now - self._began) / 10, 15)
        if is_due and any(member.is_waiting for member in self.members):
            self._explain_delays()
            self._last_explained = time.monotonic()

    def _follow(self, member: Member, pod: Object | None) -> None:
        if self._is_stopped:
            member.outcome = Outcome(_KILLED, "", node=member.node)
            return
        if not pod:
            if member.pod:
                member.hold_up(HoldUp("the pod was deleted", "Try again."))
            return
        member.pod = pod
        state = main_status(pod).get("state", {})
        ending = state.get("terminated") or state.get("waiting") or {}
        if hold_up := taken_away(pod):
            member.hold_up(hold_up)
        elif ending.get("reason") in _NEVER_RAN:
            member.outcome = Outcome(None, ending.get("message", ending["reason"]), node=member.node)
        elif "terminated" in state:
            self._end(member, ending["exitCode"])
        elif "running" in state:
            member.started = member.started or time.monotonic()
            if self._is_overdue(member, time.monotonic() - member.started):
                self._end(member, _KILLED, timed_out=True)

    def _is_overdue(self, member: Member, seconds: float) -> bool:
        if member.job.sign_of_life and not member.has_shown_life and seconds > member.job.sign_of_life[1]:
            member.has_shown_life = member.job.sign_of_life[0] in self._log(member)
            return not member.has_shown_life
        return seconds > member.job.timeout

    def _end(self, member: Member, exit_code: int, *, timed_out: bool = False) -> None:
        output = self._log(member)
        member.outcome = member.outcome or Outcome(exit_code, output, timed_out, member.node)
        # Its card and its share of a quota are now free, so those who wait have a new chance.
        for other in self.members:
            if other.stage == "cards":
                other.stage_began = time.monotonic()

    def _log(self, member: Member) -> str:
        """The job is held up if this cannot be read, since nothing is then known of it."""
        try:
            return self._api.read(self.pod_path(member, "log"), container=CONTAINER).decode(errors="replace")
        except ClusterRefusal as refusal:
            member.hold_up(HoldUp(f"its output cannot be read. {refusal.message}", refusal.hint))
            return ""

    def _explain_delays(self) -> None:
        jobs = {job["metadata"]["name"]: job for job in self._list("jobs")}
        events = defaultdict(list)
        for event in self._api.list(self._path("events")):
            events[event["involvedObject"].get("name")].append(event)
        for member in self.members:
            if member.is_waiting:
                pod_events = events[member.pod["metadata"]["name"]] if member.pod else []
                self._explain(member, jobs.get(member.name), [*events[member.name], *pod_events])

    def _explain(self, member: Member, job: Object | None, events: list[Object]) -> None:
        if not job or (job["status"].get("failed") and not member.pod):
            member.hold_up(HoldUp("the Job or its pod was deleted", "Try again."))
            return
        delay, now = member.delays.of(job, member.pod, events), time.monotonic()
        if delay.stage != member.stage:
            member.stage, member.stage_began = delay.stage, now
        if now - member.stage_began >= delay.patience:
            member.hold_up(delay.hold_up)
        elif now - member.stage_began > _WORTH_TELLING and delay.stage not in self._told:
            self._told.add(delay.stage)
            self._progress.say(f"waiting for up to {delay.patience:.0f} s: {delay.hold_up.reason}")

    def pod_path(self, member: Member, *rest: str) -> str:
        assert member.pod
        return self._path("pods", member.pod["metadata"]["name"], *rest)

    def put(self, member: Member, path: str, content: bytes) -> None:
        """For short texts: they travel as an argument."""
        command = ["/bin/sh", "-c", 'printf %s "$1" > "$0"', path, content.decode()]
        self._api.execute(self.pod_path(member), CONTAINER, command)

    def stop(self) -> None:
        """Once the cluster has these requests it finishes them, even if this process has ended."""
        self._is_stopped = True
        try:
            remove_batch(self._connection, self.id)
        except Unavailable as error:
            if any(member.pod for member in self.members):
                self._progress.warn(f"The Jobs envbuild-{self.id}-* are left to their deadline. {error.message}")

    def _wait_for_pods_to_go(self) -> None:
        """Their cards are free only then. One that is stuck in a driver may never go."""
        deadline = time.monotonic() + _FOR_PODS_TO_GO
        with suppress(Unavailable):
            while self._list("pods") and time.monotonic() < deadline:
                tasks.pause(0.1 * max(1, len(self.members) / 10))


def remove_batch(connection: Connection, batch: str) -> None:
    api, namespace, selector = connection.api, connection.namespace, f"{BATCH_LABEL}={batch}"
    api.delete(path_of("jobs", namespace), labelSelector=selector, propagationPolicy="Background")
    # A pod waits for its kubelet to confirm that it has stopped. One that never started has no need to.
    pending = "status.phase=Pending"
    api.delete(path_of("pods", namespace), labelSelector=selector, fieldSelector=pending, gracePeriodSeconds=0)
