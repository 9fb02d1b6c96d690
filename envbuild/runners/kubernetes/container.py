"""A batch of one job, whose output may be followed while it runs."""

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
from envbuild.runners.kubernetes.batch import Batch, Member
from envbuild.runners.kubernetes.jobs import content_of
from envbuild.runners.kubernetes.pods import CONTAINER
from envbuild.runners.runner import Outcome

# How long the last lines may take to arrive after the container has ended.
_LAST_LINES_SECONDS = 30
_KUBECTL_SECONDS = 60


class PodContainer:
    def __init__(self, connection: Connection, batch: Batch, member: Member) -> None:
        self._connection, self._batch, self._member = connection, batch, member

    def start(self) -> None:
        self._batch.wait_until(lambda: not self._member.is_waiting)
        outcome = self._member.outcome
        if outcome and outcome.exit_code is None:
            remedy = outcome.hold_up.remedy if outcome.hold_up else "Check the command."
            raise Unavailable("job-not-run", f"The job did not start: {outcome.output}", remedy)

    def run(self) -> Outcome:
        self._batch.wait_until(lambda: not self._member.is_waiting)
        outcome = self._member.outcome
        if not self._member.job.on_output or (outcome and outcome.exit_code is None):
            return self._batch.outcomes()[0]
        follower = threading.Thread(target=self._pass_output_on, daemon=True)
        follower.start()
        (outcome,) = self._batch.outcomes()
        if not (outcome.timed_out or outcome.hold_up):
            follower.join(_LAST_LINES_SECONDS)
        return outcome

    def _pass_output_on(self) -> None:
        assert self._member.job.on_output
        with suppress(Interrupted):
            for line in self._lines():
                self._member.job.on_output(self, line)

    def _lines(self) -> Iterator[bytes]:
        """A proxy cuts a connection that stays silent, so this asks again, from the last line's time on."""
        path, last = self._batch.pod_path(self._member, "log"), b""
        query = {"container": CONTAINER, "follow": "true", "timestamps": "true"}
        while True:
            had_ended, seen_until = bool(self._member.outcome), last
            with suppress(Unavailable):
                for line in self._connection.api.lines(path, **query):
                    moment, _, text = line.partition(b" ")
                    if moment > seen_until:
                        last = max(last, moment)
                        yield text
            if had_ended:
                return
            if last:
                query["sinceTime"] = last.decode()
            tasks.pause(0.2)

    def kill(self) -> None:
        self._batch.stop()

    def put(self, files: Mapping[str, bytes | Path]) -> None:
        for path, content in files.items():
            self._batch.put(self._member, path, content_of(content))

    def testinfra_host(self) -> tuple[str, Mapping[str, str]]:
        """That backend runs kubectl."""
        assert self._member.pod
        self._require_kubectl(self._member.pod["metadata"]["name"])
        query = {"namespace": self._connection.namespace, "container": CONTAINER, "context": self._connection.context}
        given = {name: value for name, value in query.items() if value}
        return f"kubectl://{self._member.pod['metadata']['name']}?{urlencode(given)}", quote_proxy_variables(os.environ)

    def _require_kubectl(self, pod: str) -> None:
        """To testinfra, a pod that it cannot reach looks like an image that lacks everything."""
        place = [f"--context={self._connection.context}", f"--namespace={self._connection.namespace}"]
        command = ["kubectl", *place, "exec", pod, f"--container={CONTAINER}", "--", "true"]
        env = quote_proxy_variables(os.environ)
        try:
            done = subprocess.run(
                command, env=env, capture_output=True, text=True, timeout=_KUBECTL_SECONDS, check=False
            )
            why = done.stderr.strip() if done.returncode else None
        except (OSError, subprocess.TimeoutExpired) as error:
            why = str(error)
        if why is not None:
            hint = "Install kubectl here, and check that you may `get` pods and `exec` in them."
            raise Unavailable("no-host-tests", f"kubectl cannot reach the pod: {why}", hint)
