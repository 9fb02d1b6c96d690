"""The state of one job in a batch."""

import time
from dataclasses import dataclass, field

from envbuild.runners.kubernetes.delays import WaitPolicy
from envbuild.runners.kubernetes.objects import Object
from envbuild.runners.runner import Job, NotRunReason, Outcome


@dataclass
class BatchJob:
    # The job's position in its batch.
    number: int
    # The name of its Kubernetes Job.
    name: str
    job: Job
    wait_policy: WaitPolicy
    # The pod, as the last poll saw it.
    pod: Object | None = None
    # The value of time.monotonic() from which the job's timeout counts.
    started_at: float | None = None
    outcome: Outcome | None = None
    has_shown_sign_of_life: bool = False
    failed_log_reads: int = 0
    is_removed: bool = False
    # The `Delay.stage` that the job is waiting in, and since when.
    stage: str = ""
    stage_began_at: float = field(default_factory=time.monotonic)

    @property
    def node(self) -> str | None:
        if self.pod and "nodeName" in self.pod["spec"]:
            return str(self.pod["spec"]["nodeName"])
        return self.job.node

    @property
    def is_waiting(self) -> bool:
        return self.started_at is None and self.outcome is None

    @property
    def is_given_up(self) -> bool:
        """True if envbuild has stopped waiting for the job, although its pod may still exist."""
        if not self.outcome:
            return False
        return self.outcome.timed_out or self.outcome.not_run_reason is not None

    def give_up(self, not_run_reason: NotRunReason) -> None:
        """A job that already has an outcome keeps it."""
        if not self.outcome:
            self.outcome = Outcome.not_run(not_run_reason, self.node)
