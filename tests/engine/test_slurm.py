"""A real Slurm with two nodes. test_apptainer.py has what the container itself gets."""

import json
import re
import signal
import time
from contextlib import contextmanager
from xml.etree import ElementTree

import pytest

from envbuild.releases.copies import ensure_image
from envbuild.runners.launch import RunRequest
from envbuild.runners.runner import FIRST_NODE_ADDRESS, NODE_RANK, Access, Job
from envbuild.workflows.reading import refs
from tests.rig import homes
from tests.rig.engine import wait_until
from tests.rig.project import check, statuses
from tests.rig.sites import with_cards
from tests.rig.sites.apptainer import write_program
from tests.rig.toy_on_cards import AWKWARD, seen_by_check
from tests.rig.vendors import npu_smi, plug_in_musa, printing

CARD = ["--engine=slurm://", "--check=card"]


@pytest.fixture
def site(slurm_site):
    yield from with_cards(slurm_site, count=2)


@pytest.fixture
def cluster(user, toy, monkeypatch):
    """The runner itself, and its name for the toy image."""
    for name in ("PATH", "SLURM_CONF", "ENVBUILD_SHARED", "DOCKER_HOST", "APPTAINER_CONFIGDIR", "TMPDIR"):
        monkeypatch.setenv(name, user.env[name])
    session = homes.session_in(user.home)
    runner = session.runner_named("slurm://")
    return runner, ensure_image(session, refs.resolve(session, toy), runner)


@contextmanager
def another_job(site, *options):
    job = site.call("sbatch", "--parsable", "--output=/dev/null", *options, "--wrap=sleep 600")
    try:
        wait_until(lambda: job in site.jobs("--states=running"), "the other job")
        yield job
    finally:
        site.call("scancel", job)


def by_node(reply):
    return {host["node"]: host["result"] for host in reply["hosts"]}


def test_each_node_finds_the_faulty_one_and_promote_refuses(user, site, toy_on_cards):
    ref = toy_on_cards.variant(checks=[{"name": "card", "run": 'echo "[$RIG_FAULT]"', "expect": "[]"}])
    plug_in_musa(site.nodes["n2"], driver="5.2.0-server", fault="wrong-product")
    reply = user("test", ref, "--engine=slurm://", "--each-node", code=1)
    assert by_node(reply) == {"n1": "passed", "n2": "failed"}
    assert [host["driver"] for host in reply["hosts"]] == ["3.3.5-server", "5.2.0-server"]
    # The builder has only the registry to learn it from.
    assert "card failed on n2" in toy_on_cards.builder.error("promote", ref, f"{ref.rpartition(':')[0]}:prod")


def test_several_environments_on_each_node_give_one_table(user, site, toy_on_cards):
    card = {"name": "card", "run": 'echo "among several: [$RIG_FAULT]"'}
    strict, lenient = (toy_on_cards.variant(checks=[card | {"expect": text}]) for text in ("[]", "]"))
    plug_in_musa(site.nodes["n2"], driver="5.2.0-server", fault="wrong-product")
    text = user.text("test", strict, lenient, *CARD, "--each-node", "--junit=all.xml", code=1)
    rows = re.findall(r"^toy:\S+ +(\w+) +default +(n\d) +(\S+) +MTT S5000 +(\w+)", text, re.MULTILINE)
    assert rows == [
        (strict[-12:], "n1", "3.3.5-server", "passed"),
        (strict[-12:], "n2", "5.2.0-server", "failed"),
        (lenient[-12:], "n1", "3.3.5-server", "passed"),
        (lenient[-12:], "n2", "5.2.0-server", "passed"),
    ]
    assert [suite.get("failures") for suite in ElementTree.parse(user.folder / "all.xml").getroot()] == list("0100")
    assert toy_on_cards.builder("show", strict)["failed_drivers"] == ["5.2.0-server"]


def test_a_selector_takes_features_and_names(user, toy):
    assert by_node(user("test", toy, *CARD, "--each-node", "--selector=feature=fast,new")) == {"n2": "passed"}
    assert by_node(user("test", toy, *CARD, "--selector=name=n[2-9]")) == {"n2": "passed"}
    assert "No node" in user.error("test", toy, *CARD, "--each-node", "--selector=feature=absent", code=3)
    assert "feature=a,b" in user.error("test", toy, *CARD, "--selector=rack=7", code=2)


