"""Faults of one node that a real cluster cannot be made to show on demand. Here its answers are written out."""

from types import SimpleNamespace

import pytest

from envbuild.checks.steps import Plan
from envbuild.errors import Unavailable
from envbuild.progress import Progress
from envbuild.runners.kubernetes.batch import Batch
from envbuild.runners.kubernetes.container import PodContainer
from envbuild.runners.kubernetes.delays import WaitPolicy
from envbuild.runners.runner import Access, Job, Outcome
from tests.rig.homes import add_environment, session_in


class OneSilentKubelet:
    """Every pod ends at once with status 1, and the first one's log never comes."""

    def __init__(self):
        self._pods = []

    def create(self, path, job):
        name = job["metadata"]["name"]
        status = {"containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": 1}}}]}
        self._pods.append({"metadata": {"name": name, "labels": {"job-name": name}}, "spec": {}, "status": status})

    def list(self, path, **query):
        return self._pods if path.endswith("/pods") else []

    def read(self, path, **query):
        if path.endswith("-0/log"):
            raise Unavailable("no-engine", "Read timed out.", "Check the network.")
        return b"the product is wrong"


def test_a_log_that_cannot_be_read_costs_only_that_nodes_result():
    batch = Batch(SimpleNamespace(api=OneSilentKubelet(), namespace="checks"), Progress())
    for node in ("silent", "faulty"):
        pod = {"metadata": {}, "spec": {"containers": [{}]}}
        batch.add(Job("image", ["check"], 60, Access(), node=node), pod, WaitPolicy(None, lambda: True))
    silent, faulty = batch.outcomes()
    assert "its output cannot be read" in silent.not_run_reason.reason
    assert faulty == Outcome(1, "the product is wrong", node="faulty")


class RunsForEver(OneSilentKubelet):
    def create(self, path, job):
        super().create(path, job)
        self._pods[-1]["status"]["containerStatuses"][0]["state"] = {"running": {}}

    def lines(self, path, **query):
        yield b"2026-01-01T00:00:00Z begun\n"

    def read(self, path, **query):
        return b"begun\n"

    def delete(self, path, **query):
        self._pods.clear()


def test_an_error_of_the_reader_of_output_stops_the_job_and_reaches_the_caller():
    def on_output(container, output):
        raise BrokenPipeError

    connection = SimpleNamespace(api=RunsForEver(), namespace="checks")
    batch = Batch(connection, Progress())
    pod = {"metadata": {}, "spec": {"containers": [{}]}}
    member = batch.add(Job("image", ["train"], 3, Access(), on_output=on_output), pod, WaitPolicy(None, lambda: True))
    with pytest.raises(BrokenPipeError):
        PodContainer(connection, batch, member).run()
    assert connection.api.list("/pods") == []


def test_a_node_that_starts_no_container_is_not_taken_for_a_broken_entrypoint(tmp_path, monkeypatch):
    choices = iter(["broken", "sound"])

    def run_jobs(_, jobs):
        nodes = [job.node or next(choices) for job in jobs]
        return [Outcome(None if node == "broken" else 0, "the runtime's hook failed", node=node) for node in nodes]

    monkeypatch.setattr("envbuild.checks.steps.run_jobs", run_jobs)
    manifest = session_in(tmp_path).ledger.manifest(add_environment(tmp_path, "cell"))
    result = Plan(manifest.model_copy(update={"config": {"Entrypoint": ["env"]}}), "image", [], Access()).run(None)
    assert (result.node, result.container_started, result.entrypoint_error) == ("broken", False, "")
