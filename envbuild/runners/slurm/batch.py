"""Slurm jobs that are submitted together. One thread watches them all, with one squeue call for each poll."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envbuild import files, tasks
from envbuild.engine.owner import OWNER_LABEL, owner_label
from envbuild.errors import Unavailable
from envbuild.progress import Progress
from envbuild.runners.apptainer.cache import SifCache
from envbuild.runners.apptainer.job_folders import write_files
from envbuild.runners.apptainer.log import no_host_tests
from envbuild.runners.apptainer.script import start_of_job
from envbuild.runners.runner import Job, NotRunReason, Outcome
from envbuild.runners.slurm import not_run_reasons, programs
from envbuild.runners.slurm.placement import Placement
from envbuild.runners.slurm.request import site_options
from envbuild.runners.slurm.scripts import write_job
from envbuild.runners.slurm.submission import NO_REASON, QueueEntry, Submission

# A job's comment is this prefix, followed by the process that submitted the job.
OWNER_COMMENT = f"{OWNER_LABEL}="
_READ_INTERVAL_SECONDS = 0.05
# Each poll is work for a controller that all users share, so polls get rarer as a job goes on.
_MIN_POLL_SECONDS = 0.25
_MAX_POLL_SECONDS = 10.0
# How long squeue may keep failing. A controller may restart, or hand over to its backup.
_OUTAGE_SECONDS = 120
# How long Slurm may take to look at a new job at all.
_SCHEDULING_SECONDS = 60
# How long it usually takes.
_FIRST_LOOK_SECONDS = 10
# A shorter wait in the queue is not reported.
_QUIET_SECONDS = 5


@dataclass(frozen=True)
class BatchContext:
    """What all batches of one runner share."""

    sifs: SifCache
    # Each call asks sinfo again.
    read_placement: Callable[[], Placement]
    # How many seconds a job may be queued.
    max_wait: float
    progress: Progress


class Batch:
    """A batch of one job is also that job's `Container`."""

    def __init__(self, context: BatchContext, folder: Path, jobs: Sequence[Job], node_count: int = 1) -> None:
        self._context = context
        self._folder = folder
        # The name is known before sbatch answers, so an interrupt at any moment can still cancel the jobs.
        self._name = f"envbuild-{files.unique()}"
        self._submissions = [Submission(job, node_count, folder / str(index), self) for index, job in enumerate(jobs)]
        # Each set of job files, with the folder that it was written to.
        self._work_folders: list[tuple[Mapping[str, bytes | Path], Path]] = []
        self._kill_requested = threading.Event()
        self._reported_reasons: set[str] = set()
        self._last_answer_at = time.monotonic()
        # Polls are quick again after a cancellation, because the job is about to end.
        self._backoff_since = time.monotonic()

    def start(self) -> None:
        placement = self._context.read_placement()
        for submission in self._submissions:
            job = submission.job
            submission.not_run_reason = placement.not_run_reason(job.access, job.node, submission.node_count)
            if not submission.not_run_reason:
                self._submit(submission, placement)

    def run(self) -> Outcome:
        return self.run_all()[0]

    def run_all(self) -> list[Outcome]:
        """Run the jobs, and return their outcomes in the order of the jobs and then of the ranks."""
        self.start()
        while unfinished := self._unfinished():
            self._wait_for_next_poll(unfinished)
            self._poll(unfinished)
        outcomes = []
        for submission in self._submissions:
            outcomes += submission.outcomes()
        return outcomes

    def kill(self) -> None:
        """Ask the polling thread to cancel the jobs. Any thread may call this."""
        self._kill_requested.set()

    def put(self, files: Mapping[str, bytes | Path]) -> None:
        write_files(self._work_folder(self._submissions[0].job), files)

    def testinfra_host(self) -> tuple[str, Mapping[str, str]]:
        raise no_host_tests()

    def cancel_all(self) -> None:
        programs.cancel(f"--name={self._name}")

    def _unfinished(self) -> list[Submission]:
        return [submission for submission in self._submissions if not submission.is_over]

    def _work_folder(self, job: Job) -> Path:
        """The folder with the job's files.

        Jobs with the same files share a folder, because a shared file system is slow to write many small files.
        """
        for contents, folder in self._work_folders:
            if contents == job.files:
                return folder
        folder = self._folder / f"work-{len(self._work_folders)}"
        write_files(folder, job.files)
        self._work_folders.append((job.files, folder))
        return folder

    def _submit(self, submission: Submission, placement: Placement) -> None:
        job = submission.job
        start = start_of_job(self._context.sifs.get(job.image), job, self._work_folder(job))
        if submission.node_count > 1:
            start = replace(start, has_network=True)
        script = write_job(submission.folder, start, submission.node_count)
        result = programs.run(["sbatch", *self._sbatch_options(submission, placement), str(script)])
        if result.ok and result.stdout.strip():
            # A site's filter may print lines of its own first, and a cluster's name may follow the id.
            submission.id = result.stdout.split()[-1].partition(";")[0]
            submission.queued_at = time.monotonic()
        else:
            submission.not_run_reason = not_run_reasons.from_sbatch_error(result.stderr, job.access)

    def _sbatch_options(self, submission: Submission, placement: Placement) -> list[str]:
        job = submission.job
        # If an option is given twice, the later one wins. So a site can change the time, but nothing after it.
        options = [f"--time={placement.time_limit(job)}", *site_options()]
        options += placement.options(job.access, job.node, submission.node_count)
        options += [f"--job-name={self._name}", f"--comment={OWNER_COMMENT}{owner_label()[OWNER_LABEL]}"]
        options += ["--parsable", "--no-requeue", "--export=ALL", "--output=/dev/null", "--error=/dev/null"]
        return options

    def _wait_for_next_poll(self, unfinished: Sequence[Submission]) -> None:
        """While waiting, keep reading the output of the jobs that have an `on_output`."""
        now = time.monotonic()
        interval = min(_MIN_POLL_SECONDS + (now - self._backoff_since) / 20, _MAX_POLL_SECONDS)
        while time.monotonic() < now + interval and not self._kill_requested.is_set():
            tasks.pause(_READ_INTERVAL_SECONDS)
            for submission in unfinished:
                if submission.job.on_output:
                    submission.read_new_output()

    def _poll(self, unfinished: Sequence[Submission]) -> None:
        if self._kill_requested.is_set():
            self._kill_requested.clear()
            self._cancel(unfinished)
        entries = self._read_queue()
        if entries is None:
            return
        queued = []
        running = []
        for submission in unfinished:
            submission.update_from_queue(entries)
            if submission.is_queued:
                queued.append(submission)
            elif not submission.is_over:
                running.append(submission)
        self._check_queued(queued)
        for submission in running:
            submission.update_from_nodes()
        self._cancel([submission for submission in (*queued, *running) if submission.should_be_cancelled])

    def _read_queue(self) -> dict[str, QueueEntry] | None:
        """This batch's lines in squeue, by job id. During a short outage, return None."""
        try:
            rows = programs.list_own_jobs(["%i", "%T", "%N", "%r"], "--states=all", f"--name={self._name}")
        except Unavailable:
            if time.monotonic() - self._last_answer_at > _OUTAGE_SECONDS:
                raise
            return None
        self._last_answer_at = time.monotonic()
        return {job_id: QueueEntry(state, nodes, reason) for job_id, state, nodes, reason in rows}

    def _check_queued(self, queued: Sequence[Submission]) -> None:
        """Set `not_run_reason` on each queued job that is not worth waiting for."""
        placement = None
        if any(not_run_reasons.may_mean_nodes_are_down(submission.entry.reason) for submission in queued):
            placement = self._context.read_placement()
        for submission in queued:
            submission.not_run_reason = self._reason_to_give_up(submission, placement)
            if not submission.not_run_reason:
                self._report_wait(submission)

    def _reason_to_give_up(self, submission: Submission, placement: Placement | None) -> NotRunReason | None:
        job = submission.job
        reason = submission.entry.reason
        waited = time.monotonic() - submission.queued_at
        if reason == "PartitionConfig" and waited < _FIRST_LOOK_SECONDS:
            # Slurm gives this vague reason until its scheduler has looked at the job, and then names the limit.
            return None
        if not_run_reason := not_run_reasons.from_pending_reason(reason):
            return not_run_reason
        if placement:
            not_run_reason = placement.not_run_reason(job.access, job.node, submission.node_count)
            if not_run_reason:
                return not_run_reason
        max_wait = self._context.max_wait
        if reason == NO_REASON:
            # Slurm has not looked at the job yet, or is starting its node. Even --wait 0 must allow for that.
            waited -= _SCHEDULING_SECONDS
            reason = "no reason given"
        if waited > max_wait:
            return not_run_reasons.from_long_wait(reason, max_wait)
        return None

    def _report_wait(self, submission: Submission) -> None:
        """Tell the user why a job is queued, once for each reason."""
        reason = submission.entry.reason
        if reason == NO_REASON or reason in self._reported_reasons:
            return
        if time.monotonic() - submission.queued_at > _QUIET_SECONDS:
            self._reported_reasons.add(reason)
            message = f"job {submission.id} is queued ({reason}), for up to {self._context.max_wait:g} s"
            self._context.progress.say(message)

    def _cancel(self, submissions: Sequence[Submission]) -> None:
        if not submissions:
            return
        programs.cancel(*(str(submission.id) for submission in submissions))
        for submission in submissions:
            submission.mark_cancelled()
        self._backoff_since = time.monotonic()