def test_a_drained_node_is_not_run_with_its_reason(user, site, toy):
    site.call("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=fan 3 | ticket")
    try:
        reply = user("test", toy, *CARD, "--each-node", code=3)
    finally:
        site.call("scontrol", "update", "NodeName=n1", "State=RESUME")
    assert by_node(reply) == {"n1": "not-run", "n2": "passed"}
    assert reply["checks"][0]["detail"] == "n1 is drained: fan 3 | ticket"
    site.wait_until_idle()


def test_a_check_gets_only_the_gpu_that_slurm_gave(user, site, toy):
    look = ["test", toy, "--engine=slurm://", "--check=look"]
    with another_job(site, "--nodelist=n1", "--gres=gpu:1"):
        seen = seen_by_check(user(*look, "--selector=name=n1", code=1))
    assert (seen["cards"], seen["env"]["MUSA_VISIBLE_DEVICES"]) == (["/dev/mtgpu.1"], "0")
    seen = seen_by_check(user(*look, "--resource=gpu:s5000", "--cards=2", code=1))
    assert seen["cards"] == ["/dev/mtgpu.0", "/dev/mtgpu.1"]


def test_a_check_gets_only_the_npu_that_slurm_gave(user, site, toy_on_cards):
    site.plug_in({"/usr/local/bin/npu-smi": printing(npu_smi())}, node="/dev/davinci", first=9, count=2)
    ascend = toy_on_cards.variant("ascend")
    with another_job(site, "--nodelist=n2", "--gres=npu:1"):
        reply = user("test", ascend, "--engine=slurm://short", "--check=look", code=1)
    assert seen_by_check(reply)["cards"] == ["/dev/davinci10"]
    assert reply["hosts"][0]["devices"] == ["910B3"]


def test_cuda_is_told_its_card_by_slurms_variable(user, site, toy_on_cards):
    site.plug_in({}, node="/dev/nvidia", count=2)
    user.env["CUDA_VISIBLE_DEVICES"] = "7"
    with another_job(site, "--nodelist=n2", "--gres=gpu:1"):
        seen = json.loads(user.text("run", toy_on_cards.variant("cuda"), "--engine=slurm://short"))
    assert seen["env"]["CUDA_VISIBLE_DEVICES"] == "1"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--engine=slurm://", "--resource=tpu"], "Invalid generic resource"),
        (["--engine=slurm://", "--cards=3"], "Requested node configuration is not available"),
        (["--engine=slurm://absent"], "Invalid partition name"),
        (["--engine=slurm://closed"], "PartitionDown"),
    ],
)
def test_a_job_that_cannot_start_is_not_run_within_seconds(user, toy, arguments, said):
    user("show", toy)
    began = time.monotonic()
    assert said in check(user("test", toy, *arguments, "--check=card", code=3), "card")["detail"]
    assert time.monotonic() - began < 30


def test_sbatchs_variables_apply(user, toy):
    user.env |= {"SBATCH_PARTITION": "short", "SBATCH_TIMELIMIT": "4", "SQUEUE_PARTITION": "main"}
    detail = check(user("test", toy, *CARD, code=3), "card")["detail"]
    assert "PartitionTimeLimit" in detail


def test_run_exits_3_if_its_job_cannot_start(user, toy):
    user.text("run", toy, "--engine=slurm://", "--resource=tpu", code=3)
    assert "Invalid generic resource" in user.stderr


def test_wait_bounds_the_time_in_the_queue(user, site, toy):
    with another_job(site, "--nodes=2", "--gres=gpu:2"):
        reply = user("test", toy, *CARD, "--wait=1", code=3)
    assert "still queued after 1 s: Resources" in check(reply, "card")["detail"]


@pytest.mark.parametrize(("hidden", "said"), [("", "without writing to"), ("sif", "n2 cannot read")])
def test_a_node_that_cannot_see_the_shared_folder_says_so(user, site, toy, hidden, said):
    user.text("run", toy, "--engine=slurm://", "--print")
    site.nodes["n2"].call("mount", "-t", "tmpfs", "none", site.shared / hidden)
    try:
        reply = user("test", toy, *CARD, "--each-node", code=3)
    finally:
        site.nodes["n2"].call("umount", site.shared / hidden)
    assert by_node(reply) == {"n1": "passed", "n2": "not-run"}
    assert said in reply["checks"][1]["detail"] and "ENVBUILD_SHARED" in reply["checks"][1]["remedy"]


