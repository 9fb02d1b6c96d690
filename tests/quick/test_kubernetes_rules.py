"""What needs no cluster: pod templates, addresses, and reading why a pod waits."""

import json

import pytest

from envbuild.errors import BadInput, InvalidFile, Unavailable
from envbuild.model.names import ImageName
from envbuild.progress import Progress
from envbuild.runners.kubernetes.address import connect
from envbuild.runners.kubernetes.delays import WaitPolicy, ended_by_cluster
from envbuild.runners.kubernetes.pods import Pods, pin_to_node
from envbuild.runners.kubernetes.template import read_template
from envbuild.runners.options import DeviceRequest, Site
from envbuild.runners.runner import Access
from envbuild.runners.running import follows
from envbuild.stacks import load_stack, run_options
from tests.rig.homes import add_environment, session_in

SPEC = {"tolerations": [{"key": "卡", "tolerationSeconds": 5}], "hostNetwork": True}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "document",
    [SPEC, {"spec": SPEC, "metadata": None}, {"kind": "Pod", "spec": SPEC}, {"template": {"spec": SPEC}}],
    ids=["spec", "empty-metadata", "pod", "pod-template"],
)
def test_each_form_of_a_pod_template_reads_the_same(tmp_path, document, encoding):
    (tmp_path / "pod.yaml").write_text(json.dumps(document, ensure_ascii=False), encoding=encoding)
    assert read_template(tmp_path / "pod.yaml") == {"metadata": {}, "spec": SPEC}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("metadata:\n  labels:\n    queue: [a]\n", "pod.yaml:3: metadata.labels.queue"),
        ("spec: {}\nspecs: {}\n", "pod.yaml:2: specs"),
        ("hostNetwork: true\ncontainers: main\n", "pod.yaml:2: containers"),
        ("spec:\n  tolerations：[]\n", "pod.yaml:2"),
        ("", "pod.yaml:1: the file: it should hold keys and values"),
    ],
)
def test_a_faulty_pod_template_is_refused_on_its_line(tmp_path, text, said):
    (tmp_path / "pod.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(InvalidFile, match=said):
        read_template(tmp_path / "pod.yaml")


def test_a_label_keeps_its_text_however_it_looks(tmp_path):
    (tmp_path / "pod.yaml").write_text("metadata: {labels: {a: 1.10, b: true}}\nspec: {nodeSelector: {gpu: on}}\n")
    assert read_template(tmp_path / "pod.yaml") == {
        "metadata": {"labels": {"a": "1.10", "b": "true"}},
        "spec": {"nodeSelector": {"gpu": "on"}},
    }


def test_a_node_is_added_to_each_of_the_sites_own_terms():
    terms = [{"matchExpressions": ["a"]}, {"matchExpressions": ["b"]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    pin_to_node({"spec": {"affinity": {"nodeAffinity": required}}}, "n7")
    assert [(term["matchExpressions"], term["matchFields"][0]["values"]) for term in terms] == [
        (["a"], ["n7"]),
        (["b"], ["n7"]),
    ]


def test_mounts_and_shared_memory_become_volumes():
    access = Access(mounts=["/data:/data:ro", "datasets:/sets"], shm_size="16g")
    spec = Pods.of(Site()).pod("image", "linux/arm64", access)["spec"]
    assert [{key: value for key, value in volume.items() if key != "name"} for volume in spec["volumes"]] == [
        {"hostPath": {"path": "/data"}},
        {"persistentVolumeClaim": {"claimName": "datasets"}},
        {"emptyDir": {"medium": "Memory", "sizeLimit": "16Gi"}},
    ]
    assert [mount.get("readOnly") for mount in spec["containers"][0]["volumeMounts"]] == [True, None, None]
    assert spec["nodeSelector"] == {"kubernetes.io/arch": "arm64"}
    with pytest.raises(BadInput, match="cannot mount"):
        Pods.of(Site()).pod("image", "linux/arm64", Access(mounts=["./data:/data"]))


def manifest_of(home, stack):
    return session_in(home).ledger.manifest(add_environment(home, "cell", checks=["matmul"], stack=stack))


def test_a_manifest_from_before_clusters_gets_its_shipped_stacks_names(tmp_path):
    manifest = manifest_of(tmp_path, "musa")
    assert "runners" not in manifest.run.compact() and manifest.in_oldest_format().format == 1
    access = Pods.of(Site()).device_access(run_options.of_manifest(manifest), DeviceRequest()).access
    assert (access.resource, access.cards, access.runtime) == ("mthreads.com/gpu", 1, "mthreads")
    assert load_stack("musa").run.select not in access.env


@pytest.mark.parametrize(("model", "resource"), [("910b", "Ascend910"), ("310p", "Ascend310P"), ("950", "npu")])
def test_the_resource_follows_the_model_of_card(tmp_path, model, resource):
    manifest = manifest_of(tmp_path, "ascend")
    checks = [check.model_copy(update={"model": model}) for check in manifest.checks]
    options = run_options.of_manifest(manifest.model_copy(update={"checks": checks}))
    assert options.runners.kubernetes.resource == f"huawei.com/{resource}"


def kubeconfig(tmp_path, monkeypatch, user=None):
    contexts = [{"name": name, "context": {"cluster": "c", "user": "u", "namespace": "own"}} for name in ("a", "x/y")]
    config = {
        "current-context": "a",
        "contexts": contexts,
        "users": [{"name": "u", "user": user or {"token": "secret"}}],
    }
    config["clusters"] = [{"name": "c", "cluster": {"server": "https://cluster.invalid"}}]
    (tmp_path / "config").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.mark.parametrize(
    ("rest", "expected"),
    [("", "a/own"), ("/ml", "a/ml"), ("a/", "a/own"), ("x/y", "x/y/own"), ("x/y/ml", "x/y/ml")],
)
def test_an_address_names_a_context_and_a_namespace(tmp_path, monkeypatch, rest, expected):
    kubeconfig(tmp_path, monkeypatch)
    assert connect(f"kubernetes://{rest}", Progress()).address == f"kubernetes://{expected}"


def test_a_wrong_address_or_kubeconfig_says_what_to_do_and_shows_no_token(tmp_path, monkeypatch):
    kubeconfig(tmp_path, monkeypatch)
    with pytest.raises(BadInput, match="no context 'ml'") as refused:
        connect("kubernetes://ml", Progress())
    assert "kubernetes:///NAMESPACE" in refused.value.hint
    for text in ("users: [token: secret", "just words", "", "contexts: 5"):
        (tmp_path / "config").write_text(text)
        with pytest.raises(Unavailable, match="Cannot use the kubeconfig") as refused:
            connect("kubernetes://", Progress())
        assert "secret" not in refused.value.message


def test_of_several_kubeconfigs_the_first_current_context_counts_as_for_kubectl(tmp_path, monkeypatch):
    kubeconfig(tmp_path, monkeypatch)
    for name, text in {"empty": "", "none": "current-context: ''", "later": "current-context: x/y"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("KUBECONFIG", ":".join(str(tmp_path / name) for name in ("empty", "none", "config", "later")))
    assert connect("kubernetes://", Progress()).address == "kubernetes://a/own"


@pytest.mark.parametrize(
    ("user", "said"),
    [
        ({"token": "secret", "as": "reader"}, "acts as another user"),
        ({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "/absent"}}, "/absent, gave no login"),
    ],
)
def test_a_login_that_would_not_be_kubectls_is_refused(tmp_path, monkeypatch, user, said):
    kubeconfig(tmp_path, monkeypatch, user)
    with pytest.raises((BadInput, Unavailable), match=said):
        connect("kubernetes://", Progress())


def test_a_templates_own_request_for_cards_gives_way(tmp_path):
    (tmp_path / "pod.yaml").write_text("containers: [{resources: {requests: {a/card: 8}, limits: {a/card: 8}}}]")
    pod = Pods.of(Site(pod_template=tmp_path / "pod.yaml")).pod(
        "image", "linux/amd64", Access(resource="a/card", cards=1)
    )
    assert pod["spec"]["containers"][0]["resources"] == {"requests": {}, "limits": {"a/card": 1}}


def test_a_range_of_no_cards_is_refused():
    with pytest.raises(BadInput, match="names no cards"):
        DeviceRequest(devices="3-0")


def event(reason, message=""):
    return {"reason": reason, "message": message}


def unscheduled(message, reason="Unschedulable", **spec):
    return {"spec": spec, "status": {"conditions": [{"type": "PodScheduled", "reason": reason, "message": message}]}}


STARTING = {"spec": {"nodeName": "n1"}, "status": {"startTime": "now"}}
QUOTA = "forbidden: exceeded quota: q, requested: cards=1, used: cards={}, limited: cards=8"


@pytest.mark.parametrize(
    ("suspend", "pod", "events", "timeout"),
    [
        (True, None, [], 3600),
        (False, None, [event("FailedCreate", QUOTA.format(8))], 120),
        (False, None, [event("FailedCreate", QUOTA.format(0))], 0),
        (False, None, [event("FailedCreate", "forbidden: violates PodSecurity")], 0),
        (False, None, [event("FailedCreate", "failed calling webhook: context deadline exceeded")], 120),
        (False, unscheduled("pod group is not ready", schedulerName="volcano"), [], 3600),
        (False, unscheduled("pod has unbound immediate PersistentVolumeClaims"), [], 60),
        (False, unscheduled("1 Insufficient cards"), [], 60),
        (False, unscheduled("1 node(s) had untolerated taint. preemption: 1 Insufficient cpu"), [], 0),
        (False, unscheduled("gated", "SchedulingGated"), [], 3600),
        (False, STARTING, [event("FailedCreatePodSandBox", 'no runtime for "mt" is configured')], 15),
        (False, STARTING, [event("FailedMount")], 60),
        (False, STARTING, [event("FailedMount"), event("Pulling")], 3600),
    ],
)
def test_only_what_can_pass_is_waited_for(suspend, pod, events, timeout):
    assert WaitPolicy(None, lambda: True).diagnose({"spec": {"suspend": suspend}}, pod, events).timeout == timeout


def test_an_evicted_pod_was_taken_away_and_one_whose_command_failed_was_not():
    ended = [{"name": "main", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}]
    pod = {"metadata": {}, "status": {"phase": "Failed", "containerStatuses": ended}}
    assert ended_by_cluster(pod) is None
    pod["status"] |= {"reason": "Evicted", "message": "low on memory"}
    assert ended_by_cluster(pod).reason == "Evicted: low on memory"


@pytest.mark.parametrize(
    ("image", "annotation", "expected"),
    [
        ("r.example/ml/train:prod", None, True),
        (f"r.example/ml/train@sha256:{'0' * 64}", None, True),
        ("r.example/ml/train:default-0123456789ab", None, True),
        ("r.example/ml/train:staging", None, False),
        ("r.example/ml/train:staging", "r.example/ml/train:prod", True),
        ("r.example/ml/train:prod", "r.example/ml/train:staging", False),
        ("r.example/ml/train:prod", "prod", True),
        ("r.example/ml/train-tools:prod", None, False),
        ("not an image", None, False),
    ],
)
def test_which_containers_follow_a_channel(image, annotation, expected):
    assert follows(ImageName.parse("r.example/ml/train:prod"), image, annotation) == expected
