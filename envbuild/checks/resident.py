"""A container that stays up and takes one step at a time, so that two environments can take turns quickly."""

import json
import queue
from concurrent.futures import Future
from dataclasses import replace

from envbuild import tasks
from envbuild.checks.steps import Plan, PlanResult, Step, StepResult
from envbuild.errors import Unavailable
from envbuild.runners.runner import INBOX, Container, Runner

# The supervisor ends a step at its deadline. The host waits this much longer for the result to arrive.
_SPARE_SECONDS = 60


class Resident:
    """The container starts at the first `ask`, and again at the first one after `close`."""

    def __init__(self, runner: Runner, plan: Plan, node: str | None) -> None:
        self._runner = runner
        self._plan = plan
        self._node = node
        self._job: Future[PlanResult] | None = None
        self._container: Container | None = None

    def ask(self, step: Step) -> StepResult:
        """Runs the step in the container, and waits for its result."""
        job = self._job or self._start()
        if self._container and not job.done():
            self._container.put({f"{INBOX}/{self._steps_sent}.json": json.dumps(step).encode()})
            self._steps_sent += 1
            try:
                result = self._results.get(timeout=step["timeout"] + _SPARE_SECONDS)
            except queue.Empty:
                self.close()
                return StepResult(step["name"], timed_out=True)
            if result:
                return result
        # The container has ended, or it never started.
        self._job = None
        self._container = None
        return _result_after_end(step, job.result())

    def close(self) -> None:
        """Returns once the container is gone."""
        job = self._job
        self._job = None
        if job:
            # A container that is still starting cannot be killed yet.
            while not self._container and not job.done():
                self._results.get()
            if self._container:
                self._container.kill()
            # This waits for the job's end, and does not raise its error.
            job.exception()
        self._container = None

    def _start(self) -> Future[PlanResult]:
        # None in this queue says that the job has ended.
        self._results: queue.Queue[StepResult | None] = queue.Queue()
        self._steps_sent = 0

        def on_result(container: Container, result: StepResult) -> None:
            self._container = container
            self._results.put(result)

        plan = replace(self._plan, on_result=on_result)
        pool = tasks.thread_pool(1)
        self._job = pool.submit(plan.run, self._runner, self._node)
        self._job.add_done_callback(lambda _: self._results.put(None))
        pool.shutdown(wait=False)
        # The supervisor's first result only says that it has started.
        self._results.get()
        return self._job


def _result_after_end(step: Step, plan: PlanResult) -> StepResult:
    if plan.not_run_reason:
        raise Unavailable(
            "job-not-run", f"The job did not run: {plan.not_run_reason.reason}", plan.not_run_reason.remedy
        )
    if not plan.container_started:
        message = f"The container did not start: {plan.trouble}"
        raise Unavailable("job-not-run", message, "Run `envbuild test` on that environment to see why.")
    return StepResult(step["name"], error=plan.trouble)
