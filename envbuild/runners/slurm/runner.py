"""Slurm as a cluster: checks are batch jobs, and `envbuild run` is srun."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from envbuild import tasks
from envbuild.engine.owner import is_orphan
from envbuild.errors import Unavailable
from envbuild.model.proving import RunOptions
from envbuild.runners.apptainer.cache import SifCache, shared_folder
from envbuild.runners.apptainer.job_folders import job_folder, remove_orphaned_folders
from envbuild.runners.apptainer.script import start_of_request
from envbuild.runners.kinds import RunnerContext
from envbuild.runners.launch import CommandLine, RunRequest
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import Access, Cluster, DeviceAccess, ImageSource, Job, Outcome
from envbuild.runners.slurm import programs
from envbuild.runners.slurm.batch import OWNER_COMMENT, Batch, BatchContext
from envbuild.runners.slurm.placement import Placement
from envbuild.runners.slurm.request import Selector, ask_for_cards, parse_partition, site_options
from envbuild.runners.slurm.scripts import start_script

_DEFAULT_WAIT_SECONDS = 3600.0
# srun does not read sbatch's variables, so each is passed to srun as an option.
_SRUN_OPTIONS = {
    "SBATCH_ACCOUNT": "--account",
    "SBATCH_QOS": "--qos",
    "SBATCH_RESERVATION": "--reservation",
    "SBATCH_TIMELIMIT": "--time",
    "SBATCH_CONSTRAINT": "--constraint",
    "SBATCH_MEM_PER_NODE": "--mem",
}


class SlurmRunner:
    is_local = False
    plain_runtime = None

    def __init__(self, context: RunnerContext) -> None:
        self._site = context.site
        self._partition = parse_partition(context.address or "")
        self._selector = Selector.of(context.site)
        self.name = self.endpoint = f"slurm://{self._partition or ''}"
        self._jobs_folder = shared_folder(context.home) / "jobs"
        self._sifs = SifCache(context.home, context.progress)
        self._max_wait = _DEFAULT_WAIT_SECONDS if context.site.wait is None else context.site.wait
        self._batch_context = BatchContext(self._sifs, self._read_placement, self._max_wait, context.progress)

    def _read_placement(self) -> Placement:
        return Placement.from_sinfo(self._partition, self._selector)

    def obtain(self, image: ImageSource) -> str:
        return self._sifs.obtain(image)

    def discard(self, name: str, image_id: str) -> bool:
        self._sifs.discard(image_id)
        return True

    def device_access(self, image: str, options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
        return ask_for_cards(options, device_request, self._site)

    def nodes(self, access: Access) -> list[str]:
        nodes = self._read_placement().nodes
        if self._site.selector:
            condition = "matches --selector"
        else:
            nodes = [node for node in nodes if node.has_cards(access)]
            condition = f"has the gres {access.resource}" if access.resource else "is listed"
        if not nodes:
            where = f"the partition {self._partition}" if self._partition else "the default partition"
            hint = "`sinfo -N -o '%N %P %G %f'` shows each node's partition, gres and features."
            raise Unavailable("no-nodes", f"No node of {where} {condition}.", hint)
        return [node.name for node in nodes]

    def created(self, job: Job) -> AbstractContextManager[Batch]:
        return self._batch([job])

    def run_all(self, jobs: Sequence[Job]) -> list[Outcome]:
        if not jobs:
            return []
        with self._batch(jobs) as batch:
            return batch.run_all()

    def run_together(self, job: Job, count: int) -> list[Outcome]:
        with self._batch([job], count) as batch:
            return batch.run_all()

    @contextmanager
    def _batch(self, jobs: Sequence[Job], node_count: int = 1) -> Iterator[Batch]:
        with job_folder(self._jobs_folder) as folder:
            batch = Batch(self._batch_context, folder, jobs, node_count)
            try:
                with tasks.stoppable(batch.cancel_all):
                    yield batch
            finally:
                batch.cancel_all()

    def launch(self, image: str, access: Access, request: RunRequest) -> CommandLine:
        script = start_script(start_of_request(self._sifs.get(image), access, request))
        placement = self._read_placement()
        if not_run_reason := placement.not_run_reason(access):
            raise Unavailable("job-not-run", f"The job cannot start: {not_run_reason.reason}.", not_run_reason.remedy)
        # If the job does not start, srun exits with the code that envbuild uses for an unavailable service.
        exit_codes = [f"{name}={Unavailable.exit_code}" for name in ("SLURM_EXIT_ERROR", "SLURM_EXIT_IMMEDIATE")]
        wait_seconds = max(1, math.ceil(self._max_wait))
        options = [*_options_from_sbatch_variables(), *site_options(), *placement.options(access)]
        options += ["--job-name=envbuild-run", "--export=ALL", f"--immediate={wait_seconds}"]
        # Without one of these options, the first Ctrl-C only prints the job's state.
        options.append("--pty" if request.has_terminal else "--disable-status")
        return CommandLine(["env", *exit_codes, "srun", *options, "bash", "-c", script])

    def remove_orphans(self) -> None:
        orphans = []
        for job_id, comment in programs.list_own_jobs(["%i", "%k"]):
            if comment.startswith(OWNER_COMMENT) and is_orphan(comment.removeprefix(OWNER_COMMENT)):
                orphans.append(job_id)
        if orphans:
            programs.cancel(*orphans)
        remove_orphaned_folders(self._jobs_folder)


def _options_from_sbatch_variables() -> list[str]:
    options = []
    for variable, option in _SRUN_OPTIONS.items():
        if value := os.environ.get(variable):
            options.append(f"{option}={value}")
    return options


def open_runner(context: RunnerContext) -> Cluster:
    runner = SlurmRunner(context)
    programs.require_slurm()
    return runner