def test_a_job_that_is_taken_away_is_no_failure(user, site, toy):
    process = user.start("test", toy, "--engine=slurm://", "--check=hang", "--json")
    wait_until(site.running, "the check to start")
    site.call("scancel", *site.jobs())
    reply = json.loads(process.communicate(timeout=60)[0])
    assert (statuses(reply), check(reply, "hang")["detail"]) == ({"hang": "not-run"}, "Slurm ended the job: CANCELLED")


def test_an_orphan_has_a_time_limit_and_the_next_command_cancels_only_that(user, site, toy):
    process = user.start("test", toy, "--engine=slurm://", "--check=hang")
    wait_until(site.running, "the check to start")
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert site.call("squeue", "-h", "-o", "%l") == "8:00"
    with another_job(site) as job:
        user("test", toy, *CARD)
        assert site.jobs() == [job]


def test_many_jobs_share_each_poll_and_one_that_hangs_is_ended(cluster, site, tmp_path, monkeypatch):
    runner, image = cluster
    calls = tmp_path / "calls"
    write_program(tmp_path / "bin/squeue", f'#!/bin/sh\necho >> {calls}\nexec {site.folder}/bin/squeue "$@"\n')
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    jobs = [Job(image, ["sh", "-c", f"echo {number}; exit {number}"], 60, Access()) for number in range(5)]
    began = time.monotonic()
    *ended, hung = runner.run_all([*jobs, Job(image, ["sleep", "600"], 1, Access())])
    assert [(outcome.exit_code, outcome.output) for outcome in ended] == [(one, f"{one}\n") for one in range(5)]
    assert hung.timed_out
    assert len(calls.read_text()) <= 4 * (time.monotonic() - began)


def test_nodes_that_run_together_know_their_rank_and_the_first(cluster, site):
    runner, image = cluster
    job = Job(image, ["sh", "-c", f"echo ${NODE_RANK} ${FIRST_NODE_ADDRESS}"], 60, Access())
    outcomes = runner.run_together(job, 2)
    assert [(one.node, one.output) for one in outcomes] == [("n1", "0 127.0.0.11\n"), ("n2", "1 127.0.0.11\n")]
    assert all(outcome.not_run_reason for outcome in runner.run_together(job, 3))

    # One node that cannot start holds up the other, which does not wait for it.
    site.nodes["n2"].call("mount", "-t", "tmpfs", "none", site.shared / "sif")
    try:
        outcomes = runner.run_together(Job(image, ["sleep", "600"], 60, Access()), 2)
    finally:
        site.nodes["n2"].call("umount", site.shared / "sif")
    assert [outcome.not_run_reason.reason.partition(" /")[0] for outcome in outcomes] == ["no SIF: n2 cannot read"] * 2


def test_an_interrupted_launch_cancels_its_job(cluster, site):
    runner, image = cluster

    def interrupt_once_begun(output):
        if b"begun" in output:
            assert site.jobs("--states=running")
            raise KeyboardInterrupt

    launch = runner.launch(image, Access(), RunRequest(["sh", "-c", "echo begun; sleep 600"]))
    with pytest.raises(KeyboardInterrupt):
        launch.run(interrupt_once_begun)
    wait_until(lambda: not site.leftovers(), "the job to go")


def test_the_job_script_runs_under_sbatch(user, site, toy):
    script = user.text("show", toy, "--format=sbatch", "--cards=2", "--selector=feature=new")
    user.write("job.sh", script)
    (export,) = (line.split()[2:] for line in script.splitlines() if "envbuild export" in line)
    assert toy.rpartition("-")[2] in export
    user.text(*export)

    submit = ["sbatch", "--wait", "--output=out", "job.sh"]
    site.call(*submit, "look", "$HOME", folder=user.folder, OWN="leaked")
    seen = json.loads((user.folder / "out").read_text())
    assert (seen["host"], seen["cards"], seen["words"]) == ("n2", ["/dev/mtgpu.0", "/dev/mtgpu.1"], ["$HOME"])
    assert (seen["env"]["OWN"], seen["env"]["THROUGH"]) == (AWKWARD, "entrypoint")
