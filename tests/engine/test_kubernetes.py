"""Checks on a real cluster, as a user who has only the shipped roles. See also test_every_runner.py."""

import collections
import json
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from tests.rig.engine import wait_until
from tests.rig.kubernetes.cluster import CARD, PROGRAMS, named
from tests.rig.kubernetes.relay import Relay
from tests.rig.kubernetes.team import CARD_CHECK
from tests.rig.project import check, statuses
from tests.rig.sites.kubernetes import OURS
from tests.rig.vendors import plug_in_musa

ON_CLUSTER = ("--engine", "kubernetes://")
ON_N1 = ("--selector", "kubernetes.io/hostname=n1")
PASSED = {"pins": "passed", "card": "passed"}
WITHOUT_CARD = {"pins": "passed", "card": "not-run"}
NOTHING_RAN = {"pins": "not-run", "card": "not-run"}


@pytest.fixture(scope="module")
def cell(team):
    return team.push()


@pytest.fixture(scope="module")
def slow(team):
    return team.push(checks=[{"name": "slow", "run": "sleep 600", "timeout": 500}])["ref"]


def test_a_job_has_the_digest_the_cards_a_deadline_and_the_sites_settings(cluster, machine, slow, cell):
    template = """
        metadata: {labels: {kueue.x-k8s.io/queue-name: 7}}
        spec:
          tolerations: [{key: cards, operator: Exists, tolerationSeconds: 5, effect: NoExecute}]
          imagePullSecrets: [{name: harbor}]
          containers: [{resources: {requests: {cpu: 10m}}}]
    """
    machine.write("pod.yaml", template)
    process = machine.start("test", slow, *ON_CLUSTER, "--cards=2", "--pod-template=pod.yaml")
    wait_until(cluster.running, "the check to start")
    (job,) = cluster.list(f"apis/batch/v1/jobs{OURS}")
    pod = job["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert container["image"] == cell["pinned"]
    assert container["resources"] == {"limits": {CARD: "2"}, "requests": {"cpu": "10m"}}
    assert "env" not in container, "the device plugin says which cards a pod may see"
    assert (pod["runtimeClassName"], pod["imagePullSecrets"]) == ("mthreads", [{"name": "harbor"}])
    assert pod["tolerations"][0]["tolerationSeconds"] == 5
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "7"
    assert job["spec"]["activeDeadlineSeconds"] > 500 and job["spec"]["ttlSecondsAfterFinished"] == 600

    # Killed outright, it leaves its Job, which holds both cards of a node until the next command.
    process.kill()
    process.communicate()
    assert cluster.running() == 1
    reply = machine("test", cell["ref"], *ON_CLUSTER, "--devices=0,1")
    assert check(reply, "card")["detail"] == "cards 0,1"
    assert "The scheduler chooses the cards" in reply["warnings"][0]


@pytest.mark.parametrize(
    ("arguments", "expected", "said"),
    [
        (["--runtime=absent"], WITHOUT_CARD, 'RuntimeClass "absent" not found'),
        (["--cards=9"], WITHOUT_CARD, f"2 Insufficient {CARD}"),
        (["--resource=acme.example/card"], WITHOUT_CARD, "Insufficient acme.example/card"),
        (["--selector=rack=none"], NOTHING_RAN, "didn't match Pod's node affinity/selector"),
        (["--runtime=none"], WITHOUT_CARD, "mthreads-gmi is not in the container"),
    ],
    ids=["runtime-class", "too-many-cards", "resource", "selector", "no-runtime"],
)
def test_a_job_that_cannot_start_is_not_run_and_is_not_waited_for(cluster, machine, cell, arguments, expected, said):
    reply = machine("test", cell["ref"], *ON_CLUSTER, *arguments, code=3)
    assert statuses(reply) == expected
    assert said in check(reply, "card")["detail"]
    assert "waiting for up to" not in machine.stderr


def test_a_quota_and_missing_rights_are_not_run_with_the_clusters_reason(cluster, machine, cell):
    cluster.add_namespace("limited")
    quota = named("none") | {"spec": {"hard": {f"requests.{CARD}": "0"}}}
    path = "api/v1/namespaces/limited/resourcequotas"
    cluster.request("POST", path, quota)
    wait_until(lambda: cluster.list(path)[0]["status"].get("used"), "the quota")
    reply = machine("test", cell["ref"], "--engine=kubernetes://rig/limited", code=3)
    assert "exceeded quota: none" in check(reply, "card")["detail"]
    assert "waiting for up to" not in machine.stderr

    machine.env["KUBECONFIG"] = str(cluster.folder / "stranger.conf")
    reply = machine("test", cell["ref"], *ON_CLUSTER, code=3)
    assert statuses(reply) == NOTHING_RAN
    assert 'User "stranger" cannot create resource "jobs"' in reply["error"]["message"]
    assert "kubernetes-roles.yaml" in reply["error"]["hint"]


def test_nodes_take_turns_under_a_quota(cluster, machine, team):
    cluster.add_namespace("one-card")
    path = "api/v1/namespaces/one-card/resourcequotas"
    cluster.request("POST", path, named("one") | {"spec": {"hard": {f"requests.{CARD}": "1"}}})
    wait_until(lambda: cluster.list(path)[0]["status"].get("used"), "the quota")
    ref = team.push(checks=[CARD_CHECK | {"run": "sleep 2; echo ok"}])["ref"]
    both = "--selector=kubernetes.io/hostname=n1,n2"
    reply = machine("test", ref, "--engine=kubernetes://rig/one-card", "--each-node", both, "--wait=1")
    assert {host["node"]: host["result"] for host in reply["hosts"]} == {"n1": "passed", "n2": "passed"}


@pytest.fixture
def relay(cluster, machine):
    with Relay(cluster.port) as relay:
        login = {"token": cluster.tokens["tester"]}
        machine.env["KUBECONFIG"] = cluster.write_kubeconfig(machine.folder / "config", login, server=relay.url)
        yield relay


def test_a_job_outlasts_an_outage_of_the_api(cluster, machine, cell, relay):
    process = machine.start("run", cell["ref"], *ON_CLUSTER, "--", "sh", "-c", "echo begun; sleep 3; echo ended")
    assert process.stdout.readline() == "begun\n"
    relay.is_refusing = True
    assert any("trying again" in line for line in process.stderr)
    relay.is_refusing = False
    assert (process.communicate()[0], process.returncode) == ("ended\n", 0)


def test_after_ctrl_c_the_jobs_go_although_the_cluster_is_slower_than_the_command(cluster, machine, slow, relay):
    process = machine.start("test", slow, *ON_CLUSTER, "--each-node")
    wait_until(lambda: cluster.running() == 2, "the checks to start")
    relay.is_moving.clear()
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert (process.returncode, cluster.running()) == (130, 2)
    relay.is_moving.set()
    wait_until(lambda: not cluster.leftovers(), "the Jobs to go", 30)


def test_a_failed_pull_is_not_run(cluster, machine, team, registry):
    """The registry has a layer's file, as envbuild sees, but the node finds it damaged."""
    team.matrix("404")
    ref = team.builder.cell("--no-test", "--push", f"{registry.host}/ml/damaged")["ref"]
    for path in registry.blobs().values():
        if path.read_bytes().startswith(b"\x1f\x8b"):
            path.write_bytes(bytes(path.stat().st_size))
    reply = machine("test", ref, *ON_CLUSTER, code=3)
    assert statuses(reply) == NOTHING_RAN
    assert re.match("ErrImagePull|ImagePullBackOff", check(reply, "card")["detail"])


def test_busy_cards_are_waited_for_as_long_as_asked(cluster, machine, cell, team):
    holder = machine.start("run", cell["ref"], *ON_CLUSTER, *ON_N1, "--cards=2", "--", "sleep", "600")
    wait_until(cluster.running, "the cards to be taken")
    reply = machine("test", cell["ref"], *ON_CLUSTER, *ON_N1, "--wait=1", "--check=card", code=3)
    assert "Insufficient" in reply["error"]["message"] and "--wait" in reply["error"]["hint"]

    waiting = machine.start("test", cell["ref"], *ON_CLUSTER, *ON_N1)
    assert any("waiting for up to 60 s" in line for line in waiting.stderr)
    holder.terminate()
    holder.communicate()
    waiting.communicate()
    assert waiting.returncode == 0


def test_a_pod_that_is_taken_away_is_no_failure_of_the_image(cluster, machine, slow):
    process = machine.start("test", slow, *ON_CLUSTER, "--json")
    wait_until(cluster.running, "the check to start")
    cluster.request("DELETE", f"api/v1/namespaces/checks/pods{OURS}")
    reply = json.loads(process.communicate()[0])
    assert (process.returncode, statuses(reply)) == (3, {"pins": "not-run", "slow": "not-run"})


def test_each_node_finds_the_faulty_one_and_any_machine_then_refuses_to_promote(cluster, machine, team):
    ref, channel = team.push("2")["ref"], f"{team.repository}:each"
    plug_in_musa(cluster.nodes["n2"], driver="3.3.6", fault="broken")
    lines = machine.text("test", ref, *ON_CLUSTER, "--each-node", code=1).splitlines()
    assert [line.split()[:5] for line in lines[-2:]] == [
        ["n1", "3.3.5-server", "MTT", "S5000", "passed"],
        ["n2", "3.3.6", "MTT", "S5000", "failed"],
    ]
    other = team.machine("promoter")
    assert "card failed on n2 (driver 3.3.6" in other.error("promote", ref, channel)

    plug_in_musa(cluster.nodes["n2"], driver="3.3.6")
    reply = machine("test", ref, *ON_CLUSTER, "--each-node", "--selector", "kubernetes.io/hostname=n2")
    assert [(host["node"], host["driver"], host["result"]) for host in reply["hosts"]] == [("n2", "3.3.6", "passed")]
    other("promote", ref, channel)
    assert "No node of kubernetes://rig/checks has the labels rack=9" in machine.error(
        "test", ref, *ON_CLUSTER, "--each-node", "--selector=rack=9", code=3
    )


@pytest.fixture
def many_nodes(cluster):
    """Node objects with no kubelet. All but one are cordoned, and that one takes a pod and never starts it."""
    names = [f"far-{number:03}" for number in range(200)]
    for name in names:
        labels = {"pool": "far", "kubernetes.io/arch": "amd64"}
        capacity = {"capacity": {CARD: "8", "pods": "9", "cpu": "8", "memory": "8Gi"}}
        status = capacity | {"conditions": [{"type": "Ready", "status": "True"}]}
        node = named(name, labels=labels) | {"spec": {"unschedulable": name != names[0]}, "status": status}
        cluster.request("POST", "api/v1/nodes", node)
    yield names
    cluster.request("DELETE", "api/v1/nodes?labelSelector=pool=far")


def test_hundreds_of_nodes_cost_no_thread_and_no_poll_each(cluster, machine, team, many_nodes):
    ref, before = team.push("3")["ref"], len(cluster.requests_of_tester())
    with (machine.folder / "reply").open("w") as output:
        process = machine.start("test", ref, *ON_CLUSTER, "--each-node", "--json", stdout=output)
    threads = 0
    while process.poll() is None:
        threads = max(threads, len(list(Path(f"/proc/{process.pid}/task").glob("*"))))
        time.sleep(0.1)
    process.communicate()
    hosts = {host["node"]: host for host in json.loads((machine.folder / "reply").read_text())["hosts"]}
    assert {node: host["result"] for node, host in hosts.items()} == {
        **dict.fromkeys(many_nodes, "not-run"),
        **dict.fromkeys(cluster.nodes, "passed"),
    }
    assert "kubelet has not taken up the pod" in hosts["far-000"]["error"]["message"]
    assert "unschedulable" in hosts["far-001"]["error"]["message"]
    requests = collections.Counter(cluster.requests_of_tester()[before:])
    assert requests.pop("create jobs") == requests.pop("create configmaps") == len(hosts)
    assert 0 < threads < 10 and requests.total() < len(hosts), requests


def test_real_torch_across_two_nodes_and_on_each(cluster, machine, pushed):
    ref = pushed.over_gloo()
    reply = machine("test", ref, *ON_CLUSTER, "--nodes=2", "--check=collectives")
    result = check(reply, "collectives")
    assert result["data"]["ranks"] == 2 and sorted(result["data"]["across_nodes"]) == ["n1", "n2"]
    assert sorted(record["host"] for record in machine("show", ref)["evidence"]) == ["n1", "n2"]

    reply = machine("test", ref, *ON_CLUSTER, "--nodes=3", "--check=collectives", code=3)
    assert "anti-affinity" in reply["error"]["message"]

    plug_in_musa(cluster.nodes["n2"], fault="wrong-product")
    reply = machine("test", pushed.ref, *ON_CLUSTER, "--each-node", "--check=matmul", code=1)
    assert {host["node"]: host["result"] for host in reply["hosts"]} == {"n1": "passed", "n2": "failed"}


def test_render_pushes_and_then_checks_on_the_cluster_through_the_entrypoint(cluster, team, machine):
    builder = team.builder
    entered = {"name": "entered", "run": "echo $ENTERED", "expect": "yes"}
    team.matrix("5", entrypoint=["env", "ENTERED=yes"], checks=[CARD_CHECK, entered])
    assert "need --push" in builder.error("render", *ON_CLUSTER, code=2)
    manifest = builder.cell("--no-test")["manifest"]
    assert f"envbuild push {manifest[:12]} REPOSITORY" in builder.error("test", manifest, *ON_CLUSTER, code=3)

    cell = builder.cell(*ON_CLUSTER, "--push", team.repository)
    assert statuses(cell) == PASSED | {"entered": "passed"}
    assert machine("show", cell["ref"])["standing"] == "passed"

    team.matrix("5", entrypoint=["true"])
    assert "past the entrypoint" in check(builder.cell(*ON_CLUSTER, "--push", team.repository), "pins")["detail"]


def test_the_printed_pod_and_the_printed_job_run(cluster, machine, cell):
    pod = yaml.safe_load(machine.text("show", cell["ref"], "--format=kubernetes", "--cards=2"))
    (container,) = pod["spec"]["containers"]
    assert (container["image"], container["resources"]["limits"]) == (cell["pinned"], {CARD: 2})
    container["args"], pod["spec"]["restartPolicy"] = ["mthreads-gmi"], "Never"
    cluster.request("POST", "api/v1/namespaces/checks/pods?fieldValidation=Strict", pod)
    path = "api/v1/namespaces/checks/pods/team"
    wait_until(lambda: cluster.request("GET", path)["status"]["phase"] == "Succeeded", "the pod")
    cluster.request("DELETE", path)

    word = "$(HOME)\nEND\n`x`"
    script = machine.text("run", cell["ref"], *ON_CLUSTER, "--print", "--", "echo", word)
    env = cluster.env | {"PATH": str(PROGRAMS), "HOME": str(machine.folder)}
    job, _ = subprocess.check_output(["/bin/sh", "-c", script], env=env, text=True).split()
    cluster.kubectl("wait", "--for=condition=complete", job, "--timeout=60s")
    assert cluster.kubectl("logs", job) == word
    cluster.kubectl("delete", job)


def test_a_login_by_exec_plugin_and_a_context_with_a_slash(cluster, machine, cell):
    version = "client.authentication.k8s.io/v1"
    credential = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": cluster.tokens["tester"]}}
    login = {"exec": {"apiVersion": version, "command": "/bin/echo", "args": [json.dumps(credential)]}}
    machine.env["KUBECONFIG"] = cluster.write_kubeconfig(machine.folder / "config", login, "arn:cluster/ml", "default")
    reply = machine("test", cell["ref"], "--engine=kubernetes://arn:cluster/ml/checks")
    assert statuses(reply) == PASSED


def test_a_key_that_the_cluster_does_not_know_is_refused(cluster, machine, cell):
    machine.write("pod.yaml", "toleration: [{key: cards}]\n")
    error = machine.error("test", cell["ref"], *ON_CLUSTER, "--pod-template=pod.yaml", code=2)
    assert 'unknown field "spec.template.spec.toleration"' in error


def test_testinfra_checks_reach_the_pod(cluster, machine, team):
    team.builder.write("test_image.py", "def test_card(host):\n    assert host.exists('mthreads-gmi')\n")
    ref = team.push(checks=[{"name": "infra", "testinfra": "test_image.py", "device": True}])["ref"]
    path, machine.env["PATH"] = machine.env["PATH"], str(machine.folder)
    reply = machine("test", ref, *ON_CLUSTER, "--allow-host-tests", code=3)
    assert "kubectl cannot reach the pod" in check(reply, "infra")["detail"]

    machine.env["PATH"] = f"{PROGRAMS}:{path}"
    reply = machine("test", ref, *ON_CLUSTER, "--allow-host-tests")
    assert "1 passed" in check(reply, "infra")["detail"]
