"""Faults of one node that a real cluster cannot be made to show on demand. Here its answers are written out."""

from types import SimpleNamespace

from envbuild.checks.steps import Plan
from envbuild.errors import Unavailable
from envbuild.progress import Progress
from envbuild.runners.kubernetes.batch import Batch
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
    assert "its output cannot be read" in silent.hold_up.reason
    assert faulty == Outcome(1, "the product is wrong", node="faulty")


def test_a_node_that_starts_no_container_is_not_taken_for_a_broken_entrypoint(tmp_path, monkeypatch):
    choices = iter(["broken", "sound"])

    def run_jobs(_, jobs):
        nodes = [job.node or next(choices) for job in jobs]
        return [Outcome(None if node == "broken" else 0, "the runtime's hook failed", node=node) for node in nodes]

    monkeypatch.setattr("envbuild.checks.steps.run_jobs", run_jobs)
    manifest = session_in(tmp_path).ledger.manifest(add_environment(tmp_path, "cell"))
    result = Plan(manifest.model_copy(update={"config": {"Entrypoint": ["env"]}}), "image", [], Access()).run(None)
    assert (result.node, result.container_started, result.entrypoint_error) == ("broken", False, "")
