"""A container that stays up and takes one step at a time, so that two environments can take turns quickly."""

import json
import queue
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from envbuild.checks.steps import Plan, PlanResult, Step, StepResult
from envbuild.errors import Unavailable
from envbuild.runners.runner import INBOX, Container, Runner

_SLACK = 60


class Resident:
    """It starts when it is first asked, and again after `close`."""

    def __init__(self, runner: Runner, plan: Plan, node: str | None) -> None:
        self._runner, self._plan, self._node = runner, plan, node
        self._running: Future[PlanResult] | None = None
        self._container: Container | None = None

    def _start(self) -> None:
        self._results: queue.Queue[StepResult | None] = queue.Queue()
        self._asked = 0

        def heard(container: Container, result: StepResult) -> None:
            self._container = container
            self._results.put(result)

        pool = ThreadPoolExecutor(1)
        self._running = pool.submit(replace(self._plan, on_result=heard).run, self._runner, self._node)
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
        if hold_up := ended.result().hold_up:
            raise Unavailable("job-not-run", f"The job did not run: {hold_up.reason}", hold_up.remedy)
        if not ended.result().container_started:
            message = f"The container did not start: {ended.result().trouble}"
            raise Unavailable("job-not-run", message, "`envbuild test` on that environment says more.")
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
