"""Podman as the only engine of a host, and beside Docker. The suites of places and runners cover the rest."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from envbuild.engine.owner import OWNER_LABEL, owner_label
from envbuild.engine.podman import PodmanEngine
from envbuild.errors import BadInput, Refused
from envbuild.model.names import ImageName
from envbuild.model.proving import RunOptions
from envbuild.progress import Progress
from envbuild.runners.engines import default_address
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import Access, Job, run_job
from envbuild.runners.running import CHANNEL_KEY, RunningContainer
from envbuild.session import Session
from tests.rig import packages
from tests.rig.engine import SMALL, wait_until
from tests.rig.project import Project, check, statuses
from tests.rig.repositories import build_tools

PODMAN = "podman://"
TEXT = 'it\'s "$(echo x)" `y` \\ 芯片'
# It has no tool that lists cards, so only envbuild stands between a container with no card and a pass.
ACME = """
format: 1
name: acme
rules: [{verdict: supported, reason: Seen.}]
run: {runtimes: acme, select: ACME_CARDS, without_runtime: {gpus: true}, runners: {podman: {cdi_kind: KIND}}}
"""
CDI_KIND = f"rig.example/card{os.getpid()}"


@pytest.fixture
def podman(podman_here):
    return podman_here.with_base()


@pytest.fixture
def alone(new_project, podman):
    """A user whose only engine is Podman."""
    project = new_project(None, "alone")
    project.engine = podman
    project.env["ENVBUILD_ENGINE"] = PODMAN
    return project


@pytest.fixture
def runner(podman, tmp_path, monkeypatch):
    monkeypatch.setenv("ENVBUILD_HOME", str(tmp_path / "home"))
    return Session(Progress()).runner_named(PODMAN)


def program(folder, name, text):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{text}\n")
    (folder / name).chmod(0o755)
    return str(folder)


def test_the_whole_routine(alone, podman, new_project, registry):
    first, second = alone.generations("1", "2")
    for manifest in (first, second):
        alone("promote", manifest, alone.channel)
    assert alone.running() == "2"

    podman.podman("rmi", "--all", "--force")
    alone("rollback", alone.channel)
    assert alone.history() == [("promote", first), ("promote", second), ("rollback", first)]
    assert alone.text("run", alone.channel, "--", "python", "-c", "import app; print(app.VERSION)") == "1\n"
    alone("verify", alone.channel)
    captured = alone("capture", alone.channel)
    assert podman.inspect(captured["image"])["Id"] == podman.inspect(alone.channel)["Id"]
    findings = {one["name"]: one["message"] for one in alone("doctor")["findings"]}
    assert findings["engine"].startswith("Podman ")

    pushed = alone("push", second, f"{registry.host}/ml/train")["ref"]
    alone("export", alone.channel, "-o", "channel.envbuild")
    podman.podman("rmi", "--all", "--force")
    other = new_project(None, "other")
    other.env["ENVBUILD_ENGINE"] = PODMAN
    other("import", alone.folder / "channel.envbuild")
    assert alone.running() == "1"
    assert statuses(other("test", pushed)) == {"pins": "passed"}


def test_an_image_that_needs_a_shell_is_what_docker_would_have_built(alone, podman, project, engine):
    steps = ['SHELL ["/bin/sh", "-ec"]', "HEALTHCHECK --interval=1h CMD true", "ONBUILD RUN touch /on-build"]
    base = engine.derive("rig/docker-only:1", *steps)
    engine.docker("save", "-o", project.folder / "base.tar", base)
    podman.podman("load", "-i", project.folder / "base.tar")
    manifests, written = [], []
    for user in (project, alone):
        user.matrix(
            base=base,
            pre_install=['echo "$WORDS" > /before'],
            post_install=['echo "$WORDS, $FLAGS, $ONLY" > /after'],
            env={"WORDS": TEXT, "FLAGS": f"env {TEXT}"},
            build_env={"FLAGS": "${FLAGS}:build", "ONLY": "${UNSET}:" + TEXT},
            labels={"note": TEXT},
            workdir="/work dir",
            entrypoint=["env"],
            volumes=["/data"],
            expose=[80],
            user="nobody",
        )
        cell = user.cell()
        manifests.append(json.loads(Path(cell["dockerfile"]).with_name("manifest.json").read_text()))
        written.append(user.engine.run(cell["image"], "cat", "/on-build", "/before", "/after"))
    assert alone.lock()["foundation"]["base"] == project.lock()["foundation"]["base"]
    # Podman moves a variable that is set again to the end.
    for manifest in manifests:
        manifest["config"]["Env"].sort()
    assert manifests[1]["config"] == manifests[0]["config"]
    assert {"Shell", "Healthcheck"} <= manifests[1]["config"].keys()
    assert written[1] == written[0] == f"{TEXT}\n{TEXT}, env {TEXT}:build, {TEXT}"

    # Each image goes to the other engine, and is still the same one.
    project.env |= podman.env
    assert statuses(project("test", "default", "--engine", PODMAN)) == {"pins": "passed"}
    alone.env["DOCKER_CONFIG"] = engine.env["DOCKER_CONFIG"]
    assert statuses(alone("test", "default", "--engine", engine.url)) == {"pins": "passed"}
    removed = alone("gc")["images"]
    assert {tag.partition(":")[0] for tag in removed} == {"envbuild-foundation"}
    assert not any(map(podman.inspect, removed))


def test_render_builds_from_source_on_podman_where_docker_has_no_socket(alone):
    del alone.env["ENVBUILD_ENGINE"]
    build_tools(alone.wheels)
    packages.sdist(alone.wheels, "app", "1")
    alone.write("infra.py", "def test_it(host): assert host.run('echo $WORD').stdout == 'seen\\n'")
    alone.matrix(packages=["app"], env={"WORD": "seen"}, checks=[{"name": "infra", "testinfra": "infra.py"}])
    assert "ENVBUILD_ENGINE=podman://" in alone.error("render", code=3)
    cell = alone.cell("--engine", PODMAN, "--allow-host-tests")
    assert statuses(cell) == {"pins": "passed", "infra": "passed"}
    assert alone.running(cell["image"]) == "1"


def test_a_build_has_no_network_takes_no_buildx_flag_and_leaves_nothing_on_ctrl_c(alone, podman):
    alone.matrix(pre_install=["python3 -c 'import socket; print(socket.if_nameindex())'; exit 9"])
    assert "  [(1, 'lo')]\n" in alone.cell(code=1)["error"]["message"]
    alone.matrix()
    assert "for Docker's buildx" in alone.cell("--builder=remote", code=2)["error"]["message"]

    step = f"sleep 600.{os.getpid()}"

    def is_running():
        return subprocess.run(["pgrep", "-f", f"^{step}"], stdout=subprocess.DEVNULL, check=False).returncode == 0

    alone.matrix(pre_install=[step])
    process = alone.start("render")
    wait_until(is_running, "the step")
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=30)
    assert process.returncode == 130
    wait_until(lambda: not podman.leftovers() and not any((podman.folder / "tmp").iterdir()), "the build to go")
    assert not is_running()


@pytest.fixture(scope="module")
def acme(_podman, tmp_path_factory):
    """An environment with one check that needs a card, and would pass without one."""
    project = Project(tmp_path_factory.mktemp("acme"), name="acme")
    project.env |= _podman.with_base().env | {"ENVBUILD_ENGINE": PODMAN}
    project.write("acme.yaml", ACME.replace("KIND", CDI_KIND))
    checks = [{"name": "card", "run": "echo cards: $RIG_CARDS", "device": True}]
    project.matrix(stack="./acme.yaml", checks=checks)
    project.cell("--no-test")
    return project


@pytest.fixture
def user(acme, podman, monkeypatch):
    monkeypatch.setattr(acme, "env", dict(acme.env))
    return acme


@pytest.fixture
def no_toolkit(user, podman, tmp_path):
    """Podman does not know the vendor's runtime."""
    settings = Path(podman.env["CONTAINERS_CONF"]).read_text()
    (tmp_path / "containers.conf").write_text(settings.replace("\nacme =", "\nother ="))
    user.env["CONTAINERS_CONF"] = str(tmp_path / "containers.conf")


