"""Apptainer on this host as a runner."""

import os
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from envbuild import tasks
from envbuild.errors import BadInput
from envbuild.model.proving import RunOptions
from envbuild.runners.apptainer.cache import Sif, SifCache
from envbuild.runners.apptainer.cards import apptainer_device_access
from envbuild.runners.apptainer.job_folders import job_folder, remove_orphaned_folders, write_files
from envbuild.runners.apptainer.log import Log, no_host_tests
from envbuild.runners.apptainer.script import start_of_job, start_of_request
from envbuild.runners.apptainer.sif import apptainer_program
from envbuild.runners.kinds import RunnerContext
from envbuild.runners.launch import RunRequest, ScriptLaunch
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import Access, DeviceAccess, ImageSource, Job, Outcome, Runner

_ADDRESS = "apptainer://"
_POLL_SECONDS = 0.02
# These lines kill the script's process group when its stdin is closed. Only envbuild holds the other end of that
# pipe, so the container ends even if envbuild is killed.
_KILL_AT_END_OF_INPUT = "{ read -r; kill -KILL 0; } <&0 &\nexec </dev/null\n"


class ApptainerContainer:
    def __init__(self, sif: Sif, job: Job, folder: Path) -> None:
        self._sif = sif
        self._job = job
        self._folder = folder
        self._process: subprocess.Popen[bytes] | None = None
        self._was_killed = threading.Event()

    def start(self) -> None:
        script = self._folder / "start.sh"
        start = start_of_job(self._sif, self._job, self._folder / "work")
        script.write_text(_KILL_AT_END_OF_INPUT + start.script())
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                ["bash", str(script)],
                # A killed script cannot remove its scratch folder, so put that inside the folder that we remove.
                env=os.environ | {"TMPDIR": str(self._folder)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def run(self) -> Outcome:
        self.start()
        assert self._process
        log = Log(self._folder / "log", self._job, self)
        while True:
            exit_code = self._process.poll()
            log.read_new_output()
            if self._was_killed.is_set():
                return log.outcome_after_kill(timed_out=False)
            if exit_code is not None:
                return log.outcome_after_exit(exit_code)
            if log.is_overdue:
                self.kill()
                return log.outcome_after_kill(timed_out=True)
            tasks.pause(_POLL_SECONDS)

    def kill(self) -> None:
        self._was_killed.set()
        if self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        if self._process:
            self._process.communicate()

    def put(self, files: Mapping[str, bytes | Path]) -> None:
        write_files(self._folder / "work", files)

    def testinfra_host(self) -> tuple[str, Mapping[str, str]]:
        raise no_host_tests()


class ApptainerRunner:
    endpoint = _ADDRESS
    is_local = True
    plain_runtime = None

    def __init__(self, sifs: SifCache) -> None:
        self._sifs = sifs
        self.name = socket.gethostname()

    def obtain(self, image: ImageSource) -> str:
        return self._sifs.obtain(image)

    def discard(self, name: str, image_id: str) -> bool:
        self._sifs.discard(image_id)
        return True

    def device_access(self, image: str, options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
        return apptainer_device_access(options, device_request)

    @contextmanager
    def created(self, job: Job) -> Iterator[ApptainerContainer]:
        with job_folder(Path(tempfile.gettempdir())) as folder:
            container = ApptainerContainer(self._sifs.get(job.image), job, folder)
            try:
                with tasks.stoppable(container.kill):
                    container.put(job.files)
                    yield container
            finally:
                container.close()

    def launch(self, image: str, access: Access, request: RunRequest) -> ScriptLaunch:
        return ScriptLaunch(start_of_request(self._sifs.get(image), access, request).script())

    def remove_orphans(self) -> None:
        remove_orphaned_folders(Path(tempfile.gettempdir()))


def open_runner(context: RunnerContext) -> Runner:
    if context.address != _ADDRESS:
        hint = f"Write {_ADDRESS} alone, or slurm:// for a cluster's nodes."
        raise BadInput("usage", f"'{context.address}' is not valid: Apptainer always runs on this host.", hint)
    apptainer_program()
    return ApptainerRunner(SifCache(context.home, context.progress))
