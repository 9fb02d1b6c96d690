"""A container that stays up and takes one step at a time, so that two environments can take turns quickly."""

import json
import queue
from concurrent.futures import Future, ThreadPoolExecutor

from envbuild.checks.steps import INBOX, PlanResult, Step, StepResult, run_steps
from envbuild.model.manifest import Manifest
from envbuild.runners.runner import Access, Container, Runner

_SLACK = 60


class Resident:
    """It starts when it is first asked, and again after `close`."""

    def __init__(self, runner: Runner, manifest: Manifest, access: Access, patience: float) -> None:
        self._runner, self._manifest, self._access, self._patience = runner, manifest, access, patience
        self._running: Future[PlanResult] | None = None
        self._container: Container | None = None

    def _start(self) -> None:
        self._results: queue.Queue[StepResult | None] = queue.Queue()
        self._asked = 0

        def heard(container: Container, result: StepResult) -> None:
            self._container = container
            self._results.put(result)

        manifest, pool = self._manifest, ThreadPoolExecutor(1)
        self._running = pool.submit(
            run_steps,
            self._runner,
            manifest.image,
            manifest.inventory.interpreter or "python3",
            [],
            self._access,
            entrypoint="Entrypoint" in manifest.config,
            patience=self._patience,
            on_result=heard,
        )
        self._running.add_done_callback(lambda _: self._results.put(None))
        pool.shutdown(wait=False)
        self._results.get()

    def ask(self, step: Step) -> StepResult:
        if not self._running:
            self._start()
        assert self._running
        if self._container and not self._running.done():
            self._container.put({f"{INBOX}/{self._asked}.json": json.dumps(step).encode()})
            self._asked += 1
            try:
                if result := self._results.get(timeout=step["timeout"] + _SLACK):
                    return result
            except queue.Empty:
                self.close()
                return StepResult(step["name"], timed_out=True)
        ended, self._running, self._container = self._running, None, None
        return StepResult(step["name"], error=ended.result().trouble)

    def close(self) -> None:
        """Returns once the container is gone."""
        running, self._running = self._running, None
        if running:
            # One that is still starting has nothing to kill yet.
            while not self._container and not running.done():
                self._results.get()
            if self._container:
                self._container.kill()
            running.exception()
        self._container = None