@pytest.fixture
def cdi():
    """Podman 4 reads CDI files only from the machine's own folders, so this kind has a name that no other has."""
    path = Path(f"/var/run/cdi/rig-{os.getpid()}.json")
    path.parent.mkdir(exist_ok=True)
    devices = [{"name": card, "containerEdits": {"env": [f"CARD_{card}=here"]}} for card in "01"]
    path.write_text(json.dumps({"cdiVersion": "0.5.0", "kind": CDI_KIND, "devices": devices}, indent="\t"))
    yield
    path.unlink()


def test_a_runtime_that_was_ignored_is_no_pass(user, podman, tmp_path):
    podman.plug_in({})
    assert check(user("test", "default"), "card")["detail"] == "cards: 1"
    without_runtime = 'for word do shift; case $word in --runtime=*) ;; *) set -- "$@" "$word";; esac; done'
    wrapper = program(tmp_path / "bin", "podman", f'{without_runtime}\nexec {shutil.which("podman")} "$@"')
    user.env["PATH"] = f"{wrapper}:{user.env['PATH']}"
    result = check(user("test", "default", code=3), "card")
    assert result["status"] == "not-run" and "ignored the runtime 'acme'" in result["detail"]


@pytest.mark.usefixtures("no_toolkit")
def test_gpus_that_finds_no_card_is_no_pass(user):
    result = check(user("test", "default", code=3), "card")
    assert result["status"] == "not-run" and f"no CDI file lists a {CDI_KIND}" in result["detail"]
    result = check(user("test", "default", "--resource", CDI_KIND, code=3), "card")
    assert result["status"] == "not-run" and f"{CDI_KIND}=all" in result["detail"]
    assert "like vendor.example/gpu" in user.error("test", "default", "--resource", "gpu=0", code=2)


