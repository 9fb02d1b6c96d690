"""Kubernetes Jobs that are started together, and watched with one poll for all of them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus

from envbuild import tasks
from envbuild.errors import BadInput, Unavailable
from envbuild.files import unique
from envbuild.progress import Progress
from envbuild.runners.kubernetes.address import Connection
from envbuild.runners.kubernetes.api import ClusterRefusal, is_transient, path_of
from envbuild.runners.kubernetes.batch_job import BatchJob
from envbuild.runners.kubernetes.delays import LONGEST_BACKOFF_SECONDS, WaitPolicy, ended_by_cluster
from envbuild.runners.kubernetes.jobs import BATCH_LABEL, config_map_object, job_name, job_object
from envbuild.runners.kubernetes.objects import Object
from envbuild.runners.kubernetes.pods import CONTAINER, main_container_status
from envbuild.runners.kubernetes.removal import remove_jobs, remove_jobs_in_background
from envbuild.runners.runner import KILLED, Job, NotRunReason, Outcome

# The reasons that a container's state gives when its command could not be started.
_START_FAILURES = ("StartError", "ContainerCannotRun", "RunContainerError", "CreateContainerError")
_INVALID_OBJECT = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
# A shorter delay is not reported.
_QUIET_SECONDS = 5
_POD_DELETION_SECONDS = 20
# How long polls may keep failing. A control plane may restart, or elect another leader, while the pods keep running.
_OUTAGE_SECONDS = 300
_LOG_READ_ATTEMPTS = 3


class Batch:
    def __init__(self, connection: Connection, progress: Progress) -> None:
        self.id = unique()[:10]
        self.members: list[BatchJob] = []
        self._connection = connection
        self._api = connection.api
        self._progress = progress
        self._began_at = time.monotonic()
        self._last_answer_at = self._began_at
        self._last_diagnosis_at = self._began_at
        self._reported_subjects: set[str] = set()
        self._is_stopped = False

    @property
    def labels(self) -> dict[str, str]:
        return {BATCH_LABEL: self.id}

    @contextmanager
    def removed_afterwards(self) -> Iterator["Batch"]:
        with tasks.stoppable(partial(remove_jobs_in_background, self._connection, self.id)):
            try:
                try:
                    yield self
                finally:
                    self.stop()
            except KeyboardInterrupt:
                # Ctrl-C may have cut `stop` short. This starts the removal in the background.
                tasks.interrupt()
                raise
        self._wait_until_pods_are_gone()

    def add(self, job: Job, pod: Object, wait_policy: WaitPolicy) -> BatchJob:
        """Create a Job in the cluster."""
        tasks.stop_if_interrupted()
        number = len(self.members)
        member = BatchJob(number, job_name(self.id, number), job, wait_policy)
        self.members.append(member)
        body = job_object(self.id, number, job, pod, longest_wait=wait_policy.longest_wait)
        try:
            created = self._api.create(self._path("jobs"), body)
            if job.files:
                self._api.create(self._path("configmaps"), config_map_object(created, job.files))
        except ClusterRefusal as refusal:
            if refusal.status in _INVALID_OBJECT:
                hint = "Correct --pod-template, --resource, --runtime or --selector."
                raise BadInput("bad-pod", refusal.message, hint) from None
            member.give_up(NotRunReason(refusal.message, refusal.hint))
        return member

    def outcomes(self) -> list[Outcome]:
        """Wait until every job has an outcome."""
        self.wait_until(self._have_all_ended)
        return [member.outcome for member in self.members if member.outcome]

    def wait_until(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            tasks.pause(self._poll_interval())
            if self._is_stopped:
                self._mark_unfinished_as_killed()
                return
            try:
                self._poll()
                self._last_answer_at = time.monotonic()
            except Unavailable as error:
                self._handle_failed_poll(error)

    def pod_path(self, member: BatchJob, *rest: str) -> str:
        assert member.pod
        return self._path("pods", member.pod["metadata"]["name"], *rest)

    def put(self, member: BatchJob, path: str, content: bytes) -> None:
        """Write a file in a running container. The content must be a short text, because it is sent as an argument."""
        command = ["/bin/sh", "-c", 'printf %s "$1" > "$0"', path, content.decode()]
        self._api.execute(self.pod_path(member), CONTAINER, command)

    def stop(self) -> None:
        self._is_stopped = True
        try:
            remove_jobs(self._connection, self.id)
        except Unavailable as error:
            if any(member.pod for member in self.members):
                message = f"Cannot remove the Jobs envbuild-{self.id}-*, so they are left to their deadline."
                self._progress.warn(f"{message} {error.message}")

    def _path(self, kind: str, *rest: str) -> str:
        return path_of(kind, self._connection.namespace, *rest)

    def _list(self, kind: str) -> list[Object]:
        return self._api.list(self._path(kind), labelSelector=f"{BATCH_LABEL}={self.id}")

    def _have_all_ended(self) -> bool:
        return all(member.outcome for member in self.members)

    def _mark_unfinished_as_killed(self) -> None:
        for member in self.members:
            if not member.outcome:
                member.outcome = Outcome(KILLED, "", node=member.node)

    def _poll_interval(self) -> float:
        """Polls are quick at first. They slow down as the batch gets older, and for a batch of many jobs."""
        age = time.monotonic() - self._began_at
        seconds = min(0.1 + age / 50, 2)
        return seconds * max(1, len(self.members) / 100)

    def _handle_failed_poll(self, error: Unavailable) -> None:
        if is_transient(error) and time.monotonic() - self._last_answer_at < _OUTAGE_SECONDS:
            self._report_once("outage", f"trying again for up to {_OUTAGE_SECONDS} s: {error.message}")
            return
        for member in self.members:
            member.give_up(NotRunReason(error.message, error.hint))

    def _report_once(self, subject: str, text: str) -> None:
        if subject not in self._reported_subjects:
            self._reported_subjects.add(subject)
            self._progress.say(text)

    def _poll(self) -> None:
        pods_by_job = {pod["metadata"]["labels"].get("job-name"): pod for pod in self._list("pods")}
        for member in self.members:
            try:
                self._update(member, pods_by_job.get(member.name))
            except Unavailable as error:
                # A log comes from the node's kubelet, so this error is about that node alone.
                member.failed_log_reads += 1
                if member.failed_log_reads >= _LOG_READ_ATTEMPTS or not is_transient(error):
                    member.give_up(NotRunReason(f"its output cannot be read. {error.message}", error.hint))
        if self._is_diagnosis_due():
            self._diagnose_waiting_jobs()
            self._last_diagnosis_at = time.monotonic()
        if not self._have_all_ended():
            self._remove_given_up()

    def _update(self, member: BatchJob, pod: Object | None) -> None:
        """Bring a job's state up to date with its pod."""
        if member.outcome:
            return
        if not pod:
            if member.pod:
                member.give_up(NotRunReason("the pod was deleted", "Try again."))
            return
        member.pod = pod
        state = main_container_status(pod).get("state", {})
        details = state.get("terminated") or state.get("waiting") or {}
        if not_run_reason := ended_by_cluster(pod):
            member.give_up(not_run_reason)
        elif details.get("reason") in _START_FAILURES:
            member.outcome = Outcome(None, details.get("message", details["reason"]), node=member.node)
        elif "terminated" in state:
            member.outcome = Outcome(details["exitCode"], self._read_log(member), node=member.node)
        elif "running" in state:
            if member.started_at is None:
                member.started_at = time.monotonic()
            if self._is_overdue(member, elapsed=time.monotonic() - member.started_at):
                member.outcome = Outcome(KILLED, self._read_log(member), timed_out=True, node=member.node)

    def _is_overdue(self, member: BatchJob, elapsed: float) -> bool:
        if member.job.sign_of_life and not member.has_shown_sign_of_life:
            text, seconds = member.job.sign_of_life
            if elapsed > seconds:
                member.has_shown_sign_of_life = text in self._read_log(member)
                return not member.has_shown_sign_of_life
        return elapsed > member.job.timeout

    def _read_log(self, member: BatchJob) -> str:
        return self._api.read(self.pod_path(member, "log"), container=CONTAINER).decode(errors="replace")

    def _is_diagnosis_due(self) -> bool:
        """A diagnosis is rarer than a poll. It reads all events of the namespace, which cannot be listed by label."""
        if not any(member.is_waiting for member in self.members):
            return False
        now = time.monotonic()
        interval = min(1 + (now - self._began_at) / 10, 15)
        return now - self._last_diagnosis_at > interval

    def _diagnose_waiting_jobs(self) -> None:
        jobs_by_name = {job["metadata"]["name"]: job for job in self._list("jobs")}
        events_by_object = defaultdict(list)
        for event in self._api.list(self._path("events")):
            events_by_object[event["involvedObject"].get("name")].append(event)
        for member in self.members:
            if not member.is_waiting:
                continue
            events = list(events_by_object[member.name])
            if member.pod:
                events += events_by_object[member.pod["metadata"]["name"]]
            self._diagnose(member, jobs_by_name.get(member.name), events)

    def _diagnose(self, member: BatchJob, job: Object | None, events: list[Object]) -> None:
        """Find out why a job has not started, and give it up if it has waited too long for that."""
        if not job or (job["status"].get("failed") and not member.pod):
            member.give_up(NotRunReason("the Job or its pod was deleted", "Try again."))
            return
        delay = member.wait_policy.diagnose(job, member.pod, events)
        now = time.monotonic()
        if delay.stage != member.stage:
            member.stage = delay.stage
            member.stage_began_at = now
        if delay.stage == "quota" and any(other.pod and not other.outcome for other in self.members):
            # Other jobs of this batch use the quota, so this job only waits for its turn. Its wait is timed from when
            # they have ended and the cluster must have tried again.
            member.stage_began_at = now + LONGEST_BACKOFF_SECONDS
        waited = now - member.stage_began_at
        if waited >= delay.timeout:
            member.give_up(delay.not_run_reason)
        elif waited > _QUIET_SECONDS:
            self._report_once(delay.stage, f"waiting for up to {delay.timeout:.0f} s: {delay.not_run_reason.reason}")

    def _remove_given_up(self) -> None:
        """Remove the jobs that were given up, because they would keep cards and quota from the other jobs."""
        given_up = [member for member in self.members if member.is_given_up and not member.is_removed]
        if given_up:
            remove_jobs(self._connection, self.id, [member.number for member in given_up])
        for member in given_up:
            member.is_removed = True

    def _wait_until_pods_are_gone(self) -> None:
        """A pod's cards are free only when the pod is gone. A pod that is stuck in a driver may never go."""
        deadline = time.monotonic() + _POD_DELETION_SECONDS
        with suppress(Unavailable):
            while self._list("pods") and time.monotonic() < deadline:
                tasks.pause(0.1 * max(1, len(self.members) / 10))
