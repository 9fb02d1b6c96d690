"""Jobs that are started together, and followed with one poll for all of them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus

from envbuild import tasks
from envbuild.errors import BadInput, Unavailable
from envbuild.files import unique
from envbuild.progress import Progress
from envbuild.runners.kubernetes.address import Connection
from envbuild.runners.kubernetes.api import ClusterRefusal, may_pass, path_of
from envbuild.runners.kubernetes.delays import LONGEST_BACKOFF, Delays, main_status, taken_away
from envbuild.runners.kubernetes.jobs import BATCH_LABEL, files_object, job_name, job_object
from envbuild.runners.kubernetes.pods import CONTAINER
from envbuild.runners.kubernetes.removal import remove_jobs, remove_jobs_after_exit
from envbuild.runners.kubernetes.template import Object
from envbuild.runners.runner import HoldUp, Job, Outcome

_KILLED = 137
_NEVER_RAN = ("StartError", "ContainerCannotRun", "RunContainerError", "CreateContainerError")
_INVALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
# In seconds.
_WORTH_TELLING = 5
_FOR_PODS_TO_GO = 20
# A control plane may restart, or elect another leader, while the pods run on.
_FOR_OUTAGE = 300
_READS_OF_A_LOG = 3


@dataclass
class Member:
    """One job of a batch."""

    number: int
    name: str
    job: Job
    delays: Delays
    # As last seen.
    pod: Object | None = None
    # The reading of time.monotonic() from which its deadline counts.
    started: float | None = None
    outcome: Outcome | None = None
    has_shown_life: bool = False
    failed_reads: int = 0
    is_removed: bool = False
    stage: str = ""
    stage_began: float = field(default_factory=time.monotonic)

    @property
    def node(self) -> str | None:
        return self.pod["spec"].get("nodeName", self.job.node) if self.pod else self.job.node

    @property
    def is_waiting(self) -> bool:
        return not (self.started or self.outcome)

    @property
    def is_given_up(self) -> bool:
        return bool(self.outcome and (self.outcome.hold_up or self.outcome.timed_out))

    def hold_up(self, hold_up: HoldUp) -> None:
        self.outcome = self.outcome or Outcome.held_up(hold_up, self.node)


class Batch:
    def __init__(self, connection: Connection, progress: Progress) -> None:
        self.id = unique()[:10]
        self.members: list[Member] = []
        self._connection, self._api, self._progress = connection, connection.api, progress
        self._began = self._last_explained = self._last_answered = time.monotonic()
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
        with tasks.stoppable(partial(remove_jobs_after_exit, self._connection, self.id)):
            try:
                try:
                    yield self
                finally:
                    self.stop()
            except KeyboardInterrupt:
                tasks.interrupt()
                raise
        self._wait_for_pods_to_go()

    def add(self, job: Job, pod: Object, delays: Delays) -> Member:
        tasks.stop_if_interrupted()
        number = len(self.members)
        member = Member(number, job_name(self.id, number), job, delays)
        self.members.append(member)
        try:
            created = self._api.create(self._path("jobs"), job_object(self.id, number, job, pod, delays.longest))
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
            if self._is_stopped:
                for member in self.members:
                    member.outcome = member.outcome or Outcome(_KILLED, "", node=member.node)
                return
            try:
                self._poll()
                self._last_answered = time.monotonic()
            except Unavailable as error:
                self._bear(error)

    def _bear(self, error: Unavailable) -> None:
        """The jobs that have ended keep their outcomes, whatever becomes of the others."""
        if may_pass(error) and time.monotonic() - self._last_answered < _FOR_OUTAGE:
            self._tell_once("outage", f"trying again for up to {_FOR_OUTAGE} s: {error.message}")
            return
        for member in self.members:
            member.hold_up(HoldUp(error.message, error.hint))

    def _tell_once(self, subject: str, text: str) -> None:
        if subject not in self._told:
            self._told.add(subject)
            self._progress.say(text)

    def outcomes(self) -> list[Outcome]:
        self.wait_until(lambda: all(member.outcome for member in self.members))
        return [member.outcome for member in self.members if member.outcome]

    def _poll(self) -> None:
        pods = {pod["metadata"]["labels"].get("job-name"): pod for pod in self._list("pods")}
        for member in self.members:
            try:
                self._follow(member, pods.get(member.name))
            except Unavailable as error:
                # A log comes from the node's kubelet, so this is about that node alone.
                member.failed_reads += 1
                if member.failed_reads >= _READS_OF_A_LOG or not may_pass(error):
                    member.hold_up(HoldUp(f"its output cannot be read. {error.message}", error.hint))
        now = time.monotonic()
        # A namespace's events cannot be listed by label, and may be many.
        is_due = now - self._last_explained > min(1 + (now - self._began) / 10, 15)
        if is_due and any(member.is_waiting for member in self.members):
            self._explain_delays()
            self._last_explained = time.monotonic()
        if not all(member.outcome for member in self.members):
            self._remove_given_up()

    def _remove_given_up(self) -> None:
        """They would take cards and quota from the rest."""
        given_up = [member for member in self.members if member.is_given_up and not member.is_removed]
        if given_up:
            remove_jobs(self._connection, self.id, [member.number for member in given_up])
        for member in given_up:
            member.is_removed = True

    def _follow(self, member: Member, pod: Object | None) -> None:
        if member.outcome:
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
        member.outcome = Outcome(exit_code, self._log(member), timed_out, member.node)

    def _log(self, member: Member) -> str:
        return self._api.read(self.pod_path(member, "log"), container=CONTAINER).decode(errors="replace")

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
        if delay.stage == "quota" and any(other.pod and not other.outcome for other in self.members):
            # It waits for its turn. Its clock starts only when the cluster must have tried again.
            member.stage_began = now + LONGEST_BACKOFF
        if now - member.stage_began >= delay.patience:
            member.hold_up(delay.hold_up)
        elif now - member.stage_began > _WORTH_TELLING:
            self._tell_once(delay.stage, f"waiting for up to {delay.patience:.0f} s: {delay.hold_up.reason}")

    def pod_path(self, member: Member, *rest: str) -> str:
        assert member.pod
        return self._path("pods", member.pod["metadata"]["name"], *rest)

    def put(self, member: Member, path: str, content: bytes) -> None:
        """For short texts: they travel as an argument."""
        command = ["/bin/sh", "-c", 'printf %s "$1" > "$0"', path, content.decode()]
        self._api.execute(self.pod_path(member), CONTAINER, command)

    def stop(self) -> None:
        self._is_stopped = True
        try:
            remove_jobs(self._connection, self.id)
        except Unavailable as error:
            if any(member.pod for member in self.members):
                self._progress.warn(f"The Jobs envbuild-{self.id}-* are left to their deadline. {error.message}")

    def _wait_for_pods_to_go(self) -> None:
        """Their cards are free only then. One that is stuck in a driver may never go."""
        deadline = time.monotonic() + _FOR_PODS_TO_GO
        with suppress(Unavailable):
            while self._list("pods") and time.monotonic() < deadline:
                tasks.pause(0.1 * max(1, len(self.members) / 10))