@pytest.mark.usefixtures("no_toolkit", "cdi")
def test_cards_by_cdi(user):
    assert [host["runtime"] for host in user("test", "default")["hosts"]] == ["CDI"]
    script = ["--", "sh", "-c", "echo 0$CARD_0 1$CARD_1"]
    assert user.text("run", "default", *script) == "0here 1here\n"
    assert user.text("run", "default", "--devices=1", *script) == "0 1here\n"
    findings = {one["name"]: one for one in user("doctor", "--stack=./acme.yaml")["findings"]}
    assert findings["runtime"]["status"] == "ok" and CDI_KIND in findings["runtime"]["message"]


def test_cards_as_plain_devices(runner, tmp_path):
    os.mknod(tmp_path / "card3", 0o20666, os.makedev(1, 3))
    tool = f"{program(tmp_path / 'driver', 'smi', 'echo one card')}/smi"
    plain = {"mounts": [tool, "/absent"]}
    options = RunOptions(runtimes=["absent"], card_node=f"{tmp_path}/card", without_runtime=plain)
    access = runner.device_access(SMALL, options, DeviceRequest()).access
    outcome = run_job(runner, Job(SMALL, ["sh", "-c", f"test -c {tmp_path}/card3 && {tool}"], 60, access))
    assert outcome.output == "one card\n"


def test_a_command_that_is_killed_outright_leaves_no_container(user, podman):
    process = user.start("accept", "default", "default", "--run=sleep 600")
    wait_until(lambda: podman.running() == 1 and "sleep 600" in podman.try_podman("top", "--latest").stdout, "the work")
    process.kill()
    process.communicate()
    wait_until(lambda: not podman.leftovers(), "the container to go")


