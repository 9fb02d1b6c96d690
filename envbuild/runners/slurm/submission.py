"""The state of one Slurm job, from sbatch to its outcome."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from envbuild.runners.apptainer.log import SHARING_REMEDY, Log
from envbuild.runners.runner import Container, Job, NotRunReason, Outcome
from envbuild.runners.slurm import not_run_reasons

# How long to wait for a job that is ending. An epilog may be slow, but a process that is stuck in a driver keeps its
# job COMPLETING for minutes.
_ENDING_SECONDS = 45
# What squeue shows as the reason, until Slurm has looked at a job.
NO_REASON = "None"


@dataclass(frozen=True)
class QueueEntry:
    """A job's line in squeue."""

    state: str
    nodes: str = ""
    reason: str = ""


# Slurm stops listing a job some minutes after its end.
_UNLISTED = QueueEntry("COMPLETED")


class Submission:
    def __init__(self, job: Job, node_count: int, folder: Path, container: Container) -> None:
        self.job = job
        self.node_count = node_count
        # Each node writes RANK.node, RANK.log and RANK.exit here.
        self.folder = folder
        self._container = container
        # Slurm's id for the job. It stays None if the job could not be submitted.
        self.id: str | None = None
        self.entry = QueueEntry("PENDING", reason=NO_REASON)
        self.queued_at = time.monotonic()
        self.was_cancelled = False
        self.timed_out = False
        self.not_run_reason: NotRunReason | None = None
        self._ending_since: float | None = None
        # The logs of the nodes that have begun, by rank.
        self._logs: dict[int, Log] = {}

    @property
    def is_queued(self) -> bool:
        return self.entry.state in ("PENDING", "CONFIGURING") and not self.was_cancelled

    @property
    def is_over(self) -> bool:
        if not self.id or self.entry.state in not_run_reasons.FINAL_STATES:
            return True
        return self._ending_since is not None and time.monotonic() - self._ending_since > _ENDING_SECONDS

    @property
    def should_be_cancelled(self) -> bool:
        if self.was_cancelled:
            return False
        return self.timed_out or self.not_run_reason is not None

    def update_from_queue(self, entries: Mapping[str, QueueEntry]) -> None:
        self.entry = entries.get(self.id or "", _UNLISTED)
        if self.entry.state == "COMPLETING":
            self._mark_ending()

    def update_from_nodes(self) -> None:
        """Read what the nodes have written, and set `not_run_reason` and `timed_out` from it."""
        self.read_new_output()
        if self.was_cancelled:
            return
        exited_ranks = [rank for rank in self._logs if self._read_node_file(rank, "exit")]
        if self.node_count > 1:
            # If one node cannot start, the other nodes would wait for it for ever.
            self.not_run_reason = self._first_hold_up(exited_ranks)
        if any(log.is_overdue for rank, log in self._logs.items() if rank not in exited_ranks):
            self.timed_out = True

    def _first_hold_up(self, exited_ranks: list[int]) -> NotRunReason | None:
        # A node may have written its last lines between the last read and its exit.
        self.read_new_output()
        for rank in exited_ranks:
            if not_run_reason := self._outcome(rank).not_run_reason:
                return not_run_reason
        return None

    def mark_cancelled(self) -> None:
        self.was_cancelled = True
        self._mark_ending()

    def _mark_ending(self) -> None:
        if self._ending_since is None:
            self._ending_since = time.monotonic()

    def read_new_output(self) -> None:
        # Listing the folder also makes NFS look again for files that were not there before.
        names = os.listdir(self.folder)
        for rank in range(self.node_count):
            if rank not in self._logs and f"{rank}.node" in names:
                self._logs[rank] = Log(self.folder / f"{rank}.log", self.job, self._container)
        for log in self._logs.values():
            log.read_new_output()

    def outcomes(self) -> list[Outcome]:
        """One outcome for each rank. If one node was held up, every outcome reports that."""
        if self.not_run_reason:
            return [Outcome.not_run(self.not_run_reason, self.job.node)] * self.node_count
        self.read_new_output()
        outcomes = [self._outcome(rank) for rank in range(self.node_count)]
        not_run = [outcome for outcome in outcomes if outcome.not_run_reason]
        if not not_run:
            return outcomes
        # Prefer a node that began and said why it could not go on. That explains why the others wrote nothing.
        from_known_nodes = [outcome for outcome in not_run if outcome.node is not None]
        cause = from_known_nodes[0] if from_known_nodes else not_run[0]
        return [cause] * self.node_count

    def _outcome(self, rank: int) -> Outcome:
        log = self._logs.get(rank)
        node = self._node_name(rank)
        if self.was_cancelled and log:
            return log.outcome_after_kill(timed_out=self.timed_out, node=node)
        if not_run_reason := not_run_reasons.from_job_state(self.entry.state):
            return Outcome.not_run(not_run_reason, node)
        if not log:
            jobs_folder = self.folder.parents[1]
            reason = f"the job ended on {self.entry.nodes or 'its node'} without writing to {jobs_folder}"
            return Outcome.not_run(NotRunReason(reason, SHARING_REMEDY), node)
        exit_code = self._read_node_file(rank, "exit")
        if exit_code is None:
            return log.outcome_after_kill(timed_out=False, node=node)
        return log.outcome_after_exit(int(exit_code), node)

    def _node_name(self, rank: int) -> str | None:
        name = self._read_node_file(rank, "node")
        if name or self.node_count > 1:
            return name
        # A job on one node can only have run where it was sent, or where squeue showed it.
        return self.job.node or self.entry.nodes or None

    def _read_node_file(self, rank: int, suffix: str) -> str | None:
        path = self.folder / f"{rank}.{suffix}"
        return path.read_text().strip() if path.exists() else None
