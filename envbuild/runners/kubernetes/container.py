"""A batch of one job as a `Container`, whose output can be followed while it runs."""

import os
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

from envbuild import tasks
from envbuild.errors import Interrupted, Unavailable
from envbuild.model.proxies import quote_proxy_variables
from envbuild.runners.kubernetes.address import Connection
from envbuild.runners.kubernetes.batch import Batch
from envbuild.runners.kubernetes.batch_job import BatchJob
from envbuild.runners.kubernetes.jobs import content_of
from envbuild.runners.kubernetes.pods import CONTAINER
from envbuild.runners.runner import Outcome

# How long the last lines may take to arrive after the container has ended.
_LAST_LINES_SECONDS = 30
_RECONNECT_SECONDS = 0.2
_KUBECTL_SECONDS = 60


class PodContainer:
    def __init__(self, connection: Connection, batch: Batch, member: BatchJob) -> None:
        self._connection = connection
        self._batch = batch
        self._member = member
        # What `on_output` has raised, in the thread that follows the log.
        self._output_error: BaseException | None = None

    def start(self) -> None:
        if failure := self._wait_for_start():
            raise Unavailable("job-not-run", f"The job did not start: {failure.output}", remedy_for(failure))

    def run(self) -> Outcome:
        if failure := self._wait_for_start():
            return failure
        if not self._member.job.on_output:
            return self._batch.outcomes()[0]
        follower = threading.Thread(target=tasks.in_this_command(self._forward_output), daemon=True)
        follower.start()
        outcome = self._batch.outcomes()[0]
        # The log of a job that was given up does not end, because its container may still be running.
        if not self._member.is_given_up:
            follower.join(_LAST_LINES_SECONDS)
        if self._output_error:
            raise self._output_error
        return outcome

    def _wait_for_start(self) -> Outcome | None:
        """Return None when the container has started, or the job's outcome if it never will."""
        self._batch.wait_until(lambda: not self._member.is_waiting)
        outcome = self._member.outcome
        if outcome and outcome.exit_code is None:
            return outcome
        return None

    def _forward_output(self) -> None:
        assert self._member.job.on_output
        try:
            for line in self._log_lines():
                self._member.job.on_output(self, line)
        except Interrupted:
            # The thread in `run` sees the same interrupt.
            pass
        except BaseException as error:
            self._output_error = error
            self.kill()

    def _log_lines(self) -> Iterator[bytes]:
        """Follow the log until the job has ended.

        A proxy cuts a connection that stays silent. So this connects again and again, and uses the timestamps to skip
        the lines that it has already yielded.
        """
        path = self._batch.pod_path(self._member, "log")
        query = {"container": CONTAINER, "follow": "true", "timestamps": "true"}
        newest_timestamp = b""
        while True:
            is_last_read = self._member.outcome is not None
            skip_until = newest_timestamp
            with suppress(Unavailable):
                for line in self._connection.api.lines(path, **query):
                    timestamp, _, text = line.partition(b" ")
                    if timestamp > skip_until:
                        newest_timestamp = max(newest_timestamp, timestamp)
                        yield text
            if is_last_read:
                return
            if newest_timestamp:
                query["sinceTime"] = newest_timestamp.decode()
            tasks.pause(_RECONNECT_SECONDS)

    def kill(self) -> None:
        self._batch.stop()

    def put(self, files: Mapping[str, bytes | Path]) -> None:
        for path, content in files.items():
            self._batch.put(self._member, path, content_of(content))

    def testinfra_host(self) -> tuple[str, Mapping[str, str]]:
        assert self._member.pod
        pod_name = self._member.pod["metadata"]["name"]
        self._require_kubectl(pod_name)
        query = {"namespace": self._connection.namespace, "container": CONTAINER}
        if self._connection.context:
            query["context"] = self._connection.context
        return f"kubectl://{pod_name}?{urlencode(query)}", quote_proxy_variables(os.environ)

    def _require_kubectl(self, pod_name: str) -> None:
        """testinfra runs kubectl. If kubectl fails, testinfra reports that the image lacks every file."""
        kubectl = ["kubectl", f"--context={self._connection.context}", f"--namespace={self._connection.namespace}"]
        command = [*kubectl, "exec", pod_name, f"--container={CONTAINER}", "--", "true"]
        env = quote_proxy_variables(os.environ)
        try:
            result = subprocess.run(
                command, env=env, capture_output=True, text=True, timeout=_KUBECTL_SECONDS, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise _kubectl_error(str(error)) from None
        if result.returncode:
            raise _kubectl_error(result.stderr.strip())


def _kubectl_error(reason: str) -> Unavailable:
    hint = "Install kubectl here, and check that you may `get` pods and `exec` in them."
    return Unavailable("no-host-tests", f"kubectl cannot reach the pod: {reason}", hint)


def remedy_for(outcome: Outcome) -> str:
    """What to do about a job whose container did not start."""
    return outcome.not_run_reason.remedy if outcome.not_run_reason else "Check the command."