def test_running_lists_what_users_started_and_only_orphans_are_removed(runner, podman):
    podman.podman("tag", SMALL, "moving:prod")
    ours = owner_label()[OWNER_LABEL]
    labels = {"job": f"{CHANNEL_KEY}=moving:prod", "check": f"{OWNER_LABEL}={ours}"}
    labels["orphan"] = f"{OWNER_LABEL}={ours.rpartition(':')[0]}:{2**22 + 1}"
    try:
        for name, label in labels.items():
            podman.podman("run", "--detach", f"--name={name}", f"--label={label}", "moving:prod", "sleep", "600")
        podman.podman("untag", "moving:prod", "moving:prod")
        content = runner.engine.inspect(SMALL).content.id
        listed = RunningContainer("job", "moving:prod", node=runner.name, content=content, channel="moving:prod")
        assert runner.running() == [listed]
        runner.remove_orphans()
        assert sorted(podman.podman("ps", "--format={{.Names}}").split()) == ["check", "job"]
    finally:
        podman.podman("rm", "--all", "--force", "--time=0")


def test_a_name_means_what_it_means_to_docker(runner, podman):
    engine = runner.engine
    assert podman.inspect("small:1") and not engine.inspect("small:1")
    podman.podman("tag", SMALL, "docker.io/library/loaded:1")
    assert engine.inspect("loaded:1") == engine.inspect(engine.inspect(SMALL).id.removeprefix("sha256:")[:12])
    assert run_job(runner, Job("loaded:1", ["true"], 60, Access())).exit_code == 0
    assert {"loaded:1", SMALL} <= engine.tags()
    assert [engine.untag("loaded:1") for _ in range(2)] == [True, False]


def test_a_base_is_pinned_by_its_digest_only_if_the_registry_has_that(alone, podman, registry):
    name = f"{registry.host}/bases/small:1"
    podman.podman("tag", SMALL, name)
    alone.matrix(base=name)
    alone("lock")
    assert not alone.lock()["foundation"]["base"].get("digest")

    podman.podman("push", f"--digestfile={alone.folder}/digest", name)
    podman.podman("untag", name, name)
    (alone.folder / "envbuild.lock").unlink()
    alone("lock")
    assert alone.lock()["foundation"]["base"]["digest"] == (alone.folder / "digest").read_text()
    with pytest.raises(Refused, match="Cannot pull"):
        PodmanEngine().pull(ImageName.parse(f"{registry.host}/bases/absent:1"))


SHIM = 'exec /usr/bin/podman "$@"'


@pytest.mark.parametrize(
    ("variables", "programs", "socket", "expected"),
    [
        ({}, {"podman": ""}, None, PODMAN),
        ({}, {"podman": "", "docker": SHIM}, "podman.sock", PODMAN),
        ({}, {}, None, None),
        ({}, {"podman": "", "docker": ""}, None, None),
        ({}, {"podman": ""}, "dockerd.sock", None),
        ({"DOCKER_HOST": "ssh://far"}, {"podman": ""}, None, None),
        ({"DOCKER_CONTEXT": "far"}, {"podman": ""}, None, None),
        ({"ENVBUILD_ENGINE": "far"}, {"podman": ""}, None, "far"),
        ({"ENVBUILD_ENGINE": PODMAN, "DOCKER_HOST": "ssh://far"}, {"docker": ""}, "dockerd.sock", PODMAN),
    ],
)
def test_the_default_engine(tmp_path, monkeypatch, variables, programs, socket, expected):
    monkeypatch.setattr("envbuild.engine.default.DEFAULT_SOCKET", f"unix://{tmp_path}/docker.sock")
    if socket:
        (tmp_path / "docker.sock").symlink_to(socket)
    for name, text in programs.items():
        program(tmp_path / "bin", name, text)
    assert default_address({"PATH": f"{tmp_path}/bin", "DOCKER_CONFIG": str(tmp_path), **variables}) == expected


@pytest.mark.parametrize(
    ("address", "said"),
    [("slurm://gpu", "names Slurm"), ("lxc://", "ENVBUILD_ENGINE is wrong"), ("podman://far", "this machine's own")],
)
def test_a_default_that_is_no_engine_is_refused(tmp_path, monkeypatch, address, said):
    monkeypatch.setenv("ENVBUILD_HOME", str(tmp_path))
    monkeypatch.setenv("ENVBUILD_ENGINE", address)
    with pytest.raises(BadInput, match=said):
        Session(Progress()).engine  # noqa: B018
