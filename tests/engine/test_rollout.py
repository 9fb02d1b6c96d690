"""status and rollout: a rollback that reaches the pods."""

import secrets
from functools import partial

import pytest

from tests.rig.engine import SMALL, wait_until
from tests.rig.fronts import Front
from tests.rig.kubernetes.cluster import named
from tests.rig.signing import needs_cosign

ON_CLUSTER = ("--engine", "kubernetes://")
SERVE = ["python", "-c", "import app, time; print(app.VERSION, flush=True); time.sleep(3600)"]


def workload(kind, name, image, channel=None, *, beside=(), **spec):
    containers = [{"name": "app", "image": image, "command": SERVE}, *beside]
    pod = {"containers": containers, "terminationGracePeriodSeconds": 1}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    if kind in ("Job", "CronJob"):
        pod["restartPolicy"] = "Never"
        spec["template"] = template
    else:
        spec |= {"selector": {"matchLabels": {"app": name}}, "template": template}
    if kind == "CronJob":
        spec = {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": {"spec": spec}}
    metadata = named(name, annotations={"envbuild/channel": channel} if channel else {})
    return {"apiVersion": "batch/v1" if "Job" in kind else "apps/v1", "kind": kind, **metadata, "spec": spec}


class Namespace:
    def __init__(self, cluster, name):
        self._cluster, self.name = cluster, name
        cluster.add_namespace(name)

    def start(self, *workloads, pods):
        self._cluster.apply(*workloads, namespace=self.name)
        wait_until(lambda: [pod["status"]["phase"] for pod in self.pods()] == ["Running"] * pods, "the pods", 120)

    def pods(self):
        return self._cluster.list(f"api/v1/namespaces/{self.name}/pods")

    def imported(self, app):
        """The version that the app's pod has imported."""
        (name,) = (pod["metadata"]["name"] for pod in self.pods() if pod["metadata"]["labels"]["app"] == app)
        log = partial(self._cluster.kubectl, "logs", "--namespace", self.name, name, "--container=app")
        wait_until(log, "the pod's first line")
        return log()

    def specs(self):
        kinds = ("apps/v1 deployments", "apps/v1 statefulsets", "apps/v1 daemonsets", "batch/v1 cronjobs")
        paths = (f"apis/{kind.replace(' ', f'/namespaces/{self.name}/')}" for kind in kinds)
        return {item["metadata"]["name"]: item["spec"] for path in paths for item in self._cluster.list(path)}

    def remove(self):
        self._cluster.request("DELETE", f"api/v1/namespaces/{self.name}")
        wait_until(lambda: not self.pods(), "the pods to go")


@pytest.fixture
def namespace(cluster):
    made = Namespace(cluster, f"team-{secrets.token_hex(3)}")
    yield made
    made.remove()


@pytest.fixture(scope="module")
def cells(team):
    return [team.push(version) for version in ("11", "12")]


def releases(reply):
    return {pod["name"].partition("-")[0]: (pod["release"], pod["live"]) for pod in reply["pods"]}


def states(reply):
    return {one["name"]: one["state"] for one in reply["workloads"]}


def test_promote_rollout_rollback_rollout(cluster, namespace, machine, team, cells):
    old, new = cells
    channel = f"{team.repository}:prod"
    for cell in cells:
        machine("test", cell["ref"], *ON_CLUSTER)
    machine("promote", old["ref"], channel)
    sidecar = {"name": "sidecar", "image": "localhost/pause:1"}
    namespace.start(
        workload("Deployment", "web", channel, channel, beside=[sidecar]),
        workload("StatefulSet", "store", old["pinned"], channel),
        workload("DaemonSet", "agent", old["ref"], channel),
        workload("CronJob", "nightly", old["pinned"], channel),
        workload("Deployment", "staging", old["pinned"], f"{team.repository}:staging"),
        workload("Job", "training", old["pinned"]),
        pods=6,
    )
    assert releases(machine("status", channel, *ON_CLUSTER)) == dict.fromkeys(
        ("web", "store", "agent", "training"), (1, True)
    )

    said = machine.text("promote", new["ref"], channel)
    assert said.endswith(f"envbuild rollout {channel} --engine kubernetes://\n")
    reply = machine("status", channel, *ON_CLUSTER, code=1)
    assert {(pod["namespace"], pod["manifest"]) for pod in reply["pods"]} == {(namespace.name, old["manifest"])}
    assert {pod["node"] for pod in reply["pods"]} == {"n1", "n2"}
    before = namespace.specs()
    planned = machine("rollout", channel, *ON_CLUSTER, "--dry-run")
    assert states(planned) == dict.fromkeys(("web", "store", "agent", "nightly"), "planned")
    assert planned["workloads"][0]["containers"] == [{"container": "app", "old": channel, "new": new["pinned"]}]
    assert namespace.specs() == before

    reply = machine("rollout", channel, *ON_CLUSTER)
    assert states(reply) == dict.fromkeys(("web", "store", "agent", "nightly"), "done")
    assert [job["name"] for job in reply["jobs"]] == ["training"]
    assert [namespace.imported(app) for app in ("web", "store", "training", "staging")] == ["12", "12", "11", "11"]
    assert releases(machine("status", channel, *ON_CLUSTER, code=1)) == {
        **dict.fromkeys(("web", "store", "agent"), (2, True)),
        "training": (1, False),
    }

    on_call = team.machine("on-call")
    assert on_call("rollback", channel)["next"] == f"envbuild rollout {channel} --engine kubernetes://"
    assert on_call("rollout", channel, *ON_CLUSTER)["jobs"] == []
    assert [namespace.imported(app) for app in ("web", "store")] == ["11", "11"]
    assert set(releases(on_call("status", channel, *ON_CLUSTER)).values()) == {(3, True)}
    # Only the images were touched.
    for name in ("web", "agent"):
        before[name]["template"]["spec"]["containers"][0]["image"] = old["pinned"]
    assert namespace.specs() == before
    assert set(states(on_call("rollout", channel, *ON_CLUSTER)).values()) == {"unchanged"}


def test_a_rollout_that_does_not_reach_its_pods_says_why(cluster, namespace, machine, team, cells):
    old, new = cells
    channel = f"{team.repository}:stuck"
    machine("promote", new["ref"], channel, "--force", "--reason=test")
    held = workload("StatefulSet", "held", old["pinned"], channel, updateStrategy={"type": "OnDelete"})
    namespace.start(held, workload("CronJob", "other", "localhost/pause:1", channel), pods=1)
    nowhere = workload("Deployment", "nowhere", old["pinned"], channel)
    nowhere["spec"]["template"]["spec"]["nodeSelector"] = {"rack": "none"}
    mistyped = workload("CronJob", "mistyped", old["pinned"], "stuck")
    cluster.apply(nowhere, mistyped, namespace=namespace.name)

    reply = machine("rollout", channel, f"--engine=kubernetes:///{namespace.name}", "--timeout=3", code=1)
    assert states(reply) == {"nowhere": "waiting", "held": "held", "other": "failed"}
    assert reply["engine"] == f"kubernetes://rig/{namespace.name}"
    assert "`envbuild/channel: stuck` names no channel" in reply["warnings"][0]
    for reason in ("didn't match Pod's node affinity", "OnDelete", "none of its containers uses"):
        assert reason in reply["error"]["message"]
    reply = machine("rollout", channel, "--engine=kubernetes:///checks")
    assert reply["workloads"] == [] and "No workload has the annotation" in reply["warnings"][0]


def test_a_pod_that_never_gets_ready_fails_the_rollout_at_its_deadline(cluster, namespace, machine, team, cells):
    old, new = cells
    channel = f"{team.repository}:unready"
    machine("promote", new["ref"], channel, "--force", "--reason=test")
    unready = workload("Deployment", "unready", old["pinned"], channel, progressDeadlineSeconds=3)
    unready["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] = {"exec": {"command": ["false"]}}
    namespace.start(unready, pods=1)
    reply = machine("rollout", channel, *ON_CLUSTER, "--timeout=40", code=1)
    assert states(reply) == {"unready": "failed"}
    assert "app runs, and is not ready" in reply["error"]["message"]


def test_what_run_has_started_is_listed_like_any_job(cluster, machine, team, cells):
    old, new = cells
    channel = f"{team.repository}:jobs"
    machine("promote", new["ref"], channel, "--force", "--reason=test")
    training = machine.start("run", old["ref"], *ON_CLUSTER, "--", "sleep", "600")
    try:
        wait_until(cluster.running, "the job")
        reply = machine("status", channel, *ON_CLUSTER, code=1)
        assert (reply["engine"], [pod["live"] for pod in reply["pods"]]) == ("kubernetes://rig", [False])
        assert [job["images"] for job in machine("rollout", channel, *ON_CLUSTER)["jobs"]] == [[old["pinned"]]]
    finally:
        training.terminate()
        training.communicate()


def test_status_lists_an_engines_containers(project, engine):
    old, new = project.generations("1", "2")
    project("promote", old, project.channel)
    started = [engine.docker("run", "-d", "--network=none", "--name=early", project.channel, "sleep", "600")]
    assert project("promote", new, project.channel)["next"] == f"envbuild status {project.channel}"
    for name, image in (("late", project("show", new)["image"]), ("unrelated", SMALL)):
        started.append(engine.docker("run", "-d", "--network=none", f"--name={name}", image, "sleep", "600"))
    try:
        assert releases(project("status", project.channel, code=1)) == {"early": (1, False), "late": (2, True)}
        engine.docker("rm", "-f", started.pop(0))
        assert releases(project("status", project.channel, "--engine", engine.url)) == {"late": (2, True)}
    finally:
        engine.docker("rm", "-f", *started)
    assert "restart what" in project.error("rollout", project.channel, "--engine", engine.url, code=2)


@needs_cosign
def test_with_a_key_only_a_signed_release_reaches_the_pods(namespace, machine, team, cosign):
    channel, (old, new) = f"{team.repository}:signed", (team.push(version) for version in ("21", "22"))
    cosign.install(machine).env["ENVBUILD_VERIFY_KEY"] = str(cosign.key[1])
    namespace.start(workload("CronJob", "nightly", old["pinned"], channel), pods=0)
    before = namespace.specs()
    team.builder("promote", new["ref"], channel, "--force", "--reason=with no key")
    assert machine("rollout", channel, *ON_CLUSTER, code=1)["error"]["code"] == "unsigned-release"
    assert namespace.specs() == before
    machine("promote", channel, channel, *cosign.sign, "--vouch")
    assert machine("rollout", channel, *ON_CLUSTER)["workloads"][0]["containers"][0]["new"] == new["pinned"]

    repository = f"/v2/{team.repository.partition('/')[2]}/manifests"
    with Front(team.registry) as front:
        signature = front.ask("HEAD", f"{repository}/sha256-{new['pinned'][-64:]}.sig")
        front.ask("DELETE", f"{repository}/{signature.headers['Docker-Content-Digest']}")
    assert machine("rollout", channel, *ON_CLUSTER, code=1)["error"]["code"] == "unsigned-image"
