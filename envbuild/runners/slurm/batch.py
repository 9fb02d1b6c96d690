"""Jobs that are submitted together. One thread and one squeue call watch them all, however many they are."""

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
from envbuild.runners.runner import HoldUp, Job, Outcome
from envbuild.runners.slurm import hold_ups, programs
from envbuild.runners.slurm.placement import Placement
from envbuild.runners.slurm.request import site_options
from envbuild.runners.slurm.scripts import write_job
from envbuild.runners.slurm.submission import Listing, Submission

# A job's comment is this, and then the process that submitted it.
OWNER_COMMENT = f"{OWNER_LABEL}="
_READ_SECONDS = 0.05
# Each poll is work for a controller that all users share, so polls get rarer as a job goes on.
_QUICKEST_POLL, _SLOWEST_POLL = 0.25, 10.0
# A controller may restart, or hand over to its backup.
_OUTAGE_SECONDS = 120
# How long Slurm may take to look at a new job at all.
_SCHEDULING_SECONDS = 60
_QUIET_SECONDS = 5


@dataclass(frozen=True)
class Queue:
    """What all batches of one runner have in common."""

    sifs: SifCache
    look: Callable[[], Placement]
    # How many seconds a job may be queued.
    wait: float
    progress: Progress


class Batch:
    """With one job, it is also that job's `Container`."""

    def __init__(self, queue: Queue, folder: Path, jobs: Sequence[Job], count: int = 1) -> None:
        self._queue, self._folder = queue, folder
        # The name is known before sbatch answers, so an interrupt at any moment can still cancel the jobs.
        self._name = f"envbuild-{files.unique()}"
        self._submissions = [Submission(job, count, folder / str(index), self) for index, job in enumerate(jobs)]
        self._work_folders: list[tuple[Mapping[str, bytes | Path], Path]] = []
        self._kill_wanted = threading.Event()
        self._told_reasons: set[str] = set()
        self._answered_at = self._eventful_at = time.monotonic()

    def start(self) -> None:
        placement = self._queue.look()
        for submission in self._submissions:
            submission.hold_up = placement.hold_up(submission.job.access, submission.job.node, submission.count)
            if not submission.hold_up:
                self._submit(submission, placement)

    def run(self) -> Outcome:
        return self.run_all()[0]

    def run_all(self) -> list[Outcome]:
        """By job, and then by rank."""
        self.start()
        while unfinished := [submission for submission in self._submissions if not submission.is_over]:
            self._pause(unfinished)
            self._poll(unfinished)
        return [outcome for submission in self._submissions for outcome in submission.outcomes()]

    def kill(self) -> None:
        self._kill_wanted.set()

    def put(self, files: Mapping[str, bytes | Path]) -> None:
        write_files(self._work_folder(self._submissions[0].job), files)

    def testinfra_host(self) -> tuple[str, Mapping[str, str]]:
        raise no_host_tests()

    def cancel(self) -> None:
        programs.cancel(f"--name={self._name}")

    def _work_folder(self, job: Job) -> Path:
        """Jobs with the same files share one, since a shared file system is slow to write many small files."""
        for contents, folder in self._work_folders:
            if contents == job.files:
                return folder
        folder = self._folder / f"work-{len(self._work_folders)}"
        write_files(folder, job.files)
        self._work_folders.append((job.files, folder))
        return folder

    def _submit(self, submission: Submission, placement: Placement) -> None:
        job, count = submission.job, submission.count
        start = start_of_job(self._queue.sifs.named(job.image), job, self._work_folder(job))
        if count > 1:
            start = replace(start, has_network=True)
        script = write_job(submission.folder, start, count)
        # Of two equal options, the later wins. A site may set the time, and nothing that envbuild relies on.
        command = ["sbatch", f"--time={placement.time_limit(job)}", *site_options()]
        command += placement.options(job.access, job.node, count)
        command += [f"--job-name={self._name}", f"--comment={OWNER_COMMENT}{owner_label()[OWNER_LABEL]}"]
        command += ["--parsable", "--no-requeue", "--export=ALL", "--output=/dev/null", "--error=/dev/null"]
        answer = programs.call([*command, str(script)])
        if answer.ok and answer.output.strip():
            # A site's filter may print lines of its own first, and a cluster's name may follow the id.
            submission.id = answer.output.split()[-1].partition(";")[0]
            submission.queued_at = time.monotonic()
        else:
            submission.hold_up = hold_ups.refused(answer.complaint, job.access)

    def _pause(self, unfinished: Sequence[Submission]) -> None:
        """Until the next poll. Meanwhile, output goes to those who listen for it."""
        now = time.monotonic()
        until = now + min(_QUICKEST_POLL + (now - self._eventful_at) / 20, _SLOWEST_POLL)
        while time.monotonic() < until and not self._kill_wanted.is_set():
            tasks.pause(_READ_SECONDS)
            for submission in unfinished:
                if submission.job.on_output:
                    submission.read_on()

    def _poll(self, unfinished: Sequence[Submission]) -> None:
        if self._kill_wanted.is_set():
            self._kill_wanted.clear()
            self._cancel(unfinished)
        listings = self._listings()
        if listings is None:
            return
        for submission in unfinished:
            submission.note(listings)
        queued = [submission for submission in unfinished if submission.is_queued]
        running = [submission for submission in unfinished if not submission.is_queued and not submission.is_over]
        self._cancel([*self._held_up(queued), *self._stuck(running)])

    def _listings(self) -> dict[str, Listing] | None:
        """None during a short outage."""
        try:
            rows = programs.own_jobs(["%i", "%T", "%N", "%r"], "--states=all", f"--name={self._name}")
        except Unavailable:
            if time.monotonic() - self._answered_at > _OUTAGE_SECONDS:
                raise
            return None
        self._answered_at = time.monotonic()
        return {job_id: Listing(*details) for job_id, *details in rows}

    def _held_up(self, queued: Sequence[Submission]) -> list[Submission]:
        placement = None
        if any(hold_ups.may_be_about_nodes(submission.listing.reason) for submission in queued):
            placement = self._queue.look()
        for submission in queued:
            submission.hold_up = self._hold_up(submission, placement)
        return [submission for submission in queued if submission.hold_up]

    def _hold_up(self, submission: Submission, placement: Placement | None) -> HoldUp | None:
        job, reason = submission.job, submission.listing.reason
        if hold_up := hold_ups.lasting(reason):
            return hold_up
        if placement and (hold_up := placement.hold_up(job.access, job.node, submission.count)):
            return hold_up
        waited, wait = time.monotonic() - submission.queued_at, self._queue.wait
        if reason == "None":
            # Slurm has not looked at the job yet, or is starting its node.
            return hold_ups.waited_too_long("no reason given", wait) if waited > wait + _SCHEDULING_SECONDS else None
        if waited > wait:
            return hold_ups.waited_too_long(reason, wait)
        if waited > _QUIET_SECONDS and reason not in self._told_reasons:
            self._told_reasons.add(reason)
            self._queue.progress.say(f"job {submission.id} is queued ({reason}), for up to {wait:g} s")
        return None

    def _stuck(self, running: Sequence[Submission]) -> list[Submission]:
        stuck = []
        for submission in running:
            submission.read_on()
            submission.note_refusal()
            if submission.is_overdue:
                submission.timed_out = True
            if not submission.was_cancelled and (submission.timed_out or submission.hold_up):
                stuck.append(submission)
        return stuck

    def _cancel(self, submissions: Sequence[Submission]) -> None:
        if not submissions:
            return
        programs.cancel(*(str(submission.id) for submission in submissions))
        for submission in submissions:
            submission.note_cancelled()
        self._eventful_at = time.monotonic()
