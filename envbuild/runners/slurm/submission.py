"""One job in Slurm's queue, from sbatch to its outcome."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from envbuild.runners.apptainer.log import SHARING_REMEDY, Log
from envbuild.runners.runner import Container, HoldUp, Job, Outcome
from envbuild.runners.slurm import hold_ups

# An epilog may be slow, and a process that is stuck in a driver keeps its job COMPLETING for minutes.
_ENDING_SECONDS = 45


@dataclass(frozen=True)
class Listing:
    """A job's line in squeue."""

    state: str
    nodes: str = ""
    reason: str = ""


# Slurm forgets a job some minutes after its end.
FORGOTTEN = Listing("COMPLETED")


class Submission:
    def __init__(self, job: Job, count: int, folder: Path, container: Container) -> None:
        self.job, self.count, self.folder = job, count, folder
        self._container = container
        self.id: str | None = None
        self.listing = Listing("PENDING", reason="None")
        self.queued_at = time.monotonic()
        self.was_cancelled = False
        self.timed_out = False
        self.hold_up: HoldUp | None = None
        self._ending_since: float | None = None
        # By rank, of the nodes that have begun.
        self._logs: dict[int, Log] = {}

    @property
    def is_queued(self) -> bool:
        return self.listing.state in ("PENDING", "CONFIGURING") and not self.was_cancelled

    @property
    def is_over(self) -> bool:
        if not self.id or self.listing.state in hold_ups.FINAL_STATES:
            return True
        return self._ending_since is not None and time.monotonic() - self._ending_since > _ENDING_SECONDS

    @property
    def is_overdue(self) -> bool:
        running = [log for rank, log in self._logs.items() if not (self.folder / f"{rank}.exit").exists()]
        return not self.was_cancelled and any(log.is_overdue for log in running)

    def note_refusal(self) -> None:
        """One node that cannot start holds up the others, which would wait for it in vain."""
        ended = [rank for rank in self._logs if self._left(rank, "exit")]
        if self.count > 1 and not self.was_cancelled:
            self.read_on()
            self.hold_up = next(filter(None, (self._outcome(rank).hold_up for rank in ended)), None)

    def note(self, listings: Mapping[str, Listing]) -> None:
        self.listing = listings.get(self.id or "", FORGOTTEN)
        if self.listing.state == "COMPLETING":
            self._ending_since = self._ending_since or time.monotonic()

    def note_cancelled(self) -> None:
        self.was_cancelled = True
        self._ending_since = self._ending_since or time.monotonic()

    def read_on(self) -> None:
        # Listing the folder also makes NFS look again for files that were not there before.
        names = os.listdir(self.folder)
        for rank in range(self.count):
            if rank not in self._logs and f"{rank}.node" in names:
                self._logs[rank] = Log(self.folder / f"{rank}.log", self.job, self._container)
        for log in self._logs.values():
            log.read_on()

    def outcomes(self) -> list[Outcome]:
        """By rank."""
        if self.hold_up:
            return [Outcome.held_up(self.hold_up, self.job.node)] * self.count
        self.read_on()
        outcomes = [self._outcome(rank) for rank in range(self.count)]
        held_up = [outcome for outcome in outcomes if outcome.hold_up]
        # A node that has said why it could not start explains the silence of the others.
        held_up.sort(key=lambda outcome: outcome.node is None)
        return held_up[:1] * self.count or outcomes

    def _outcome(self, rank: int) -> Outcome:
        log, node, exit_code = self._logs.get(rank), self._node(rank), self._left(rank, "exit")
        if self.was_cancelled and log:
            return log.killed(timed_out=self.timed_out, node=node)
        if hold_up := hold_ups.taken_away(self.listing.state):
            return Outcome.held_up(hold_up, node)
        if not log:
            reason = f"the job ended on {self.listing.nodes or 'its node'} without writing to {self.folder.parents[1]}"
            return Outcome.held_up(HoldUp(reason, SHARING_REMEDY), node)
        if exit_code is None:
            return log.killed(timed_out=False, node=node)
        return log.ended(int(exit_code), node)

    def _node(self, rank: int) -> str | None:
        if self.count > 1:
            return self._left(rank, "node")
        return self._left(rank, "node") or self.job.node or self.listing.nodes or None

    def _left(self, rank: int, kind: str) -> str | None:
        path = self.folder / f"{rank}.{kind}"
        return path.read_text().strip() if path.exists() else None
